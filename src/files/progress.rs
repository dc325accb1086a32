//! How long work reports, and learns that it should stop.

use std::io::{self, Read};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use super::FileError;

/// The observer may take a lock, so it hears of this many units at a time.
const STRIDE: u64 = 256;

/// Counts units of work: an entry, a line or a KiB.
///
/// An operation stops only before it has changed anything, so a stopped one can be run again.
/// Deleting a folder is the exception.
pub(crate) struct Progress<'a> {
    observer: &'a (dyn Fn(u64) -> bool + Sync),
    unreported: AtomicU64,
    stopped: AtomicBool,
}

impl<'a> Progress<'a> {
    /// `observer` is told of further units, and answers whether to go on.
    pub(crate) fn new(observer: &'a (dyn Fn(u64) -> bool + Sync)) -> Self {
        Self { observer, unreported: AtomicU64::new(0), stopped: AtomicBool::new(false) }
    }

    pub(crate) fn unwatched() -> Self {
        Self::new(&|_| true)
    }

    pub(super) fn advance(&self, units: u64) -> Result<(), FileError> {
        if self.unreported.fetch_add(units, Ordering::Relaxed) + units >= STRIDE
            && !(self.observer)(self.unreported.swap(0, Ordering::Relaxed))
        {
            self.stopped.store(true, Ordering::Relaxed);
        }
        self.check()
    }

    pub(super) fn advance_bytes(&self, bytes: usize) -> Result<(), FileError> {
        self.advance(bytes as u64 / 1024)
    }

    pub(super) fn check(&self) -> Result<(), FileError> {
        if self.stopped.load(Ordering::Relaxed) { Err(FileError::Cancelled) } else { Ok(()) }
    }

    /// A reader that counts what passes through it, and fails once the work is stopped.
    pub(super) fn watch<R: Read>(&self, reader: R) -> impl Read {
        Watched(reader, self)
    }
}

struct Watched<'a, R>(R, &'a Progress<'a>);

impl<R: Read> Read for Watched<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        self.1.advance_bytes(count).map_err(io::Error::other)?;
        Ok(count)
    }
}

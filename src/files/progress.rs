//! How long work reports, and learns that it should stop.

use std::io::{self, Read};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use rustix::io::Errno;

/// The observer may take a lock, so it hears of this many units at a time.
const STRIDE: u64 = 256;
/// How long one operation waits for other programs in all, however many files it has.
const MAX_WAIT: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_micros(500);

/// The observer has asked for the work to stop.
pub(super) struct Cancelled;

/// Counts units of work: an entry, a line or a KiB.
///
/// An operation stops only before it has changed anything, so a stopped one can be run again.
/// Deleting a folder is the exception.
pub(crate) struct Progress<'a> {
    observer: &'a (dyn Fn(u64) -> bool + Sync),
    unreported: AtomicU64,
    stopped: AtomicBool,
    may_wait: bool,
    waited_micros: AtomicU64,
}

impl<'a> Progress<'a> {
    /// `observer` is told of further units, and answers whether to go on.
    pub(crate) fn new(observer: &'a (dyn Fn(u64) -> bool + Sync)) -> Self {
        let (unreported, stopped, waited_micros) = Default::default();
        Self { observer, unreported, stopped, may_wait: true, waited_micros }
    }

    /// For a thread that must not sleep: work that would have to wait is stopped.
    pub(crate) fn without_waiting(self) -> Self {
        Self { may_wait: false, ..self }
    }

    pub(crate) fn unwatched() -> Self {
        Self::new(&|_| true)
    }

    pub(super) fn advance(&self, units: u64) -> Result<(), Cancelled> {
        if self.unreported.fetch_add(units, Ordering::Relaxed) + units >= STRIDE
            && !(self.observer)(self.unreported.swap(0, Ordering::Relaxed))
        {
            self.stopped.store(true, Ordering::Relaxed);
        }
        self.check()
    }

    pub(super) fn advance_bytes(&self, bytes: usize) -> Result<(), Cancelled> {
        self.advance(bytes as u64 / 1024)
    }

    /// For work that is sure to wait for the disk.
    pub(super) fn require_waiting(&self) -> Result<(), Cancelled> {
        if self.may_wait { self.check() } else { Err(Cancelled) }
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.stopped.load(Ordering::Relaxed)
    }

    pub(super) fn check(&self) -> Result<(), Cancelled> {
        if self.is_stopped() { Err(Cancelled) } else { Ok(()) }
    }

    /// Polls `is_over` until it holds or `limit` has passed. Fails with `ECANCELED` if stopped.
    pub(super) fn wait_until(
        &self,
        limit: Duration,
        mut is_over: impl FnMut() -> bool,
    ) -> io::Result<()> {
        let started = Instant::now();
        let waited = || Duration::from_micros(self.waited_micros.load(Ordering::Relaxed));
        while !is_over() && started.elapsed() < limit && waited() < MAX_WAIT {
            if !self.may_wait || !(self.observer)(0) {
                self.stopped.store(true, Ordering::Relaxed);
                return Err(Errno::CANCELED.into());
            }
            let asleep = Instant::now();
            std::thread::sleep(POLL);
            self.waited_micros.fetch_add(asleep.elapsed().as_micros() as u64, Ordering::Relaxed);
        }
        Ok(())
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
        self.1.advance_bytes(count).map_err(|Cancelled| Errno::CANCELED)?;
        Ok(count)
    }
}

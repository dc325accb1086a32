//! The files of the log. Each is named for the number of its first record.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use cap_std::fs::Dir;
use rustix::fs::{Mode, OFlags};

use crate::audit::chain::{Head, LONGEST_LINE, SealedRecord};

#[derive(Clone, Copy)]
pub(super) struct Rotation {
    /// A segment of this many bytes is full.
    pub(super) size: u64,
    /// How many segments are kept.
    pub(super) keep: usize,
}

impl Rotation {
    pub(super) const STANDARD: Self = Self { size: 16 << 20, keep: 32 };
}

pub(super) fn name(first: u64) -> String {
    format!("{first:012}.jsonl")
}

/// The number of each segment, oldest first.
pub(super) fn list(dir: &Dir) -> io::Result<Vec<u64>> {
    let mut numbers = Vec::new();
    for entry in dir.entries()? {
        let found = entry?.file_name();
        let digits = found.to_str().and_then(|name| name.strip_suffix(".jsonl"));
        let number = digits.and_then(|digits| digits.parse().ok());
        numbers.extend(number.filter(|&number| number > 0 && found == *name(number)));
    }
    numbers.sort_unstable();
    Ok(numbers)
}

/// The operator reads tenants' logs too, so a link or a FIFO in the folder is not trusted.
pub(super) fn open(dir: &Dir, name: &str, access: OFlags) -> io::Result<File> {
    let flags = access | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(rustix::fs::openat(dir, name, flags, Mode::RUSR | Mode::WUSR)?.into())
}

/// How a segment ends.
pub(super) struct Tail {
    /// Its last sound record.
    pub(super) head: Option<Head>,
    /// The bytes after its last newline: a record whose writer was killed.
    pub(super) torn: u64,
}

pub(super) fn tail(file: &File, size: u64) -> io::Result<Tail> {
    // Nearly every record fits in a page.
    match tail_within(file, size, 2048)? {
        Tail { head: None, .. } => tail_within(file, size, 2 * LONGEST_LINE as u64),
        found => Ok(found),
    }
}

fn tail_within(file: &File, size: u64, window: u64) -> io::Result<Tail> {
    let mut bytes = vec![0; size.min(window) as usize];
    file.read_exact_at(&mut bytes, size.saturating_sub(window))?;
    let mut lines = bytes.rsplit(|&byte| byte == b'\n');
    Ok(Tail {
        torn: lines.next().map_or(0, |torn| torn.len() as u64),
        head: lines.find_map(|line| Some(SealedRecord::parse(line).ok()?.head)),
    })
}

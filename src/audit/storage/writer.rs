//! Appends records. The usual one takes the lock, looks at the file's size, writes and unlocks.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::Duration;

use cap_std::fs::Dir;
use parking_lot::Mutex;
use rustix::fs::{FlockOperation, OFlags, flock};
use rustix::io::Errno;

use super::segments::{self, Rotation};
use crate::audit::chain::{Head, Origin, UnsealedRecord};
use crate::audit::log::Sink;
use crate::audit::{Event, Log};

/// How long to wait for the lock: a process that was suspended with it must not stop the others.
const LOCK_TIMEOUT: Duration = Duration::from_secs(2);
/// Records kept in memory while the log can't be written.
const MOST_WAITING: usize = 1024;

/// Opens the log in the folder `dir` for appending.
pub(crate) fn open(dir: Dir) -> io::Result<Log> {
    Ok(Log::new(Arc::new(Writer::open(dir, Rotation::STANDARD)?)))
}

pub(super) struct Writer {
    dir: Dir,
    rotation: Rotation,
    process: Mutex<ProcessState>,
}

/// What one process holds. A forked child needs its own, since it would share its parent's lock.
struct ProcessState {
    pid: u32,
    lock: File,
    segment: Option<OpenSegment>,
    waiting: VecDeque<UnsealedRecord>,
    lost: u64,
}

/// The newest segment, as this process left it.
struct OpenSegment {
    file: File,
    size: u64,
    head: Head,
}

impl Sink for Writer {
    fn append(&self, origin: Origin<'_>, event: &Event<'_>) {
        let pid = std::process::id();
        let record = UnsealedRecord::new(pid, origin, event);
        let mut process = self.process.lock();
        if process.pid != pid {
            match ProcessState::new(&self.dir) {
                Ok(child) => *process = child,
                Err(error) => return tracing::error!("can't open the audit log: {error}"),
            }
        }
        let was_failing = !process.waiting.is_empty();
        if process.waiting.len() < MOST_WAITING {
            process.waiting.push_back(record);
        } else {
            process.lost += 1;
        }
        let timeout = if was_failing { Duration::ZERO } else { LOCK_TIMEOUT };
        if let Err(error) = self.flush(&mut process, timeout)
            && !was_failing
        {
            tracing::error!("can't write the audit log, and will try again: {error}");
        }
    }
}

impl Writer {
    pub(super) fn open(dir: Dir, rotation: Rotation) -> io::Result<Self> {
        let process = Mutex::new(ProcessState::new(&dir)?);
        Ok(Self { dir, rotation, process })
    }

    fn flush(&self, process: &mut ProcessState, timeout: Duration) -> io::Result<()> {
        lock(&process.lock, timeout)?;
        let written = self.write_waiting(process);
        flock(&process.lock, FlockOperation::Unlock)?;
        written
    }

    fn write_waiting(&self, process: &mut ProcessState) -> io::Result<()> {
        while let Some(record) = process.waiting.front() {
            let mut segment = self.catch_up(process.segment.take())?;
            segment.write(record)?;
            process.segment = Some(segment);
            process.waiting.pop_front();
            if process.lost > 0 {
                let lost = std::mem::take(&mut process.lost);
                process.waiting.push_back(notice("records_lost", lost, "records"));
            }
        }
        Ok(())
    }

    /// The segment to write to, after whatever other processes have done since `known`.
    fn catch_up(&self, known: Option<OpenSegment>) -> io::Result<OpenSegment> {
        if let Some(segment) = known {
            let now = segment.file.metadata()?;
            if now.nlink() > 0 && now.len() < self.rotation.size {
                return if now.len() == segment.size {
                    Ok(segment)
                } else {
                    OpenSegment::resume(segment.file, now.len(), || Ok(segment.head))
                };
            }
        }
        let mut numbers = segments::list(&self.dir)?;
        let newest = numbers.pop().unwrap_or(1);
        let file = self.open_segment(newest)?;
        let size = file.metadata()?.len();
        let segment = OpenSegment::resume(file, size, || self.head_of(numbers.last()))?;
        if segment.size < self.rotation.size {
            return Ok(segment);
        }
        // A full segment goes to the disk first, or a power cut could leave a hole in the chain.
        segment.file.sync_data()?;
        let file = self.open_segment(newest.max(segment.head.seq).saturating_add(1))?;
        for &old in &numbers[..(numbers.len() + 2).saturating_sub(self.rotation.keep)] {
            self.dir.remove_file(segments::name(old))?;
        }
        Ok(OpenSegment { file, size: 0, head: segment.head })
    }

    fn open_segment(&self, number: u64) -> io::Result<File> {
        let access = OFlags::RDWR | OFlags::APPEND | OFlags::CREATE;
        segments::open(&self.dir, &segments::name(number), access)
    }

    fn head_of(&self, number: Option<&u64>) -> io::Result<Head> {
        let Some(&number) = number else {
            return Ok(Head::EMPTY);
        };
        let file = segments::open(&self.dir, &segments::name(number), OFlags::RDONLY)?;
        let tail = segments::tail(&file, file.metadata()?.len())?;
        Ok(tail.head.unwrap_or(Head::EMPTY))
    }
}

impl ProcessState {
    fn new(dir: &Dir) -> io::Result<Self> {
        Ok(Self {
            pid: std::process::id(),
            lock: segments::open(dir, "lock", OFlags::RDWR | OFlags::CREATE)?,
            segment: None,
            waiting: VecDeque::new(),
            lost: 0,
        })
    }
}

impl OpenSegment {
    /// Takes up a segment that another process wrote last. `earlier` is for one without records.
    fn resume(
        file: File,
        size: u64,
        earlier: impl FnOnce() -> io::Result<Head>,
    ) -> io::Result<Self> {
        let tail = segments::tail(&file, size)?;
        let mut segment =
            Self { file, size: size - tail.torn, head: tail.head.map_or_else(earlier, Ok)? };
        if tail.torn > 0 {
            segment.file.set_len(segment.size)?;
            segment.write(&notice("torn_record_dropped", tail.torn, "bytes"))?;
        }
        Ok(segment)
    }

    fn write(&mut self, record: &UnsealedRecord) -> io::Result<()> {
        let (line, head) = record.seal(self.head);
        self.file.write_all(&line)?;
        self.size += line.len() as u64;
        self.head = head;
        Ok(())
    }
}

fn notice(action: &'static str, count: u64, unit: &str) -> UnsealedRecord {
    let event = Event::Change { action, subject: &format!("{count} {unit}"), rule: None };
    UnsealedRecord::new(std::process::id(), Origin::default(), &event)
}

fn lock(file: &File, timeout: Duration) -> io::Result<()> {
    let mut waited = Duration::ZERO;
    loop {
        match flock(file, FlockOperation::NonBlockingLockExclusive) {
            Err(Errno::WOULDBLOCK) if waited < timeout => {
                let pause = (waited / 4).clamp(Duration::from_micros(10), Duration::from_millis(2));
                std::thread::sleep(pause);
                waited += pause;
            }
            outcome => return Ok(outcome?),
        }
    }
}

//! `limits.disk`, held by measuring. It is soft: a command can overshoot between two measurements.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cap_std::fs::{Metadata, MetadataExt};
use parking_lot::Mutex;

use super::{FileError, Progress};
use crate::root::{Entry, Flow, Folder, Kind, Root};

/// A measurement stands for this many times as long as it took, and at least `MIN_LIFE`.
const LIFE_PER_COST: u32 = 20;
const MIN_LIFE: Duration = Duration::from_secs(1);
/// A measurement that takes longer is not repeated around every command.
const SLOW: Duration = Duration::from_millis(25);
/// An empty file still takes an inode and a directory entry.
const MIN_ENTRY_BYTES: u64 = 512;

pub(crate) struct Quota {
    root: Arc<Root>,
    home: Option<Folder>,
    limit: Option<u64>,
    estimate: Mutex<Option<Estimate>>,
}

/// The last measurement, plus what was admitted since.
struct Estimate {
    used: u64,
    expires: Instant,
    /// The filesystems' free bytes before a slow measurement.
    free_before: Option<u64>,
}

impl Quota {
    pub(crate) fn new(root: Arc<Root>, home: Option<Folder>, limit: Option<u64>) -> Self {
        Self { root, home, limit, estimate: Mutex::new(None) }
    }

    pub(crate) fn is_set(&self) -> bool {
        self.limit.is_some()
    }

    /// Fails if `growth` more bytes would pass the limit. It may walk the roots and the home, and
    /// always does before refusing, so that room that was just made counts.
    pub(crate) fn admit(&self, growth: u64, progress: &Progress) -> Result<(), FileError> {
        let Some(limit) = self.limit else { return Ok(()) };
        if let Some(estimate) = self.estimate.lock().as_mut()
            && Instant::now() < estimate.expires
            && estimate.used.saturating_add(growth) <= limit
        {
            estimate.used += growth;
            return Ok(());
        }
        let (free, started) = (self.free_space(), Instant::now());
        let used = self.measure(progress)?;
        let expires = Instant::now() + MIN_LIFE.max(started.elapsed() * LIFE_PER_COST);
        let free_before = free.filter(|_| started.elapsed() > SLOW);
        let fits = used.saturating_add(growth) <= limit;
        *self.estimate.lock() =
            Some(Estimate { used: if fits { used + growth } else { used }, expires, free_before });
        if fits { Ok(()) } else { Err(FileError::Quota { used, limit }) }
    }

    /// Fails if the limit is passed, counting what commands have written until now.
    pub(crate) fn check(&self, progress: &Progress) -> Result<(), FileError> {
        self.expect_changes();
        self.admit(0, progress)
    }

    /// A command may have written. A slow measurement still stands if all that the filesystems
    /// have lost since would fit; any other is dropped.
    pub(crate) fn expect_changes(&self) {
        self.estimate.lock().take_if(|estimate| {
            let free = estimate.free_before.and_then(|before| Some((before, self.free_space()?)));
            let lost = free.map(|(before, now)| before.saturating_sub(now));
            lost.is_none_or(|lost| Some(estimate.used.saturating_add(lost)) > self.limit)
        });
    }

    /// A filesystem counts once for each root on it, which errs toward measuring again.
    fn free_space(&self) -> Option<u64> {
        self.root.dirs().iter().chain(&self.home).try_fold(0_u64, |sum, top| {
            let space = top.filesystem().ok()?;
            sum.checked_add(space.f_bfree.checked_mul(space.f_frsize)?)
        })
    }

    fn measure(&self, progress: &Progress) -> Result<u64, FileError> {
        let tops: Vec<_> = self.root.dirs().iter().chain(&self.home).collect();
        let is_nested = |top: &Folder| {
            tops.iter().any(|it| it.path() != top.path() && top.path().starts_with(it.path()))
        };
        let mut used = 0_u64;
        for top in tops.iter().filter(|top| !is_nested(top)) {
            self.root.walk(top).show_hidden().run_serial(|entry| {
                used = used.saturating_add(entry.map_or(0, |entry| self.charge(entry)));
                if progress.advance(1).is_ok() { Flow::Continue } else { Flow::Stop }
            });
        }
        progress.check()?;
        Ok(used)
    }

    fn charge(&self, entry: &Entry) -> u64 {
        let Ok(metadata) = entry.metadata() else { return 0 };
        // A pile (an append-only file) that tenants share, and so all may write, belongs to none of them.
        if self.root.literals().iter().any(|literal| literal.path == entry.path)
            && metadata.mode() & 0o002 != 0
        {
            return 0;
        }
        let names = if entry.kind == Kind::Folder { 1 } else { metadata.nlink().max(1) };
        (allocated(&metadata) / names).max(MIN_ENTRY_BYTES)
    }
}

pub(super) fn allocated(metadata: &Metadata) -> u64 {
    metadata.blocks().saturating_mul(512)
}

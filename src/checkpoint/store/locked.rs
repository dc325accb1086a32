//! The store, while this process has its lock.

use std::fs::{File, TryLockError};
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cap_std::fs::Dir;

use super::disk::create_private;
use super::{Catalog, Objects, servers};
use crate::checkpoint::{CheckpointError, Number, Observer};

const LOCK_WAIT: Duration = Duration::from_mins(10);
const LOCK_POLL: Duration = Duration::from_millis(5);

/// The store, locked against every other thread and process.
pub(crate) struct Store {
    pub(crate) catalog: Catalog,
    pub(crate) objects: Objects,
    /// Those of `checkpoints.at_start` that are not to be pruned.
    pub(super) starts: Vec<Number>,
    /// Last, so that it outlasts the cleaning up of `objects`.
    _lock: File,
}

impl Store {
    pub(crate) fn lock(dir: &Arc<Dir>, observer: &dyn Observer) -> Result<Self, CheckpointError> {
        let lock = create_private(dir, "lock")?;
        let started = Instant::now();
        loop {
            match lock.try_lock() {
                Ok(()) => break,
                Err(TryLockError::Error(error)) => return Err(error.into()),
                Err(_) if observer.is_cancelled() => return Err(CheckpointError::Cancelled),
                Err(_) if started.elapsed() > LOCK_WAIT => return Err(CheckpointError::Busy),
                Err(TryLockError::WouldBlock) => std::thread::sleep(LOCK_POLL),
            }
        }
        let mut catalog = Catalog::load(dir)?;
        let objects = Objects::open(Arc::clone(dir))?;
        let is_lost = objects.size() < catalog.size;
        catalog.suspect |= is_lost || objects.packs().iter().any(|pack| pack.objects() == 0);
        Ok(Self { catalog, objects, starts: servers::needed_starts(dir), _lock: lock })
    }

    /// Makes the added objects, and then the catalog, permanent.
    pub(crate) fn commit(&mut self) -> io::Result<()> {
        self.objects.flush()?;
        // Even a save that fails may have replaced the catalog.
        self.objects.keep();
        self.catalog.size = self.objects.size();
        self.catalog.save(&self.objects.dir)
    }

    /// Has the next checkpoint read every file, which replaces what is damaged where it can.
    pub(crate) fn mark_suspect(&mut self) {
        self.catalog.suspect = true;
        if let Err(error) = self.catalog.save(&self.objects.dir) {
            tracing::warn!("can't record that the checkpoint store is damaged: {error}");
        }
    }
}

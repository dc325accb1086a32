//! The store: immutable packs of objects, and a catalog that names the checkpoints.
//!
//! A pack is on the disk before a catalog refers to it, and is removed only after a catalog that
//! doesn't need it is. So whenever the process dies, the catalog that is found is whole.

mod catalog;
mod id;
mod objects;
mod pack;
mod prune;
mod remove;
mod span;

use std::fs::{File, TryLockError};
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt};

pub(super) use self::catalog::{Catalog, Unfinished};
pub(crate) use self::catalog::{Number, Record};
pub(super) use self::id::Id;
pub(super) use self::objects::{LARGE, Objects};
pub(super) use self::span::Span;
use super::{CheckpointError, Watcher};

const LOCK_WAIT: Duration = Duration::from_mins(10);
const LOCK_POLL: Duration = Duration::from_millis(5);

/// The store, held against every other thread and process.
pub(super) struct Store {
    pub(super) catalog: Catalog,
    pub(super) objects: Objects,
    /// Last, so that it outlasts the cleaning up of `objects`.
    _lock: File,
}

impl Store {
    pub(super) fn lock(dir: &Arc<Dir>, watcher: &dyn Watcher) -> Result<Self, CheckpointError> {
        let lock = create_private(dir, "lock")?;
        let started = Instant::now();
        loop {
            match lock.try_lock() {
                Ok(()) => break,
                Err(TryLockError::Error(error)) => return Err(error.into()),
                Err(_) if watcher.is_cancelled() => return Err(CheckpointError::Cancelled),
                Err(_) if started.elapsed() > LOCK_WAIT => return Err(CheckpointError::Busy),
                Err(TryLockError::WouldBlock) => std::thread::sleep(LOCK_POLL),
            }
        }
        let mut catalog = Catalog::load(dir)?;
        let objects = Objects::open(Arc::clone(dir))?;
        let is_lost = objects.size() < catalog.size;
        catalog.suspect |= is_lost || objects.packs().iter().any(|pack| pack.objects() == 0);
        Ok(Self { catalog, objects, _lock: lock })
    }

    /// Makes the added objects, and then the catalog, permanent.
    pub(super) fn commit(&mut self) -> io::Result<()> {
        self.objects.flush()?;
        // Even a save that fails may have replaced the catalog.
        self.objects.keep();
        self.catalog.size = self.objects.size();
        self.catalog.save(&self.objects.dir)
    }

    /// Has the next checkpoint read every file, which replaces what is damaged where it can.
    pub(super) fn distrust(&mut self) {
        self.catalog.suspect = true;
        if let Err(error) = self.catalog.save(&self.objects.dir) {
            tracing::warn!("can't record that the checkpoint store is damaged: {error}");
        }
    }
}

pub(super) fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

fn create_private(dir: &Dir, name: &str) -> io::Result<File> {
    let mut options = OpenOptions::new();
    options.read(true).write(true).create(true).truncate(true).mode(0o600);
    Ok(dir.open_with(name, &options)?.into_std())
}

fn sync_folder(dir: &Dir) -> io::Result<()> {
    dir.open(".")?.sync_all()
}

//! Locks that keep changes in the order that they were sent, when a client sends calls without
//! waiting for their replies.
//!
//! Tokio's locks are fair, so whoever asks first goes first.

use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;

use tokio::sync::{Mutex, RwLock};

use crate::root::{Lookup, Root};

const QUEUES: usize = 64;

pub(super) struct PathLocks {
    /// Held until a call is queued on the last lock that it needs, so that no later call overtakes it.
    admission: Mutex<()>,
    roots: RwLock<()>,
    /// A file's true path picks its queue.
    queues: [Mutex<()>; QUEUES],
    hasher: RandomState,
}

impl PathLocks {
    pub(super) fn new() -> Self {
        Self {
            admission: Mutex::new(()),
            roots: RwLock::new(()),
            queues: std::array::from_fn(|_| Mutex::new(())),
            hasher: RandomState::new(),
        }
    }

    /// Waits for every earlier change, and holds up every later one until it is dropped.
    pub(super) async fn lock_roots(&self) -> impl Send {
        let _admission = self.admission.lock().await;
        self.roots.write().await
    }

    /// Waits for earlier holders of the roots, and of the files at `paths`, however spelled.
    pub(super) async fn lock_files(&self, root: &Root, paths: &[PathBuf]) -> impl Send + use<'_> {
        let admission = self.admission.lock().await;
        let roots = self.roots.read().await;
        let queue = |path: &PathBuf| {
            let place = root.resolve(path, Lookup::Target).ok()?;
            Some(self.hasher.hash_one(place.path()) as usize % QUEUES)
        };
        let Some(mut queues) = paths.iter().map(queue).collect::<Option<Vec<_>>>() else {
            // Any earlier call may be the one that makes its folder.
            drop(roots);
            return (Vec::new(), None, Some(self.roots.write().await));
        };
        // Always in one order, so that two calls can't wait for each other.
        queues.sort_unstable();
        queues.dedup();
        let last = queues.pop();
        let mut files = Vec::new();
        for queue in queues {
            files.push(self.queues[queue].lock().await);
        }
        drop(admission);
        if let Some(queue) = last {
            files.push(self.queues[queue].lock().await);
        }
        (files, Some(roots), None)
    }
}

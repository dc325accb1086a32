//! The order of calls that a client sends without waiting for their replies.
//!
//! Tokio's locks are fair, so whoever asks first goes first.

use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;

use tokio::sync::{Mutex, RwLock};

use crate::root::{Lookup, Root};

const QUEUES: usize = 64;

pub(super) struct Turns {
    /// Held until a call stands in the last line that it needs, so that no later one gets there first.
    door: Mutex<()>,
    roots: RwLock<()>,
    /// A file's true path picks its queue.
    queues: [Mutex<()>; QUEUES],
    hasher: RandomState,
}

impl Turns {
    pub(super) fn new() -> Self {
        Self {
            door: Mutex::new(()),
            roots: RwLock::new(()),
            queues: std::array::from_fn(|_| Mutex::new(())),
            hasher: RandomState::new(),
        }
    }

    /// Waits for every earlier turn, and holds up every later one until it is dropped.
    pub(super) async fn for_roots(&self) -> impl Send {
        let _door = self.door.lock().await;
        self.roots.write().await
    }

    /// Waits for the earlier turns at the roots, and at the files at `paths`, however spelled.
    pub(super) async fn for_files(&self, root: &Root, paths: &[PathBuf]) -> impl Send + use<'_> {
        let door = self.door.lock().await;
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
        drop(door);
        if let Some(queue) = last {
            files.push(self.queues[queue].lock().await);
        }
        (files, Some(roots), None)
    }
}

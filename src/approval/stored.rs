//! The user's side: finds requests in all of a state's queues, and answers them.

use std::io::ErrorKind;
use std::path::PathBuf;

use super::request::Details;
use super::{Queue, QueueError, Request, Status, apply};
use crate::policy::Policy;
use crate::root::Root;
use crate::state::State;

pub(crate) struct Stored {
    queue: Queue,
    pub(crate) request: Request,
    pub(crate) details: Details,
}

impl Stored {
    /// The `wanted` requests, oldest first.
    pub(crate) fn all(
        state: &State,
        wanted: impl Fn(&Request) -> bool,
    ) -> Result<Vec<Self>, QueueError> {
        let mut all = Vec::new();
        for folder in state.folder("roots")?.dir.entries()? {
            let folder = folder?;
            let Some(queue) = Queue::existing(&folder)? else { continue };
            for request in queue.list()?.into_iter().filter(&wanted) {
                let details = match queue.details(&request) {
                    // It has been answered or withdrawn since the listing.
                    Err(QueueError::Io(error)) if error.kind() == ErrorKind::NotFound => continue,
                    details => details?,
                };
                // A provider can write its own queue, and must not aim `allow` at other folders.
                if state.for_roots(&details.roots())?.path.ends_with(folder.file_name()) {
                    all.push(Self { queue: queue.clone(), request, details });
                }
            }
        }
        all.sort_by(|one, other| one.details.order().cmp(&other.details.order()));
        Ok(all)
    }

    /// Whether each of `dirs` lies in one of its roots.
    pub(crate) fn is_for(&self, dirs: &[PathBuf]) -> bool {
        let roots = self.details.roots();
        dirs.iter().all(|dir| roots.iter().any(|root| dir.starts_with(root)))
    }

    /// Applies the change, if its file is still as it was.
    pub(crate) fn allow(&self) -> Result<(), QueueError> {
        // Only the root that holds the file has to exist, unless that is a linked worktree's repository.
        let (mut roots, policy) = (self.details.roots(), Policy::default());
        if let Some(root) = roots.iter().find(|root| self.details.change.path.starts_with(root)) {
            roots = vec![root.clone()];
        }
        let root = Root::open(&roots, &policy)?;
        let root = crate::git::worktree::with_its_repository(&root, &policy, &[], &[]);
        apply::allow(&self.queue, self.request, &self.details.change, &root)
    }

    pub(crate) fn deny(&self) -> Result<(), QueueError> {
        Ok(self.queue.answer(self.request, Status::Denied).map(drop)?)
    }
}

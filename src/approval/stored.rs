//! The user's side: finds requests in all of a state's queues, and answers those for changes.

use std::io::ErrorKind;
use std::path::PathBuf;

use super::request::Details;
use super::{Change, Queue, QueueError, Request, Status, apply, disk, queue};
use crate::policy::Policy;
use crate::root::Root;
use crate::state::State;

pub(crate) struct Stored {
    queue: Queue,
    pub(crate) request: Request,
    pub(crate) details: Details,
}

impl Stored {
    /// The `wanted` requests, oldest first. One that can't be read is passed over with a warning.
    pub(crate) fn all(
        state: &State,
        wanted: impl Fn(&Request) -> bool,
    ) -> Result<Vec<Self>, QueueError> {
        let (top, mut all) = (disk::in_state(state, &["roots"])?, Vec::new());
        for name in disk::names(&top)? {
            let folder = top.open_folder(name.as_ref());
            let Ok(folder) = folder.and_then(|it| it.open_folder(queue::FOLDER.as_ref())) else {
                continue;
            };
            let found = Self::in_queue(&Queue::at(state, folder)?, &wanted)?;
            // A provider can write its own queue, and must not aim `allow` at other folders.
            all.extend(found.into_iter().filter(|it| State::name_for(&it.details.roots()) == name));
        }
        all.sort_by_cached_key(|it| (it.details.time, it.details.wanted.to_string()));
        Ok(all)
    }

    pub(super) fn in_queue(
        queue: &Queue,
        wanted: impl Fn(&Request) -> bool,
    ) -> Result<Vec<Self>, QueueError> {
        let mut all = Vec::new();
        for request in queue.list()?.into_iter().filter(wanted) {
            match queue.details(&request) {
                Ok(details) if details.wanted.kind() == request.kind => {
                    all.push(Self { queue: queue.clone(), request, details });
                }
                Ok(_) => {}
                // It has been answered or withdrawn since the listing.
                Err(QueueError::Io(error)) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => {
                    tracing::warn!("passing over request {}: {:?}", request.id, error.to_string());
                }
            }
        }
        Ok(all)
    }

    /// Whether each of `dirs` lies in one of its roots.
    pub(crate) fn is_for(&self, dirs: &[PathBuf]) -> bool {
        self.details.roots.hold_all(dirs)
    }

    /// Whether nobody has answered or withdrawn it since it was read.
    pub(crate) fn is_unchanged(&self) -> bool {
        self.queue.has(&self.request)
    }

    /// Applies its `change`, if the file is still as it was.
    pub(crate) fn allow(&self, change: &Change) -> Result<(), QueueError> {
        // Only the root that holds the file has to exist, unless that is a linked worktree's repository.
        let (mut roots, policy) = (self.details.roots(), Policy::default());
        if let Some(root) = roots.iter().find(|root| change.path.starts_with(root)) {
            roots = vec![root.clone()];
        }
        let root = Root::open(&roots, &policy)?;
        let root = crate::git::worktree::with_its_repository(&root, &policy, &[], &[]);
        apply::allow(&self.queue, self.request, change, root.dirs())
    }

    pub(crate) fn deny(&self) -> Result<(), QueueError> {
        self.queue.answer(self.request, Status::Denied)?;
        self.queue.wake_listeners();
        Ok(())
    }
}

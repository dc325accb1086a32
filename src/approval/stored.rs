//! The user's side: finds requests in all of a state's queues, and answers those for changes.

use std::io::ErrorKind;
use std::path::PathBuf;

use super::request::Details;
use super::{Change, Queue, QueueError, Request, RequestKind, Status, apply, disk, queue};
use crate::policy::Policy;
use crate::root::{Folder, Root};
use crate::state::State;

pub(crate) struct Stored {
    queue: Queue,
    pub(crate) request: Request,
    pub(crate) details: Details,
    /// The name of the draft that its change is for.
    pub(crate) draft: Option<String>,
}

impl Stored {
    /// The `wanted` requests, oldest first. One that can't be read is passed over with a warning.
    pub(crate) fn all(
        state: &State,
        wanted: impl Fn(&Request) -> bool,
    ) -> Result<Vec<Self>, QueueError> {
        let (top, mut all) = (disk::in_state(state, &["roots"])?, Vec::new());
        let drafts = disk::in_state(state, &["drafts"])?;
        for name in disk::names(&top)? {
            let Some(folder) = below(&top, &[&name, queue::FOLDER]) else { continue };
            let queue = Queue::at(state, folder)?;
            let mut found = Self::in_queue(&queue, &wanted)?;
            if let Some(drafts) = below(&drafts, &[&name]) {
                found.extend(Self::in_drafts(&queue, &drafts, &wanted)?);
            }
            // A provider can write its own queue, and must not aim `allow` at other folders.
            all.extend(found.into_iter().filter(|it| State::name_for(&it.details.roots()) == name));
        }
        all.sort_by_cached_key(|it| (it.details.time, it.details.wanted.to_string()));
        Ok(all)
    }

    fn in_drafts(
        queue: &Queue,
        drafts: &Folder,
        wanted: impl Fn(&Request) -> bool,
    ) -> Result<Vec<Self>, QueueError> {
        let (wanted, mut all) =
            (|it: &Request| it.kind == RequestKind::Change && wanted(it), Vec::new());
        // A name with a leading dot is that of a draft that is being discarded.
        for name in disk::names(drafts)?.into_iter().filter(|it| !it.starts_with('.')) {
            let Some(folder) = below(drafts, &[&name, "provider", queue::FOLDER]) else { continue };
            let found = Self::in_queue(&queue.with_changes_in(folder), wanted)?;
            all.extend(found.into_iter().map(|it| Self { draft: Some(name.clone()), ..it }));
        }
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
                    all.push(Self { queue: queue.clone(), request, details, draft: None });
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

    /// Applies its `change`, if the file is still as it was. A draft's is left to its provider.
    pub(crate) fn allow(&self, change: &Change) -> Result<(), QueueError> {
        if self.draft.is_some() {
            return self.queue.hand_over(self.request);
        }
        self.allow_here(change)
    }

    /// Applies it to the roots as this process sees them.
    pub(crate) fn allow_here(&self, change: &Change) -> Result<(), QueueError> {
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

fn below(top: &Folder, names: &[&str]) -> Option<Folder> {
    names.iter().try_fold(top.clone(), |parent, name| parent.open_folder(name.as_ref()).ok())
}

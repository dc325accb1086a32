//! A change in a draft that is open. Only its provider has the draft mounted, so `allow` leaves it
//! a mark among the draft's requests, and waits until it has written the file.

use std::time::{Duration, Instant};

use super::disk::{self, Durability};
use super::{Queue, QueueError, Request, RequestKind, apply};
use crate::root::{BypassPolicy, Folder};

/// After the name of the request's file, so the mark is void once it has another answer.
const MARK: &str = ".due";
/// After the request's id. The file says why the change wasn't made.
const FAILURE: &str = ".failure";
const MAX_FAILURE: u64 = 16 << 10;
const PATIENCE: Duration = Duration::from_secs(10);

impl Queue {
    /// The user's side.
    pub(super) fn hand_over(&self, request: Request) -> Result<(), QueueError> {
        let folder = self.folder(RequestKind::Change);
        let (mark, failure) = (request.file_name() + MARK, format!("{}{FAILURE}", request.id));
        let _ = folder.dir().remove_file(&failure);
        disk::write(folder, &mark, &(), Durability::Unsynced)?;
        self.providers.wake();
        let deadline = Instant::now() + PATIENCE;
        while folder.metadata(mark.as_ref()).is_ok() {
            if Instant::now() > deadline && folder.dir().remove_file(&mark).is_ok() {
                return Err(QueueError::DraftIsSilent);
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        let Ok(cause) = disk::read(folder, &failure, MAX_FAILURE) else { return Ok(()) };
        let _ = folder.dir().remove_file(&failure);
        Err(QueueError::InDraft(serde_json::from_slice(&cause).unwrap_or_default()))
    }

    /// The provider's side.
    pub(super) fn apply_handed_over(&self, roots: &[Folder]) {
        let Some(folder) = &self.own_changes else { return };
        for mark in disk::names(folder).unwrap_or_default() {
            let Some(request) = mark.strip_suffix(MARK).and_then(Request::from_file_name) else {
                continue;
            };
            let details = self.details(&request).ok();
            let applied = match details.as_ref().and_then(|it| it.change()) {
                Some(change) => apply::allow(self, request, change, roots),
                None => Err(QueueError::Answered),
            };
            if let Err(cause) = applied {
                let failure = format!("{}{FAILURE}", request.id);
                let _ = disk::write(folder, &failure, &cause.to_string(), Durability::Unsynced);
            }
            let _ = folder.dir().remove_file(&mark);
        }
    }
}

//! What every file operation works with: the roots, and the limits that the policy sets.

use std::path::Path;
use std::sync::Arc;

use super::{FileError, Progress, Quota};
use crate::policy::Policy;
use crate::root::{Readable, Root};

/// The part of each reply that is kept free for the notice of what was cut.
pub(super) const NOTICE_BYTES: usize = 512;
/// Part of a picture is of no use, and most screenshots are larger than a reply of text.
const WHOLE_MEDIA_FACTOR: u64 = 16;

/// What the shell can read beyond the roots.
pub(crate) trait SessionFiles: Send + Sync {
    /// It waits for other processes, and so does every use of the answer.
    fn find(&self, asked: &Path) -> Option<Readable>;
}

#[derive(Clone)]
pub(crate) struct Files {
    pub(super) root: Arc<Root>,
    pub(super) sessions: Option<Arc<dyn SessionFiles>>,
    pub(super) quota: Arc<Quota>,
    pub(super) sync: bool,
    max_file_size: u64,
    /// How much text a reply may hold before its notice.
    pub(super) room: usize,
    /// The largest picture or sound that is read whole.
    pub(super) max_media_size: u64,
}

impl Files {
    pub(crate) fn new(root: Arc<Root>, quota: Arc<Quota>, policy: &Policy) -> Self {
        let reply = usize::try_from(policy.limits.reply).unwrap_or(usize::MAX);
        let room = reply.saturating_sub(NOTICE_BYTES);
        Self {
            root,
            sessions: None,
            quota,
            sync: policy.files.sync,
            max_file_size: policy.limits.file_size,
            room,
            max_media_size: (room as u64 / 4 * 3).saturating_mul(WHOLE_MEDIA_FACTOR),
        }
    }

    /// The same files, for a caller that takes `bytes` of text in a reply.
    pub(crate) fn with_reply_limit(&self, bytes: usize) -> Self {
        Self { room: bytes.saturating_sub(NOTICE_BYTES), ..self.clone() }
    }

    pub(crate) fn with_sessions(self, sessions: Option<Arc<dyn SessionFiles>>) -> Self {
        Self { sessions, ..self }
    }

    /// A read-only credential has no shell, and so gets nothing through one. Nor does it get its
    /// tenant's key, with which it could sign for the tenant.
    pub(crate) fn for_read_only_caller(self) -> Self {
        Self { sessions: None, root: self.root.without_secret(), ..self }
    }

    pub(crate) fn root(&self) -> &Root {
        &self.root
    }

    /// Whether even a small write waits for the disk.
    pub(crate) fn syncs(&self) -> bool {
        self.sync
    }

    /// Fails unless the limits let a file of `old` bytes become one of `new` bytes.
    pub(super) fn admit_size(
        &self,
        old: u64,
        new: u64,
        progress: &Progress,
    ) -> Result<(), FileError> {
        if new <= old {
            return Ok(());
        }
        self.admit_length(new)?;
        self.quota.admit(new - old, progress)
    }

    pub(super) fn admit_length(&self, size: u64) -> Result<(), FileError> {
        let limit = self.max_file_size;
        if size > limit { Err(FileError::FileSize { size, limit }) } else { Ok(()) }
    }
}

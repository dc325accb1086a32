//! Operations on the playground's files. Each resolves through [`Root`], and answers within a bound.
#![forbid(unsafe_code)]

mod append;
mod copy;
mod create_directory;
mod delete;
mod edit;
mod error;
mod globs;
mod held;
mod info;
mod list;
mod lock;
mod media;
mod progress;
mod quota;
#[cfg(test)]
mod race_tests;
mod read;
mod rename;
mod search_names;
mod search_text;
mod staged;
mod text;
mod tree;
mod write;

use std::sync::Arc;

pub(crate) use self::delete::Deletion;
pub(crate) use self::edit::Edit;
pub(crate) use self::error::FileError;
pub(crate) use self::held::Held;
pub(crate) use self::list::Order;
pub(crate) use self::lock::{FolderLock, is_interim, remove_if_abandoned};
pub(crate) use self::media::Media;
pub(crate) use self::progress::Progress;
pub(crate) use self::quota::Quota;
pub(crate) use self::read::Lines;
pub(crate) use self::search_text::Query;
pub(crate) use self::staged::{is_hole, prepare_to_replace};
pub(crate) use self::text::{shown, size, timestamp};
use crate::policy::Policy;
use crate::root::Root;

/// The part of each reply that is kept free for the notice of what was cut.
const NOTICE_BYTES: usize = 512;

#[derive(Clone)]
pub(crate) struct Files {
    root: Arc<Root>,
    quota: Arc<Quota>,
    sync: bool,
    max_file_size: u64,
    /// How much text a reply may hold before its notice.
    room: usize,
    /// The largest picture or sound that is read whole.
    max_media_size: u64,
}

impl Files {
    pub(crate) fn new(root: Arc<Root>, quota: Arc<Quota>, policy: &Policy) -> Self {
        let reply = usize::try_from(policy.limits.reply).unwrap_or(usize::MAX);
        let room = reply.saturating_sub(NOTICE_BYTES);
        Self {
            root,
            quota,
            sync: policy.files.sync,
            max_file_size: policy.limits.file_size,
            room,
            max_media_size: media::max_size(room),
        }
    }

    /// The same files, for a caller that takes `bytes` of text in a reply.
    pub(crate) fn with_reply_limit(&self, bytes: usize) -> Self {
        Self { room: bytes.saturating_sub(NOTICE_BYTES), ..self.clone() }
    }

    pub(crate) fn root(&self) -> &Root {
        &self.root
    }

    /// Whether even a small write waits for the disk.
    pub(crate) fn syncs(&self) -> bool {
        self.sync
    }

    /// Fails unless the limits let a file of `old` bytes become one of `new` bytes.
    fn admit_size(&self, old: u64, new: u64, progress: &Progress) -> Result<(), FileError> {
        if new <= old {
            return Ok(());
        }
        self.admit_length(new)?;
        self.quota.admit(new - old, progress)
    }

    fn admit_length(&self, size: u64) -> Result<(), FileError> {
        let limit = self.max_file_size;
        if size > limit { Err(FileError::FileSize { size, limit }) } else { Ok(()) }
    }
}

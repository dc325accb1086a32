//! The files of a git folder, wherever they are kept.

use std::ffi::{OsStr, OsString};

/// A folder in which no link is followed. What can't be read is absent.
pub(crate) trait GitFiles: Sized {
    fn folder(&self, name: &OsStr) -> Option<Self>;
    /// A regular file of at most `limit` bytes.
    fn file(&self, name: &OsStr, limit: u64) -> Option<Vec<u8>>;
    fn names(&self) -> Vec<OsString>;
}

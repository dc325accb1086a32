//! The lock under which the names in one folder are changed.
//!
//! It is an `flock` on the folder itself, which is all that two servers are sure to share: their
//! state directories, policies and roots may differ.

use std::ffi::OsStr;
use std::fs::TryLockError;
use std::io;
use std::time::Duration;

use super::Progress;
use crate::root::{Folder, Kind, ReadOnly, Writable};

/// A command can take the same lock and keep it, so after this long the work goes on without.
/// [`super::OldFile`] still notices a change.
const LOCK_WAIT: Duration = Duration::from_secs(2);
const INTERIM_PREFIX: &str = ".playground-";

pub(crate) struct FolderLock {
    _file: Option<ReadOnly>,
}

impl FolderLock {
    /// Fails only if the work is stopped. A folder that can't be read, or is on NFS, has no lock.
    pub(crate) fn take(folder: &Folder, progress: &Progress) -> io::Result<Self> {
        let file = folder.open_itself().ok();
        if let Some(file) = &file {
            let is_over = || !matches!(file.try_lock(), Err(TryLockError::WouldBlock));
            progress.wait_until(LOCK_WAIT, is_over)?;
        }
        Ok(Self { _file: file })
    }

    /// A name for a file on its way in or out. It is in use only while the lock is held.
    pub(crate) fn interim_name(&self) -> io::Result<String> {
        Ok(interim_name(getrandom::u64().map_err(|it| io::Error::other(it.to_string()))?))
    }
}

/// The checksum tells these names from any that a user might choose.
fn interim_name(unique: u64) -> String {
    let checksum = blake3::hash(&unique.to_le_bytes()).to_hex();
    format!("{INTERIM_PREFIX}{unique:016x}{}", &checksum[..8])
}

pub(crate) fn is_interim(name: &OsStr) -> bool {
    let digits = name.to_str().and_then(|name| name.strip_prefix(INTERIM_PREFIX)?.get(..16));
    let unique = digits.and_then(|digits| u64::from_str_radix(digits, 16).ok());
    unique.is_some_and(|unique| *name == *interim_name(unique))
}

/// Removes a file with an interim name if the folder's lock is free, as its maker is then dead.
pub(crate) fn remove_if_abandoned(file: &Writable) {
    if let Ok(lock) = file.parent().open_itself()
        && lock.try_lock().is_ok()
    {
        _ = file.remove(Kind::File);
    }
}

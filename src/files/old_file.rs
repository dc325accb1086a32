//! Replacing or removing a file only if it is still the one that was read.
//!
//! Other servers wait for the folder's lock, but commands and editors know nothing of it. So the
//! old file is first moved to an interim name and looked at there, and goes back if it has changed.

use std::ffi::OsStr;
use std::io;
use std::time::Duration;

use cap_std::fs::{Dir, File, Metadata, MetadataExt, OpenOptions};
use rustix::io::Errno;

use super::{FolderLock, Progress};
use crate::root::Writable;
use crate::sandbox::lease;
use crate::sandbox::lease::Lease;
use crate::sandbox::rename::rename_new;

/// Long enough for a command that has opened a file to write its line and close it.
const WRITER_WAIT: Duration = Duration::from_millis(250);

/// A file or link that is about to go. If it changes first, that fails with `EEXIST` or `ENOENT`.
pub(crate) struct OldFile<'a> {
    place: &'a Writable,
    lock: &'a FolderLock,
    /// Only a regular file is opened.
    file: Option<File>,
    metadata: Metadata,
    lease: Lease,
}

impl<'a> OldFile<'a> {
    pub(crate) fn open(
        place: &'a Writable,
        lock: &'a FolderLock,
        progress: &Progress,
    ) -> io::Result<Self> {
        let (metadata, mut lease) = (place.parent().metadata(place.name())?, Lease::Unavailable);
        if !metadata.is_file() {
            return Ok(Self { place, lock, file: None, metadata, lease });
        }
        let (file, mut metadata) = place.open_with(OpenOptions::new().read(true))?;
        progress.wait_until(WRITER_WAIT, || {
            lease = lease::take(&file);
            lease != Lease::OpenForWriting
        })?;
        // If a writer stays, whatever it wrote during the wait counts as a change.
        if lease != Lease::OpenForWriting {
            metadata = file.metadata()?;
        }
        Ok(Self { place, lock, file: Some(file), metadata, lease })
    }

    pub(crate) fn file(&self) -> io::Result<&File> {
        self.file.as_ref().ok_or(Errno::EXIST.into())
    }

    pub(crate) fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    pub(super) fn lock(&self) -> &FolderLock {
        self.lock
    }

    pub(super) fn is_open_for_writing(&self) -> bool {
        self.lease == Lease::OpenForWriting
    }

    /// Gives its name to the file at `interim`. The interim name is gone afterwards, in any case.
    pub(crate) fn replace_with(self, interim: &str) -> io::Result<()> {
        let (dir, name) = (self.place.parent_dir(), self.place.name());
        let swap = || {
            let new = dir.symlink_metadata(interim)?;
            self.require_in_place()?;
            match exchange(dir, name, interim) {
                Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) => {
                    dir.rename(interim, dir, name).map(|()| None)
                }
                exchanged => Ok(exchanged.map(|()| Some(new))?),
            }
        };
        let Some(new) = swap().inspect_err(|_| _ = dir.remove_file(interim))? else {
            return Ok(());
        };
        if self.is_unchanged_at(interim) {
            // The replacement has happened, and a checkpoint clears away what stays.
            _ = self.discard(interim);
            return Ok(());
        }
        let is_still_new = |it: Metadata| it.ino() == new.ino() && state(&it) == state(&new);
        if exchange(dir, name, interim).is_ok()
            && dir.symlink_metadata(interim).is_ok_and(is_still_new)
        {
            dir.remove_file(interim)?;
            return Err(Errno::EXIST.into());
        }
        Err(self.keep_as_conflict(interim))
    }

    pub(crate) fn remove(self) -> io::Result<()> {
        let (dir, name, interim) =
            (self.place.parent_dir(), self.place.name(), self.lock.interim_name()?);
        self.require_in_place()?;
        if dir.rename(name, dir, &interim).is_err() {
            // A full disk may have no room for another name, and deleting has to work there.
            self.require_in_place()?;
            return dir.remove_file(name);
        }
        if self.is_unchanged_at(&interim) {
            return self.discard(&interim);
        }
        match rename_new(dir, interim.as_ref(), dir, name) {
            Ok(()) => Err(Errno::EXIST.into()),
            Err(_) => Err(self.keep_as_conflict(&interim)),
        }
    }

    fn require_in_place(&self) -> io::Result<()> {
        let version = |it: &Metadata| (it.ino(), it.ctime(), it.ctime_nsec(), state(it));
        let is_same =
            version(&self.place.parent().metadata(self.place.name())?) == version(&self.metadata);
        if is_same && !self.has_waiting_writer() { Ok(()) } else { Err(Errno::EXIST.into()) }
    }

    /// The move itself has changed the ctime, and on some filesystems the inode's number.
    fn is_unchanged_at(&self, interim: &str) -> bool {
        let opened = self.file.as_ref().and_then(|file| file.metadata().ok());
        let inode = opened.as_ref().unwrap_or(&self.metadata).ino();
        let found = self.place.parent().metadata(interim.as_ref());
        found.is_ok_and(|it| it.ino() == inode && state(&it) == state(&self.metadata))
            && !self.has_waiting_writer()
    }

    /// Whether a writer is waiting to open this very file, whatever its name by then.
    fn has_waiting_writer(&self) -> bool {
        self.lease == Lease::Taken && self.file.as_ref().is_some_and(lease::is_broken)
    }

    fn discard(self, interim: &str) -> io::Result<()> {
        // NFS would keep a file that is open, under yet another name.
        drop(self.file);
        self.place.parent_dir().remove_file(interim)
    }

    /// Others have written both to the name and to what is at `interim`, so both have to stay.
    fn keep_as_conflict(&self, interim: &str) -> io::Error {
        let (dir, kept) = (self.place.parent_dir(), format!("conflict{interim}"));
        dir.rename(interim, dir, &kept).err().unwrap_or_else(|| {
            io::Error::other(format!(
                "Other programs wrote it during the call. One version is now beside it, as {kept}"
            ))
        })
    }
}

fn state(metadata: &Metadata) -> (u64, i64, i64, u32) {
    (metadata.len(), metadata.mtime(), metadata.mtime_nsec(), metadata.mode())
}

/// With `name` first, the last that a file watcher hears of it is that it has arrived.
#[cfg(any(target_os = "linux", target_os = "macos"))]
fn exchange(dir: &Dir, name: &OsStr, interim: &str) -> Result<(), Errno> {
    rustix::fs::renameat_with(dir, name, dir, interim, rustix::fs::RenameFlags::EXCHANGE)
}

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
fn exchange(_dir: &Dir, _name: &OsStr, _interim: &str) -> Result<(), Errno> {
    Err(Errno::NOSYS)
}

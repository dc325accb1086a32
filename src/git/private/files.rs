//! Writes files of configuration while git may be using them.

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind, Read, Write};
use std::time::Duration;

use cap_fs_ext::{FollowSymlinks, OpenOptionsFollowExt};
use cap_std::fs::{File, FileExt, MetadataExt, OpenOptions, OpenOptionsExt};
use rustix::fs::{FlockOperation, Gid, Mode, Uid, fchmod, fchown, flock};
use rustix::io::Errno;

use crate::git::config::Config;
use crate::root::{BypassPolicy, Folder, MAX_PATH_BYTES};

/// Git's lock on a file: `NAME.lock` beside it.
///
/// Ours has mode 0, which git's never has, and we hold `flock` on the folder for as long. So a lock
/// that a killed server has left can be told from all others.
pub(super) struct GitLock<'f> {
    folder: &'f Folder,
    name: OsString,
    _flock: File,
}

impl<'f> GitLock<'f> {
    pub(super) fn name_for(file: &OsStr) -> OsString {
        OsString::from_iter([file, ".lock".as_ref()])
    }

    pub(super) fn is_a_servers(folder: &Folder, file: &OsStr) -> bool {
        folder.metadata(&Self::name_for(file)).is_ok_and(|it| it.mode() & 0o777 == 0)
    }

    /// Doesn't wait.
    pub(super) fn take(folder: &'f Folder, file: &OsStr) -> io::Result<Self> {
        let (name, held) = (Self::name_for(file), folder.dir().open(".")?);
        match flock(&held, FlockOperation::NonBlockingLockExclusive) {
            Err(Errno::WOULDBLOCK) => return Err(ErrorKind::AlreadyExists.into()),
            Ok(()) if Self::is_a_servers(folder, file) => folder.dir().remove_file(&name)?,
            _ => {}
        }
        folder.dir().open_with(&name, OpenOptions::new().write(true).create_new(true).mode(0))?;
        Ok(Self { folder, name, _flock: held })
    }
}

impl Drop for GitLock<'_> {
    fn drop(&mut self) {
        let _ = self.folder.dir().remove_file(&self.name);
    }
}

/// Changes a file of the user's in place. A rename would detach the mount on it in every server's
/// sessions, and leave it writable at a moment of the agent's choosing.
pub(super) fn overwrite(folder: &Folder, name: &OsStr, text: &[u8]) -> io::Result<()> {
    // Opening a FIFO would otherwise wait for its other end.
    let mut options = OpenOptions::new();
    options.write(true).follow(FollowSymlinks::No).custom_flags(libc::O_NONBLOCK);
    let file = folder.dir().open_with(name, &options)?;
    let before = file.metadata()?;
    // Blank lines make up the difference in length, so that one write takes the file from one valid
    // text to another, and a full disk fails before it.
    let (old, mut padded) = (before.len() as usize, text.to_vec());
    file.write_all_at(&vec![b'\n'; text.len().saturating_sub(old)], before.len())?;
    padded.resize(old.max(text.len()), b'\n');
    file.write_all_at(&padded, 0)?;
    file.set_len(text.len() as u64)
}

/// Carries out a change that the user has allowed, if the file is still `before` once it is locked.
pub(crate) fn apply(folder: &Folder, name: &OsStr, before: &[u8], after: &[u8]) -> io::Result<()> {
    let mut lock = GitLock::take(folder, name);
    for _ in 0..100 {
        if !lock.as_ref().is_err_and(|error| error.kind() == ErrorKind::AlreadyExists) {
            break;
        }
        std::thread::sleep(Duration::from_millis(10));
        lock = GitLock::take(folder, name);
    }
    let _lock = lock.map_err(|cause| {
        io::Error::other(format!("can't take git's lock {:?}: {cause}", GitLock::name_for(name)))
    })?;
    if Config::read(folder, name)?.text() != before {
        return Err(io::Error::other("it has just changed"));
    }
    overwrite(folder, name, after)
}

/// Puts a new file at `name`, which no hard link or open descriptor leads to. It belongs to the
/// folder's owner.
pub(super) fn replace(folder: &Folder, name: &OsStr, text: &[u8]) -> io::Result<()> {
    let mut new = cap_tempfile::TempFile::new(folder.dir())?;
    new.write_all(text)?;
    give_to_owner_of(folder, new.as_file())?;
    if let Some(old) = folder.metadata(name).ok().filter(|old| old.is_file()) {
        fchmod(new.as_file(), Mode::from_raw_mode((old.mode() & 0o666) as _))?;
    }
    new.replace(name)
}

/// Gives a file that holds one path a new inode, to which no session has a descriptor.
pub(super) fn renew(folder: &Folder, name: &OsStr) -> io::Result<()> {
    let ((file, found), mut text) = (folder.open_file(name)?, Vec::new());
    file.take(MAX_PATH_BYTES as u64).read_to_end(&mut text)?;
    if text.len() as u64 == found.len() { replace(folder, name, &text) } else { Ok(()) }
}

/// Opens the folder of one git folder's copies, and makes it if need be.
pub(super) fn subfolder(copies: &Folder, id: &str) -> io::Result<Folder> {
    let is_new = copies.dir().create_dir(id).is_ok();
    let folder = copies.open_folder(id.as_ref())?;
    if is_new {
        give_to_owner_of(copies, &folder.dir().open(".")?)?;
    }
    Ok(folder)
}

fn give_to_owner_of(folder: &Folder, file: &File) -> io::Result<()> {
    let owner = folder.own_metadata()?;
    if rustix::process::geteuid().is_root() {
        fchown(file, Some(Uid::from_raw(owner.uid())), Some(Gid::from_raw(owner.gid())))?;
    }
    Ok(())
}

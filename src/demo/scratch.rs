//! The demo's folder: private, empty at first, and removed afterwards.

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use cap_std::fs::{Dir, Permissions, PermissionsExt};
use rustix::fs::{FlockOperation, Mode};
use rustix::io::Errno;
use rustix::process::geteuid;

use super::ambient;
use crate::git::ambient::GitError;

/// Longer than a tour, so that a second demo waits for the first.
const LOCK_WAIT: Duration = Duration::from_secs(10);
const LOCK_POLL: Duration = Duration::from_millis(20);
const PRIVATE: u32 = 0o700;

#[derive(Debug, thiserror::Error)]
pub(crate) enum DemoError {
    #[error("{0} is a link, a file, or a folder that isn't yours alone; remove it, or set TMPDIR")]
    Untrusted(PathBuf),
    #[error("another demo is using {0}; end it, or set TMPDIR")]
    Busy(PathBuf),
    #[error("can't make the demo's folder {path}: {cause}")]
    Folder { path: PathBuf, cause: io::Error },
    #[error(transparent)]
    Git(#[from] GitError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Removed on drop, unless it is to be kept.
pub(super) struct DemoFolder {
    pub(super) path: PathBuf,
    pub(super) dir: Dir,
    keep: bool,
}

impl DemoFolder {
    /// The name is predictable and its parent is shared, so another user may have put a folder or a
    /// link there first.
    pub(super) fn claim(keep: bool) -> Result<Self, DemoError> {
        let temporary = std::env::var_os("TMPDIR").filter(|path| !path.is_empty());
        let temporary = PathBuf::from(temporary.unwrap_or("/tmp".into()));
        let name = format!("playground-demo-{}", geteuid().as_raw());
        let failed = |cause| DemoError::Folder { path: temporary.join(&name), cause };
        let path = ambient::canonicalize(&temporary).map_err(failed)?.join(&name);

        let deadline = Instant::now() + LOCK_WAIT;
        loop {
            match ambient::create_folder(&path, PRIVATE) {
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {
                    return Err(failed(error));
                }
                _ => {}
            }
            if let Some(dir) = lock_if_ours(&path)? {
                empty(&dir).map_err(failed)?;
                return Ok(Self { path, dir, keep });
            }
            if Instant::now() > deadline {
                return Err(DemoError::Busy(path));
            }
            std::thread::sleep(LOCK_POLL);
        }
    }

    /// Makes a link with an absolute target, which a `Dir` refuses to.
    pub(super) fn link(&self, link: &str, target: &str) -> io::Result<()> {
        Ok(rustix::fs::symlinkat(self.path.join(target), &self.dir, link)?)
    }
}

impl Drop for DemoFolder {
    fn drop(&mut self) {
        if !self.keep
            && let Err(error) = empty(&self.dir).and_then(|()| ambient::remove_folder(&self.path))
        {
            tracing::warn!(%error, "can't remove {}", self.path.display());
        }
    }
}

/// `None` while another demo holds the folder, or if it has just removed it.
fn lock_if_ours(path: &Path) -> Result<Option<Dir>, DemoError> {
    let folder = match ambient::open_folder(path) {
        Ok(folder) => folder,
        Err(Errno::NOENT) => return Ok(None),
        Err(_) => return Err(DemoError::Untrusted(path.to_owned())),
    };
    let locked = rustix::fs::flock(&folder, FlockOperation::NonBlockingLockExclusive).is_ok();
    let status = rustix::fs::fstat(&folder).map_err(io::Error::from)?;
    let shared = Mode::from_raw_mode(status.st_mode).intersects(Mode::WGRP | Mode::WOTH);
    if status.st_uid != geteuid().as_raw() || shared {
        return Err(DemoError::Untrusted(path.to_owned()));
    }
    Ok((locked && status.st_nlink > 0).then(|| Dir::from_std_file(folder.into())))
}

fn empty(dir: &Dir) -> io::Result<()> {
    let remove_entries = || {
        dir.entries()?.try_for_each(|entry| match entry? {
            entry if entry.file_type()?.is_dir() => dir.remove_dir_all(entry.file_name()),
            entry => entry.remove_file(),
        })
    };
    remove_entries().or_else(|_| unlock_folders(dir).and_then(|()| remove_entries()))
}

/// A session may have left folders that their owner can't enter or change.
fn unlock_folders(dir: &Dir) -> io::Result<()> {
    let mut pending = vec![PathBuf::from(".")];
    while let Some(folder) = pending.pop() {
        dir.set_permissions(&folder, Permissions::from_mode(PRIVATE))?;
        for entry in dir.read_dir(&folder)? {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                pending.push(folder.join(entry.file_name()));
            }
        }
    }
    Ok(())
}

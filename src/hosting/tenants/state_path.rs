//! A path in hosting's state, which is always resolved below an open directory.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cap_std::fs::{Dir, DirBuilder, DirBuilderExt, OpenOptions, OpenOptionsExt};

use super::error::{HostingError, IoContext};
use crate::hosting::ambient;

#[derive(Clone, Debug)]
pub(super) struct StatePath {
    base: Arc<Dir>,
    relative: PathBuf,
    /// For messages, and for mounts and other programs, which take no descriptor.
    pub(super) absolute: PathBuf,
}

/// An exclusive `flock` on a directory, held until this is dropped.
pub(crate) struct DirLock {
    _held: File,
}

impl StatePath {
    /// Opens the directory, and makes it if need be.
    pub(super) fn open_base(absolute: PathBuf) -> Result<Self, HostingError> {
        let base = ambient::open_private_dir(&absolute).context("create", &absolute)?;
        Ok(Self { base: Arc::new(base), relative: ".".into(), absolute })
    }

    pub(super) fn join(&self, name: impl AsRef<Path>) -> Self {
        let (relative, absolute) = (self.relative.join(&name), self.absolute.join(&name));
        Self { base: Arc::clone(&self.base), relative, absolute }
    }

    /// Runs `call` on the path. A failure is reported as "can't ACTION PATH".
    pub(super) fn attempt<T>(
        &self,
        action: &'static str,
        call: impl FnOnce(&Dir, &Path) -> io::Result<T>,
    ) -> Result<T, HostingError> {
        call(&self.base, &self.relative).context(action, &self.absolute)
    }

    /// As [`Self::attempt`], with `None` for a path that is missing.
    pub(super) fn if_present<T>(
        &self,
        action: &'static str,
        call: impl FnOnce(&Dir, &Path) -> io::Result<T>,
    ) -> Result<Option<T>, HostingError> {
        self.attempt(action, |dir, path| match call(dir, path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            other => other.map(Some),
        })
    }

    pub(super) fn exists(&self) -> bool {
        self.base.exists(&self.relative)
    }

    pub(super) fn read(&self) -> Result<Option<Vec<u8>>, HostingError> {
        self.if_present("read", |dir, path| dir.read(path))
    }

    /// Says whether there was one.
    pub(super) fn remove_file(&self) -> Result<bool, HostingError> {
        Ok(self.if_present("remove", |dir, path| dir.remove_file(path))?.is_some())
    }

    /// Makes the directory with mode 0700, unless it is there.
    pub(super) fn create_dir(&self) -> Result<(), HostingError> {
        self.attempt("create", |dir, path| {
            dir.create_dir_with(path, DirBuilder::new().recursive(true).mode(0o700))
        })
    }

    /// Waits for the lock on this directory.
    pub(super) fn lock(&self) -> Result<DirLock, HostingError> {
        let held = self.attempt("open", open_file)?;
        held.lock().context("lock", &self.absolute)?;
        Ok(DirLock { _held: held })
    }

    /// Writes the file whole or not at all, and to disk. The caller holds a lock that covers it.
    pub(super) fn replace(
        &self,
        fill: impl FnOnce(&mut File) -> io::Result<()>,
    ) -> Result<(), HostingError> {
        self.attempt("write", |dir, path| {
            let temporary = path.with_added_extension("new");
            let write = || {
                let mut file = dir.open_with(&temporary, private_file().truncate(true))?.into_std();
                fill(&mut file)?;
                file.sync_all()?;
                dir.rename(&temporary, dir, path)?;
                sync_parent(dir, path)
            };
            write().inspect_err(|_| drop(dir.remove_file(&temporary)))
        })
    }

    pub(super) fn move_to(&self, target: &Self) -> Result<(), HostingError> {
        self.attempt("move", |dir, path| {
            dir.rename(path, &target.base, &target.relative)?;
            sync_parent(dir, path)
        })
    }
}

/// For reading. It opens a directory too, in a way that `flock` and `fsync` accept.
pub(super) fn open_file(dir: &Dir, path: &Path) -> io::Result<File> {
    Ok(dir.open(path)?.into_std())
}

pub(super) fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.mode(0o600).create(true).write(true);
    options
}

/// A new or renamed entry survives a power cut only once its directory has been synced.
pub(super) fn sync_parent(dir: &Dir, path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), |parent| open_file(dir, parent)?.sync_all())
}

//! Small files and folders in the state. A provider can write some of them, and so could put a link or
//! a FIFO there for the user's commands to meet. None is followed or waited for, and every read has a bound.

use std::ffi::OsStr;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;

use cap_std::fs::{MetadataExt, OpenOptions, OpenOptionsExt};
use rustix::fs::{Gid, Mode, Uid};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::QueueError;
use crate::root::{BypassPolicy, Folder};
use crate::state::{State, StateFolder};

/// Of requests and of answers.
pub(super) const VERSION: u32 = 1;
/// Far more than any of these folders holds within its own bounds.
const MAX_NAMES: usize = 1 << 16;

/// The folder at `names` in the state. It is made if need be.
pub(super) fn in_state(state: &State, names: &[&str]) -> Result<Folder, QueueError> {
    let StateFolder { dir, path } = state.folder(".")?;
    let top = Folder::new(dir, path);
    Ok(names.iter().try_fold(top, |parent, name| subfolder(&parent, name.as_ref(), Mode::RWXU))?)
}

/// Opens the folder `name`, or makes it.
pub(super) fn subfolder(parent: &Folder, name: &OsStr, mode: Mode) -> io::Result<Folder> {
    match parent.open_folder(name) {
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        opened => return opened,
    }
    let is_new = match rustix::fs::mkdirat(parent.dir(), name, mode) {
        Err(rustix::io::Errno::EXIST) => false,
        made => made.map(|()| true)?,
    };
    let folder = parent.open_folder(name)?;
    if is_new {
        give_to_owner(parent, folder.dir().open(".")?);
    }
    Ok(folder)
}

/// What root makes in a user's folder is that user's. Nobody else may give a file away.
pub(super) fn give_to_owner(parent: &Folder, made: impl AsFd) {
    if let Ok(owner) = parent.own_metadata() {
        let (user, group) = (Uid::from_raw(owner.uid()), Gid::from_raw(owner.gid()));
        let _ = rustix::fs::fchown(made, Some(user), Some(group));
    }
}

pub(super) fn names(folder: &Folder) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in folder.entries()?.take(MAX_NAMES) {
        names.extend(entry?.0.into_string().ok());
    }
    Ok(names)
}

pub(super) fn read(folder: &Folder, name: &str, most: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    folder.open_file(name.as_ref())?.0.take(most).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Reads JSON whose `version` is [`VERSION`].
pub(super) fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T, QueueError> {
    #[derive(Deserialize)]
    struct Head {
        version: u32,
    }
    match serde_json::from_slice(json).map_err(io::Error::from)? {
        Head { version: VERSION } => Ok(serde_json::from_slice(json).map_err(io::Error::from)?),
        Head { version } => Err(QueueError::TooNew(version)),
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Durability {
    /// It is whole after a loss of power too.
    Synced,
    /// It means nothing once its process has ended.
    Unsynced,
}

/// Replaces the file in one step.
pub(super) fn write(
    folder: &Folder,
    name: &str,
    value: &impl Serialize,
    durability: Durability,
) -> io::Result<()> {
    // Not a `TempFile`: the first keeps /proc/self/fd open for good, and a later fork would close it.
    let staged = format!("{:016x}.staged", getrandom::u64().map_err(io::Error::other)?);
    let dir = folder.dir();
    let mut file =
        dir.open_with(&staged, OpenOptions::new().write(true).create_new(true).mode(0o600))?;
    give_to_owner(folder, &file);
    let mut fill = || {
        file.write_all(&serde_json::to_vec(value)?)?;
        if durability == Durability::Synced {
            file.sync_all()?;
        }
        dir.rename(&staged, dir, name)
    };
    fill().inspect_err(|_| _ = dir.remove_file(&staged))
}

/// Paths, which need not be UTF-8, as JSON holds them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Paths(Vec<StoredPath>);

#[derive(Clone, Debug, Serialize, Deserialize)]
struct StoredPath(#[serde(with = "super::change::as_bytes::path")] PathBuf);

impl Paths {
    pub(super) fn new(paths: &[PathBuf]) -> Self {
        Self(paths.iter().cloned().map(StoredPath).collect())
    }

    pub(super) fn to_vec(&self) -> Vec<PathBuf> {
        self.0.iter().map(|path| path.0.clone()).collect()
    }

    /// Whether each of `dirs` lies in one of these.
    pub(super) fn hold_all(&self, dirs: &[PathBuf]) -> bool {
        dirs.iter().all(|dir| self.0.iter().any(|root| dir.starts_with(&root.0)))
    }
}

/// Seconds since 1970.
pub(super) fn now() -> u64 {
    std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

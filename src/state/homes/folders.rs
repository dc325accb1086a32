//! The folder `homes` of the state, under its lock.

use std::io;
use std::path::PathBuf;

use cap_fs_ext::DirExt;
use cap_std::fs::Dir;
use rustix::fs::{FlockOperation, flock};

use super::record::HomeRecord;
use crate::state::{State, StateError, StateFolder};

#[derive(Debug, thiserror::Error)]
pub(crate) enum HomeError {
    #[error(transparent)]
    State(#[from] StateError),
    #[error(
        "can't use {path:?}, which says whose each HOME is: {cause}. If you remove it, no HOME's \
         files are lost, and `playground home list` shows them"
    )]
    Record { path: PathBuf, cause: io::Error },
    #[error("no HOME has the id {0:?}; `playground home list` shows them")]
    Unknown(String),
    #[error(
        "no policy has the HOME {0}; start playground once, and carry to the HOME that it gets"
    )]
    NoPolicy(String),
    #[error("the HOME {0} is in use; end its servers first")]
    InUse(String),
    #[error("can't remove the HOME {id}: {cause}")]
    Removal { id: String, cause: String },
}

/// The folders `homes` and `drafts`. Nobody else chooses, carries or removes a HOME until this is
/// dropped.
pub(crate) struct Homes(pub(super) StateFolder, pub(super) Dir);

impl Homes {
    pub(crate) fn lock(state: &State) -> Result<Self, HomeError> {
        let homes = Self(state.folder("homes")?, state.folder("drafts")?.dir);
        rustix::io::retry_on_intr(|| flock(&homes.0.dir, FlockOperation::LockExclusive))
            .map_err(|errno| homes.unusable(errno.into()))?;
        Ok(homes)
    }

    pub(super) fn read(&self, name: &str) -> Result<Option<HomeRecord>, HomeError> {
        HomeRecord::read(&self.0.dir, name)
            .map_err(|cause| HomeError::Record { path: self.0.path.join(name), cause })
    }

    pub(super) fn write(&self, name: &str, record: &HomeRecord) -> Result<(), StateError> {
        record.write(&self.0.dir, name).map_err(|cause| self.unusable(cause))
    }

    /// Every record, with its file's name.
    pub(super) fn records(&self) -> Result<Vec<(String, HomeRecord)>, HomeError> {
        let mut records = Vec::new();
        for name in self.names()?.into_iter().filter(|name| name.ends_with(".json")) {
            records.extend(self.read(&name)?.map(|record| (name, record)));
        }
        Ok(records)
    }

    /// Each list of roots that was served, after the day of its last start.
    pub(super) fn lists_of_roots(&self) -> Vec<(Option<String>, Vec<PathBuf>)> {
        let list = |(_, HomeRecord { roots, homes, .. })| {
            let last_day = homes.into_iter().map(|home| home.used).max();
            (last_day, roots.into_iter().map(PathBuf::from).collect())
        };
        self.records().unwrap_or_default().into_iter().map(list).collect()
    }

    /// The names of all HOMEs' folders, whether or not a record has them.
    pub(super) fn ids(&self) -> Result<Vec<String>, HomeError> {
        Ok(self.names()?.into_iter().filter(|name| self.0.dir.is_dir(name)).collect())
    }

    /// A HOME that nobody has used still has a few folders and links of ours.
    pub(super) fn holds_files(&self, id: &str) -> bool {
        let found = self.0.dir.open_dir_nofollow(id).and_then(|home| holds_files(&home, &mut 32));
        found.unwrap_or_else(|error| error.kind() != io::ErrorKind::NotFound)
    }

    pub(super) fn unusable(&self, cause: io::Error) -> StateError {
        StateError::Unusable { path: self.0.path.clone(), cause }
    }

    fn names(&self) -> Result<Vec<String>, StateError> {
        let entries = self.0.dir.entries().and_then(Iterator::collect::<io::Result<Vec<_>>>);
        let entries = entries.map_err(|cause| self.unusable(cause))?;
        let mut names: Vec<_> =
            entries.iter().filter_map(|entry| entry.file_name().into_string().ok()).collect();
        names.sort();
        Ok(names)
    }
}

/// More than `most` folders and links count as files too.
fn holds_files(folder: &Dir, most: &mut usize) -> io::Result<bool> {
    for entry in folder.entries()? {
        let entry = entry?;
        let kind = entry.file_type()?;
        if kind.is_file() || *most == 0 {
            return Ok(true);
        }
        *most -= 1;
        if kind.is_dir() && holds_files(&folder.open_dir_nofollow(entry.file_name())?, most)? {
            return Ok(true);
        }
    }
    Ok(false)
}

//! Making a folder and its parents.

use std::ffi::OsStr;
use std::io;
use std::path::Path;

use rustix::io::Errno;

use super::staged::adopt;
use super::text::shown;
use super::{FileError, Files, Progress};
use crate::root::{Folder, Kind, Lookup, PathError};

/// What a new folder is taken to add to the disk's use.
const FOLDER_BYTES: u64 = 4096;

impl Files {
    pub(crate) fn create_directory(
        &self,
        path: &Path,
        progress: &Progress,
    ) -> Result<String, FileError> {
        let (place, below) = self.root.resolve_from(Path::new(""), path, Lookup::Target)?;
        match place.kind() {
            Some(Kind::Folder) => {}
            Some(_) => return Err(place.error(Errno::EXIST).into()),
            None => {
                self.root.permit_change(&place, Kind::Folder)?;
                let mut deepest = place.path().to_owned();
                deepest.extend(&below);
                if let Some(rule) = self.root.rule(&deepest, true) {
                    return Err(PathError::ruled(path, &rule).into());
                }
                self.quota.admit(FOLDER_BYTES * (below.len() as u64 + 1), progress)?;
                let mut names = [place.name()].into_iter().chain(below.iter().map(AsRef::as_ref));
                names
                    .try_fold(place.parent().clone(), |parent, name| {
                        self.make_folder(&parent, name)
                    })
                    .map_err(|error| place.error(error))?;
            }
        }
        Ok(format!("Successfully created directory {}", shown(path)))
    }

    fn make_folder(&self, parent: &Folder, name: &OsStr) -> io::Result<Folder> {
        match parent.dir().create_dir(name) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                return parent.open_folder(name);
            }
            made => made?,
        }
        let folder = parent.open_folder(name)?;
        adopt(parent, folder.reopen()?);
        if self.sync {
            parent.reopen()?.sync_all()?;
        }
        Ok(folder)
    }
}

//! Making a folder and its parents.

use std::io;
use std::path::Path;

use rustix::io::Errno;

use super::staged::inherit_owner;
use super::text::shown;
use super::{FileError, Files, Progress};
use crate::root::{Folder, Kind, Lookup, PathError, Writable};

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
                let place = self.root.writable(place, Kind::Folder)?;
                let mut deepest = place.path().to_owned();
                deepest.extend(&below);
                if let Some(rule) = self.root.rule(&deepest, true) {
                    return Err(PathError::ruled(path, &rule).into());
                }
                self.quota.admit(FOLDER_BYTES * (below.len() as u64 + 1), progress)?;
                let mut folder = self.make_folder(&place).map_err(|error| place.error(error))?;
                for name in &below {
                    let inner = self.root.writable_in(&folder, name, Kind::Folder, path)?;
                    folder = self.make_folder(&inner).map_err(|error| place.error(error))?;
                }
            }
        }
        Ok(format!("Successfully created directory {}", shown(path)))
    }

    /// Makes the folders that a file at `path` lacks, unless the file itself would be refused.
    pub(crate) fn create_parents(&self, path: &Path, progress: &Progress) -> Result<(), FileError> {
        let (place, below) = self.root.resolve_from(Path::new(""), path, Lookup::Target)?;
        let Some(parent) = path.parent().filter(|_| !below.is_empty()) else { return Ok(()) };
        place.require_file_or_nothing()?;
        let mut file = place.path().to_owned();
        file.extend(&below);
        match self.root.rule(&file, false) {
            Some(rule) => Err(PathError::ruled(path, &rule).into()),
            None => self.create_directory(parent, progress).map(drop),
        }
    }

    fn make_folder(&self, place: &Writable) -> io::Result<Folder> {
        match place.parent_dir().create_dir(place.name()) {
            Ok(()) => inherit_owner(place.parent(), place.open_as_folder()?),
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            Err(error) => return Err(error),
        }
        if self.sync {
            place.parent().sync()?;
        }
        place.parent().open_folder(place.name())
    }
}

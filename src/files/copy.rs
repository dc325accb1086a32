//! Copying one file.

use std::path::Path;

use cap_std::fs::MetadataExt;

use super::quota::allocated;
use super::staged::{Staged, lock};
use super::text::shown;
use super::{FileError, Files, Progress};
use crate::root::{Kind, Lookup, Writable};

impl Files {
    pub(crate) fn copy(
        &self,
        source: &Path,
        destination: &Path,
        progress: &Progress,
    ) -> Result<String, FileError> {
        let (file, metadata) = self.resolve(source, Lookup::Target, progress)?.open_file()?;
        let to = self.free_name(destination, Kind::File)?;
        self.admit_length(metadata.len())?;
        self.quota.admit(allocated(&metadata), progress)?;
        let staged = Staged::new(&to, self.sync)?;
        staged.set_mode(metadata.mode())?;
        staged.copy(file, metadata.len(), &[], progress)?;
        staged.create(&lock(&to, progress)?)?;
        Ok(format!("Successfully copied {} to {}", shown(source), shown(destination)))
    }

    /// A free name at which the policy lets a `kind` of thing be put.
    pub(super) fn free_name(&self, path: &Path, kind: Kind) -> Result<Writable, FileError> {
        let place = self.root.resolve_for_writing(path, Lookup::NewName, kind)?;
        if place.metadata().is_some() {
            return Err(FileError::Exists(path.to_owned()));
        }
        if kind != Kind::Folder {
            place.require_file_or_nothing()?;
        }
        Ok(place)
    }
}

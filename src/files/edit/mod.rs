//! Editing by splicing bytes, so that nothing outside a match changes.

mod diff;
mod error;
mod find;
mod nearest;
mod splice;

use std::io::Read;
use std::path::Path;

pub(crate) use self::error::EditError;
use self::splice::apply;
use super::staged::Staged;
use super::write::note_replacement;
use super::{FileError, Files, Progress};
use crate::root::Lookup;

/// An edit holds the file in memory, a few times over.
const MAX_FILE_BYTES: usize = 16 << 20;

#[derive(Debug, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Edit {
    pub(crate) old_text: String,
    pub(crate) new_text: String,
    #[serde(default)]
    pub(crate) replace_all: bool,
}

impl Files {
    /// Makes all of `edits`, each on the result of the one before, or none. Gives the diff.
    pub(crate) fn edit(
        &self,
        path: &Path,
        edits: &[Edit],
        dry_run: bool,
        progress: &Progress,
    ) -> Result<String, FileError> {
        let place = if dry_run {
            self.root.resolve(path, Lookup::Target)?
        } else {
            self.writable_file(path)?
        };
        let refused = |cause| FileError::Edit { path: path.to_owned(), cause };
        let (file, metadata) = place.open_file()?;
        if metadata.len() > MAX_FILE_BYTES as u64 {
            return Err(refused(EditError::TooLarge));
        }
        // Matching and diffing cost far more than reading, so they count for more.
        progress.advance_bytes(8 * metadata.len() as usize)?;
        let mut old = Vec::with_capacity(metadata.len() as usize);
        file.take(metadata.len()).read_to_end(&mut old).map_err(|error| place.error(error))?;
        let new = apply(&old, edits, progress);
        progress.check()?;
        let new = new.map_err(refused)?;

        let mut text = diff::fenced(place.path(), &old, &new, self.room);
        if !dry_run && new != old {
            self.admit_size(old.len() as u64, new.len() as u64, progress)?;
            let mut staged = Staged::new(&place, self.sync)?;
            staged.write(&new)?;
            staged.replace_unchanged(&metadata)?;
            note_replacement(&mut text, &place);
        }
        Ok(text)
    }
}

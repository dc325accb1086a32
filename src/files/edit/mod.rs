//! Editing by splicing bytes, so that nothing outside a match changes.

mod diff;

mod encoding;
mod find;
mod nearest;
mod splice;

use std::io::Read;
use std::path::Path;

pub(crate) use self::splice::Edit;
pub(super) use self::splice::apply;
use super::edit_error::{EditError, MAX_FILE_BYTES};
use super::staged::{Staged, lock};
use super::write::{retrying, warn_of_replacement, warn_of_writer};
use super::{FileError, Files, OldFile, Progress};
use crate::root::{Lookup, Readable};

impl Files {
    /// Makes all of `edits`, each on the result of the one before, or none. Gives the diff.
    pub(crate) fn edit(
        &self,
        path: &Path,
        edits: &[Edit],
        dry_run: bool,
        progress: &Progress,
    ) -> Result<String, FileError> {
        if !dry_run {
            return retrying(progress, || self.try_edit(path, edits, progress));
        }
        let place = self.root.resolve(path, Lookup::Target)?;
        let (file, metadata) = place.open_file()?;
        let mut notices = String::new();
        let (old, new) = edited(&place, file, metadata.len(), edits, &mut notices, progress)?;
        Ok(self.reply(&place, &old, &new, &notices))
    }

    fn try_edit(
        &self,
        path: &Path,
        edits: &[Edit],
        progress: &Progress,
    ) -> Result<String, FileError> {
        let place = self.writable_file(path)?;
        place.existing()?;
        let contended = |cause| FileError::contended(&place, cause);
        let lock = lock(&place, progress)?;
        let old_file = OldFile::open(&place, &lock, progress).map_err(contended)?;
        let file = old_file.file().map_err(contended)?;
        let mut notices = String::new();
        let (old, new) =
            edited(&place, file, old_file.metadata().len(), edits, &mut notices, progress)?;
        if new != old {
            self.admit_size(old.len() as u64, new.len() as u64, progress)?;
            let mut staged = Staged::new(&place, self.sync)?;
            staged.write(&new)?;
            warn_of_writer(&mut notices, &old_file);
            staged.replace_unchanged(old_file)?;
            warn_of_replacement(&mut notices, &place);
        } else {
            drop(old_file);
        }
        // A diff can take long, and others are waiting.
        drop(lock);
        Ok(self.reply(&place, &old, &new, &notices))
    }

    fn reply(&self, place: &Readable, old: &[u8], new: &[u8], notices: &str) -> String {
        let mut text = diff::fenced(place.path(), old, new, self.room);
        if !notices.is_empty() && !text.ends_with('\n') {
            text.push('\n');
        }
        text + notices
    }
}

/// The file's contents, before and after the edits.
fn edited(
    place: &Readable,
    file: impl Read,
    length: u64,
    edits: &[Edit],
    notices: &mut String,
    progress: &Progress,
) -> Result<(Vec<u8>, Vec<u8>), FileError> {
    let refused = |cause| FileError::Edit { path: place.asked().to_owned(), cause };
    if length > MAX_FILE_BYTES as u64 {
        return Err(refused(EditError::TooLarge));
    }
    // Matching and diffing cost far more than reading, so they count for more.
    progress.advance_bytes(8 * length as usize)?;
    let mut old = Vec::with_capacity(length as usize);
    file.take(length).read_to_end(&mut old).map_err(|error| place.error(error))?;
    let new = apply(&old, edits, notices, progress);
    progress.check()?;
    Ok((old, new.map_err(refused)?))
}

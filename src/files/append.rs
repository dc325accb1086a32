//! Adding to the end of a file.

use std::io::{self, Write};
use std::path::Path;

use cap_std::fs::{File, Metadata, MetadataExt, OpenOptions, Permissions, PermissionsExt};

use super::staged::{KEPT_MODE, Staged, lock, require_writable};
use super::text::shown;
use super::write::{SETUID_OR_SETGID, note_replacement, note_writer};
use super::{FileError, Files, Held, Progress};
use crate::root::{Kind, Lookup, PathError};

impl Files {
    pub(crate) fn append(
        &self,
        path: &Path,
        contents: &[u8],
        progress: &Progress,
    ) -> Result<String, FileError> {
        progress.retrying(|| self.try_append(path, contents, progress))
    }

    fn try_append(
        &self,
        path: &Path,
        contents: &[u8],
        progress: &Progress,
    ) -> Result<String, FileError> {
        let place = self.root.resolve(path, Lookup::Target)?;
        let append_only = match self.root.permit_change(&place, Kind::File) {
            Err(PathError::AppendOnly { .. }) => true,
            permitted => permitted.map(|()| false)?,
        };
        place.require_file_or_nothing()?;
        progress.advance_bytes(contents.len())?;
        let old_size = place.metadata().map_or(0, |old| old.len());
        self.admit_size(old_size, old_size + contents.len() as u64, progress)?;

        let mut text = format!("Successfully appended {} bytes to {}", contents.len(), shown(path));
        let contended = |cause| FileError::contended(&place, cause);
        let lock = lock(&place, progress)?;
        match place.metadata() {
            None => {
                let mut staged = Staged::new(&place, self.sync)?;
                staged.write(contents)?;
                staged.create(&lock).map_err(|error| match error {
                    FileError::Exists(path) => FileError::ChangedMeanwhile(path),
                    error => error,
                })?;
            }
            // The file's other names may be outside, or protected.
            Some(old) if old.nlink() > 1 && !append_only => {
                let old = Held::take(&lock, place.name(), progress).map_err(contended)?;
                let staged = Staged::new(&place, self.sync)?;
                let source = old.file().map_err(contended)?;
                staged.copy(source, old.metadata().len(), contents, progress)?;
                note_writer(&mut text, &old);
                staged.replace_unchanged(old)?;
                note_replacement(&mut text, &place);
            }
            Some(old) => {
                require_writable(&place, old)?;
                let opened =
                    place.parent().open_file_with(place.name(), OpenOptions::new().append(true));
                let (file, old) = opened.map_err(contended)?;
                if old.nlink() > 1 && !append_only {
                    return Err(FileError::ChangedMeanwhile(path.to_owned()));
                }
                self.append_in_place(&file, &old, contents).map_err(|error| place.error(error))?;
            }
        }
        Ok(text)
    }

    fn append_in_place(&self, mut file: &File, old: &Metadata, contents: &[u8]) -> io::Result<()> {
        if old.mode() & SETUID_OR_SETGID != 0 {
            file.set_permissions(Permissions::from_mode(old.mode() & KEPT_MODE))?;
        }
        let mut written = 0;
        while written < contents.len() {
            match file.write(&contents[written..]) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(count) => written += count,
                Err(error) => {
                    // The disk is full. Take our part back, unless somebody has written after it.
                    if written > 0 && file.metadata()?.len() == old.len() + written as u64 {
                        _ = file.set_len(old.len());
                    }
                    return Err(error);
                }
            }
        }
        if self.sync { file.sync_data() } else { Ok(()) }
    }
}

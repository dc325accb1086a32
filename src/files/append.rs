//! Adding to the end of a file.

use std::io::{self, Write};
use std::path::Path;

use cap_std::fs::{File, Metadata, MetadataExt, OpenOptions, Permissions, PermissionsExt};

use super::staged::{KEPT_MODE, Staged, require_writable};
use super::text::shown;
use super::write::{SETUID_OR_SETGID, note_replacement};
use super::{FileError, Files, Progress};
use crate::root::{Kind, Lookup, PathError};

impl Files {
    pub(crate) fn append(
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
        match place.metadata() {
            None => {
                let mut staged = Staged::new(&place, self.sync)?;
                staged.write(contents)?;
                staged.create()?;
            }
            // The file's other names may be outside, or protected.
            Some(old) if old.nlink() > 1 && !append_only => {
                let (source, old) = place.open_file()?;
                let staged = Staged::new(&place, self.sync)?;
                staged.copy(&source, old.len(), contents, progress)?;
                staged.replace_unchanged(&old)?;
                note_replacement(&mut text, &place);
            }
            Some(old) => {
                require_writable(&place, old)?;
                let opened =
                    place.parent().open_file_with(place.name(), OpenOptions::new().append(true));
                let (file, old) = opened.map_err(|error| place.error(error))?;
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

//! Adding to the end of a file.

use std::io::{self, Write};
use std::path::Path;

use cap_std::fs::{File, Metadata, MetadataExt, Permissions, PermissionsExt};

use super::staged::{PERMISSION_BITS, Staged, lock, require_writable};
use super::text::shown;
use super::write::{SETUID_OR_SETGID, retrying, warn_of_replacement, warn_of_writer};
use super::{FileError, Files, OldFile, Progress};

impl Files {
    pub(crate) fn append(
        &self,
        path: &Path,
        contents: &[u8],
        progress: &Progress,
    ) -> Result<String, FileError> {
        retrying(progress, || self.try_append(path, contents, progress))
    }

    fn try_append(
        &self,
        path: &Path,
        contents: &[u8],
        progress: &Progress,
    ) -> Result<String, FileError> {
        let place = self.root.resolve_for_appending(path)?;
        place.require_file_or_nothing()?;
        progress.advance_bytes(contents.len())?;
        let old_size = place.metadata().map_or(0, |old| old.len());
        self.admit_size(old_size, old_size + contents.len() as u64, progress)?;

        let mut text = format!("Successfully appended {} bytes to {}", contents.len(), shown(path));
        let contended = |cause| FileError::contended(&place, cause);
        let lock = lock(&place, progress)?;
        match (place.metadata(), place.writable()) {
            (None, Some(place)) => {
                let mut staged = Staged::new(place, self.sync)?;
                staged.write(contents)?;
                staged.create(&lock).map_err(|error| match error {
                    FileError::Exists(path) => FileError::ChangedMeanwhile(path),
                    error => error,
                })?;
            }
            // Appending in place would also change the file's other hard links, which may be
            // outside or protected.
            (Some(old), Some(place)) if old.nlink() > 1 => {
                let old = OldFile::open(place, &lock, progress).map_err(contended)?;
                let staged = Staged::new(place, self.sync)?;
                let source = old.file().map_err(contended)?;
                staged.copy(source, old.metadata().len(), contents, progress)?;
                warn_of_writer(&mut text, &old);
                staged.replace_unchanged(old)?;
                warn_of_replacement(&mut text, place);
            }
            (_, replaceable) => {
                require_writable(&place, place.existing()?)?;
                let (file, old) = place.open().map_err(contended)?;
                if old.nlink() > 1 && replaceable.is_some() {
                    return Err(FileError::ChangedMeanwhile(path.to_owned()));
                }
                self.append_in_place(&file, &old, contents).map_err(|error| place.error(error))?;
            }
        }
        Ok(text)
    }

    fn append_in_place(&self, mut file: &File, old: &Metadata, contents: &[u8]) -> io::Result<()> {
        if old.mode() & SETUID_OR_SETGID != 0 {
            file.set_permissions(Permissions::from_mode(old.mode() & PERMISSION_BITS))?;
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

//! New contents for a file, which take its place whole or not at all.

use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::fchown;

use cap_std::fs::{File, FileExt, Metadata, MetadataExt, OpenOptions, Permissions, PermissionsExt};
use cap_tempfile::TempFile;

use super::{FileError, FolderLock, OldFile, Progress};
use crate::root::{Folder, Readable, Writable};
use crate::sandbox::attributes;
use crate::sandbox::rename::rename_new;

/// Never the setuid and setgid bits: whoever set them vouched for other contents.
pub(super) const PERMISSION_BITS: u32 = 0o777;
const COPY_BLOCK: u64 = 128 * 1024;

/// A temporary file beside its place. On Linux it has no name until it is committed, so that a
/// kill leaves nothing behind.
pub(super) struct Staged<'a> {
    place: &'a Writable,
    file: TempFile<'a>,
    sync: bool,
}

impl<'a> Staged<'a> {
    /// Takes the mode, attributes and owner of the file at `place` before any byte is written.
    pub(super) fn new(place: &'a Writable, sync: bool) -> Result<Self, FileError> {
        if let Some(old) = place.metadata() {
            require_writable(place, old)?;
        }
        let file = TempFile::new(place.parent_dir()).map_err(|error| place.error(error))?;
        let staged = Self { place, file, sync };
        match place.metadata() {
            Some(old) => staged.copy_metadata(old)?,
            None => inherit_owner(place.parent(), staged.file.as_file()),
        }
        Ok(staged)
    }

    fn copy_metadata(&self, old: &Metadata) -> Result<(), FileError> {
        let file = self.file.as_file();
        prepare_to_replace(file);
        let new = file.metadata().map_err(|error| self.place.error(error))?;
        if new.mode() & PERMISSION_BITS != old.mode() & PERMISSION_BITS {
            self.set_mode(old.mode())?;
        }
        // The attributes of a file that may only be written can't be read.
        if let Ok((original, _)) = self.place.open_with(OpenOptions::new().read(true)) {
            attributes::copy(&original, file).map_err(|error| self.place.error(error))?;
        }
        if (new.uid(), new.gid()) != (old.uid(), old.gid()) {
            let path = self.place.asked().to_owned();
            fchown(file, Some(old.uid()), Some(old.gid()))
                .map_err(|cause| FileError::ForeignOwner { path, cause })?;
        }
        Ok(())
    }

    pub(super) fn set_mode(&self, mode: u32) -> Result<(), FileError> {
        let set =
            self.file.as_file().set_permissions(Permissions::from_mode(mode & PERMISSION_BITS));
        Ok(set.map_err(|error| self.place.error(error))?)
    }

    pub(super) fn write(&mut self, bytes: &[u8]) -> Result<(), FileError> {
        Ok(self.file.write_all(bytes).map_err(|error| self.place.error(error))?)
    }

    /// Fills the empty file with `length` bytes of `source`, and then `more`. Holes stay holes.
    pub(super) fn copy(
        &self,
        source: impl Read,
        length: u64,
        more: &[u8],
        progress: &Progress,
    ) -> Result<(), FileError> {
        let file = self.file.as_file();
        let copied = copy_with_holes(source, length, file, progress)
            .and_then(|end| file.write_all_at(more, end));
        progress.check()?;
        Ok(copied.map_err(|error| self.place.error(error))?)
    }

    /// Takes the place, whatever is there now.
    pub(super) fn replace(self, _: &FolderLock) -> Result<(), FileError> {
        self.commit(|file, place| Ok(file.replace(place.name()).map_err(|it| place.error(it))?))
    }

    /// Takes the place only from the very file that the new contents were made from.
    pub(super) fn replace_unchanged(self, old: OldFile) -> Result<(), FileError> {
        self.commit(|file, place| {
            // The mode and owner were copied from the file as it was before the lock was had.
            let access = |it: &Metadata| (it.mode(), it.uid(), it.gid());
            if place.metadata().map(access) != Some(access(old.metadata())) {
                return Err(FileError::ChangedMeanwhile(place.asked().to_owned()));
            }
            let interim = old.lock().interim_name().map_err(|it| place.error(it))?;
            file.replace(&interim).map_err(|it| place.error(it))?;
            old.replace_with(&interim).map_err(|it| FileError::contended(place, it))
        })
    }

    /// Takes the place only if it is still free.
    pub(super) fn create(self, lock: &FolderLock) -> Result<(), FileError> {
        self.commit(|file, place| {
            let dir = place.parent_dir();
            let interim = lock.interim_name().map_err(|it| place.error(it))?;
            file.replace(&interim).map_err(|it| place.error(it))?;
            rename_new(dir, OsStr::new(&interim), dir, place.name()).map_err(|error| {
                _ = dir.remove_file(&interim);
                match error.kind() {
                    io::ErrorKind::AlreadyExists => FileError::Exists(place.asked().to_owned()),
                    _ => place.error(error).into(),
                }
            })
        })
    }

    fn commit(
        self,
        name: impl FnOnce(TempFile, &Writable) -> Result<(), FileError>,
    ) -> Result<(), FileError> {
        let Self { place, file, sync } = self;
        if sync {
            file.as_file().sync_all().map_err(|error| place.error(error))?;
        }
        name(file, place)?;
        if sync { sync_parent(place) } else { Ok(()) }
    }
}

/// Fills the empty `target` with up to `length` bytes of `source`, and gives how many there were.
pub(super) fn copy_with_holes(
    source: impl Read,
    length: u64,
    target: &File,
    progress: &Progress,
) -> io::Result<u64> {
    let mut source = progress.watch(source.take(length));
    let (mut block, mut end) = (vec![0; length.min(COPY_BLOCK) as usize], 0);
    while let count @ 1.. = source.read(&mut block)? {
        if !is_hole(&block[..count]) {
            target.write_all_at(&block[..count], end)?;
        }
        end += count as u64;
    }
    target.set_len(end).map(|()| end)
}

/// Keeps a loss of power from leaving an empty file. ext4 (`auto_da_alloc`) flushes a file that is
/// renamed over another or was truncated, but not one that arrives by `RENAME_EXCHANGE`.
pub(crate) fn prepare_to_replace(empty: impl AsFd) {
    _ = rustix::fs::ftruncate(empty, 0);
}

/// Waits for other servers' changes in the folder of `place`, and holds up their next.
pub(super) fn lock(place: &Readable, progress: &Progress) -> Result<FolderLock, FileError> {
    FolderLock::take(place.parent(), progress).map_err(|it| FileError::contended(place, it))
}

/// Renaming over a file ignores its mode, and so does root. Its owner meant it all the same.
pub(super) fn require_writable(place: &Readable, metadata: &Metadata) -> Result<(), FileError> {
    let mode = metadata.mode() & PERMISSION_BITS;
    if mode & 0o200 == 0 {
        return Err(FileError::ReadOnlyFile { path: place.asked().to_owned(), mode });
    }
    Ok(())
}

/// A server that runs as root gives what it makes to the owner of the folder that it is in.
pub(super) fn inherit_owner(parent: &Folder, made: impl AsFd) {
    if rustix::process::geteuid().is_root()
        && let Ok(parent) = parent.own_metadata()
    {
        // A filesystem without owners, or one that squashes root, refuses and decides by itself.
        _ = fchown(made, Some(parent.uid()), Some(parent.gid()));
    }
}

pub(super) fn sync_parent(place: &Readable) -> Result<(), FileError> {
    Ok(place.parent().sync().map_err(|error| place.error(error))?)
}

/// Whether all bytes are zero. Comparing them with themselves, one along, is a single `memcmp`.
pub(crate) fn is_hole(bytes: &[u8]) -> bool {
    bytes.split_first().is_none_or(|(first, rest)| *first == 0 && *rest == bytes[..rest.len()])
}

#[cfg(test)]
mod tests {
    use super::is_hole;

    #[test]
    fn a_hole_is_zeros_throughout() {
        assert!(is_hole(&[]) && is_hole(&[0]) && is_hole(&[0; 3]));
        for bytes in [[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 1]] {
            assert!(!is_hole(&bytes), "{bytes:?}");
        }
    }
}

//! A stretch of a file, hashed or copied in constant memory.

use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::os::unix::fs::FileExt;

use super::Id;
use crate::files::is_hole;
use crate::root::ReadOnly;

const CHUNK: u64 = 64 * 1024;

#[derive(Clone, Copy)]
pub(crate) struct Span<'a> {
    pub(crate) file: ReadOnly<&'a File>,
    pub(crate) offset: u64,
    pub(crate) len: u64,
}

impl Span<'_> {
    /// The bytes, or fewer if the file ends first.
    pub(crate) fn read(self) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; usize::try_from(self.len).map_err(io::Error::other)?];
        let mut filled = 0;
        while filled < bytes.len() {
            match self.file.read_at(&mut bytes[filled..], self.offset + filled as u64) {
                Ok(0) => bytes.truncate(filled),
                Ok(count) => filled += count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(bytes)
    }

    pub(crate) fn hash(self) -> io::Result<Id> {
        let mut hasher = blake3::Hasher::new();
        for chunk in self.chunks() {
            hasher.update(&chunk.read()?);
        }
        Ok(hasher.finalize().into())
    }

    /// Copies to `target`, which ends at or before `at`. Gives the number of bytes that there were.
    ///
    /// The kernel does it, and shares the blocks where the filesystem has reflinks
    /// and both offsets are aligned. Elsewhere it would fill in the holes of a `sparse` file.
    pub(super) fn copy(self, mut target: &File, at: u64, sparse: bool) -> io::Result<u64> {
        if sparse {
            return self.copy_with_holes(target, at);
        }

        target.seek(SeekFrom::Start(at))?;
        self.file.copy_to(target, self.offset, self.len)
    }

    fn copy_with_holes(self, target: &File, at: u64) -> io::Result<u64> {
        let mut copied = 0;
        for chunk in self.chunks() {
            let bytes = chunk.read()?;
            if !is_hole(&bytes) {
                target.write_all_at(&bytes, at + copied)?;
            }
            copied += bytes.len() as u64;
        }
        target.set_len(at + copied)?;
        Ok(copied)
    }

    fn chunks(self) -> impl Iterator<Item = Self> {
        (0..self.len).step_by(CHUNK as usize).map(move |start| Self {
            file: self.file,
            offset: self.offset + start,
            len: CHUNK.min(self.len - start),
        })
    }
}

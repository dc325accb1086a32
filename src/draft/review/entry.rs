//! What stands at a path, on either side.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cap_std::fs::{Metadata, MetadataExt};
use rustix::fs::{FileType, RawMode};
use serde::{Deserialize, Serialize};

use crate::files::is_hole;
use crate::root::{Folder, Kind, ReadOnly};

const BLOCK: u64 = 64 << 10;
const SECOND: i64 = 1_000_000_000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Entry {
    /// With the bits of its type.
    pub(super) mode: u32,
    pub(super) size: u64,
    pub(super) inode: u64,
    /// In nanoseconds. No program can set it back.
    pub(super) ctime: i64,
    /// Of a file's contents or a link's target, once they have been read.
    pub(super) digest: Option<String>,
}

impl Entry {
    pub(super) fn of(metadata: &Metadata) -> Self {
        let ctime = metadata.ctime().saturating_mul(SECOND).saturating_add(metadata.ctime_nsec());
        let (mode, size, inode) = (metadata.mode(), metadata.len(), metadata.ino());
        Self { mode, size, inode, ctime, digest: None }
    }

    pub(super) fn kind(&self) -> Kind {
        match FileType::from_raw_mode(self.mode as RawMode) {
            FileType::RegularFile => Kind::File,
            FileType::Directory => Kind::Folder,
            FileType::Symlink => Kind::Symlink,
            _ => Kind::Special,
        }
    }

    /// The bits that cross. Set-id bits never do, and a folder stays open to its owner.
    pub(super) fn permissions(&self) -> u32 {
        match self.kind() {
            Kind::Folder => self.mode & 0o777 | 0o700,
            Kind::Symlink => 0,
            _ => self.mode & 0o777,
        }
    }

    pub(super) fn is_executable(&self) -> bool {
        self.kind() == Kind::File && self.mode & 0o111 != 0
    }

    /// Whether both are one file, which wasn't touched in between.
    pub(super) fn is_untouched(&self, earlier: &Self) -> bool {
        (self.inode, self.ctime, self.size, self.mode)
            == (earlier.inode, earlier.ctime, earlier.size, earlier.mode)
    }

    /// A filesystem that keeps whole seconds may round a time down by two.
    pub(super) fn is_older_than(&self, time: i64) -> bool {
        self.ctime < if self.ctime % SECOND == 0 { time - 2 * SECOND } else { time }
    }

    /// Whether only the contents could tell them apart.
    pub(super) fn looks_like(&self, other: &Self) -> bool {
        (self.kind(), self.permissions()) == (other.kind(), other.permissions())
            && (self.kind() == Kind::Folder || self.size == other.size)
    }
}

pub(super) fn is_folder(entry: Option<&Entry>) -> bool {
    entry.is_some_and(|it| it.kind() == Kind::Folder)
}

/// An entry in its open folder. No method follows a link, and each fails if the entry has changed.
pub(super) struct Found<'a> {
    pub(super) folder: &'a Folder,
    pub(super) name: &'a OsStr,
    pub(super) entry: Entry,
}

impl<'a> Found<'a> {
    /// An overlay's mark of a removal counts as nothing.
    pub(super) fn at(folder: Option<&'a Folder>, name: &'a OsStr) -> io::Result<Option<Self>> {
        let Some(folder) = folder else { return Ok(None) };
        match folder.metadata(name) {
            Ok(metadata) if is_whiteout(&metadata) => Ok(None),
            Ok(metadata) => Ok(Some(Self { folder, name, entry: Entry::of(&metadata) })),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub(super) fn digest(&mut self) -> io::Result<&str> {
        let digest = match (self.entry.digest.take(), self.entry.kind()) {
            (Some(known), _) => known,
            (None, Kind::File) => self.blocks(|_, _| Ok(()))?,
            (None, Kind::Symlink) => short(blake3::hash(self.target()?.as_os_str().as_bytes())),
            (None, Kind::Folder | Kind::Special) => String::new(),
        };
        Ok(self.entry.digest.insert(digest))
    }

    /// Gives `visit` each block that isn't all zeros, with its offset, and returns the digest.
    /// Holes aren't read, so an empty file of a terabyte costs nothing. It fails at the end if the
    /// digest is known, and these were other bytes.
    pub(super) fn blocks(
        &self,
        mut visit: impl FnMut(u64, &[u8]) -> io::Result<()>,
    ) -> io::Result<String> {
        let (file, size) = (self.open()?, self.entry.size);
        let mut buffer = vec![0; size.min(BLOCK) as usize];
        let (mut hash, mut offset) = (blake3::Hasher::new(), 0);
        while offset < size
            && let Some(data) = file.next_data(offset).filter(|data| *data < size)
        {
            offset = data - data % BLOCK;
            let block = &mut buffer[..(size - offset).min(BLOCK) as usize];
            file.read_exact_at(block, offset).map_err(|error| self.explain(error))?;
            if !is_hole(block) {
                hash.update(&offset.to_le_bytes()).update(block);
                visit(offset, block)?;
            }
            offset += BLOCK;
        }
        self.require_untouched()?;
        let digest = short(hash.finalize());
        let is_as_known = self.entry.digest.as_ref().is_none_or(|known| *known == digest);
        is_as_known.then_some(digest).ok_or_else(changed_meanwhile)
    }

    /// A file's contents or a link's target. The caller has bounded the size.
    pub(super) fn bytes(&self) -> io::Result<Vec<u8>> {
        if self.entry.kind() == Kind::Symlink {
            return Ok(self.target()?.as_os_str().as_bytes().to_vec());
        }
        let mut bytes = vec![0; self.entry.size as usize];
        if self.entry.digest.is_some() {
            self.blocks(|offset, block| {
                bytes[offset as usize..][..block.len()].copy_from_slice(block);
                Ok(())
            })?;
        } else {
            self.open()?.read_exact_at(&mut bytes, 0).map_err(|error| self.explain(error))?;
        }
        self.require_untouched().map(|()| bytes)
    }

    pub(super) fn target(&self) -> io::Result<PathBuf> {
        let target = self.folder.read_link(self.name)?;
        self.require_untouched().map(|()| target)
    }

    pub(super) fn open(&self) -> io::Result<ReadOnly> {
        let (file, metadata) = self.folder.open_file(self.name)?;
        Entry::of(&metadata).is_untouched(&self.entry).then_some(file).ok_or_else(changed_meanwhile)
    }

    pub(super) fn require_untouched(&self) -> io::Result<()> {
        let now = Entry::of(&self.folder.metadata(self.name)?);
        now.is_untouched(&self.entry).then_some(()).ok_or_else(changed_meanwhile)
    }

    fn explain(&self, error: io::Error) -> io::Error {
        self.require_untouched().err().unwrap_or(error)
    }
}

/// Whether what is found now is what `known` describes. Without a digest, only the very file is.
pub(super) fn matches(found: Option<&mut Found>, known: Option<&Entry>) -> io::Result<bool> {
    Ok(match (found, known) {
        (None, None) => true,
        (Some(found), Some(known)) if found.entry.looks_like(known) => {
            known.kind() == Kind::Folder
                || found.entry.is_untouched(known)
                || (known.digest.is_some() && Some(found.digest()?) == known.digest.as_deref())
        }
        _ => false,
    })
}

pub(super) fn are_same(one: Option<&mut Found>, other: Option<&mut Found>) -> io::Result<bool> {
    Ok(match (one, other) {
        (None, None) => true,
        (Some(one), Some(other)) => {
            one.entry.looks_like(&other.entry) && one.digest()? == other.digest()?
        }
        _ => false,
    })
}

/// The folder and the last name of a true path that isn't `/`.
pub(super) fn split(path: &Path) -> (&Path, &OsStr) {
    (path.parent().unwrap_or(path), path.file_name().unwrap_or_default())
}

pub(super) fn changed_meanwhile() -> io::Error {
    io::Error::other("another program changed it meanwhile")
}

fn is_whiteout(metadata: &Metadata) -> bool {
    FileType::from_raw_mode(metadata.mode() as RawMode) == FileType::CharacterDevice
        && metadata.rdev() == 0
}

fn short(hash: blake3::Hash) -> String {
    hash.to_hex()[..32].to_owned()
}

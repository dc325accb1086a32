//! What it takes to copy a tenant's files, for a back-up or a fork: holes, hard links, and only on
//! Linux FIFOs, an overlay's whiteouts, and attributes of the `user` namespace, which grant nothing.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use cap_std::fs::{Metadata, MetadataExt};
use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;

use crate::portable;

pub(crate) const MOST_EXTENTS: usize = 1 << 20;
/// Of the paths that are remembered for the hard links in one folder, such as a tenant's root.
const MOST_REMEMBERED: usize = 256 << 20;

pub(crate) type Attributes = Vec<(Vec<u8>, Vec<u8>)>;

cfg_select! {
    target_os = "linux" => {
        use std::ffi::OsStr;
        use std::os::fd::AsFd;

        use rustix::fs::{self, FileType, Mode, XattrFlags};

        /// Of all of one file's together, as on ext4 with the largest blocks.
        const MOST_BYTES: usize = 64 << 10;

        pub(crate) fn attributes(file: impl AsFd) -> Attributes {
            // Nearly no file has any, and the first call needs no buffer.
            if fs::flistxattr_query(&file).unwrap_or(0) == 0 {
                return Vec::new();
            }
            let (mut names, mut value) = (vec![0_u8; MOST_BYTES], vec![0_u8; MOST_BYTES]);
            let listed = fs::flistxattr(&file, &mut names[..]).unwrap_or(0);
            let names = names[..listed].split(|byte| *byte == 0);
            let mut room = MOST_BYTES;
            let read = |name: &[u8]| {
                let length = fs::fgetxattr(&file, name, &mut value[..]).ok()?;
                room = room.checked_sub(length)?;
                Some((name.to_owned(), value[..length].to_owned()))
            };
            names.filter(|it| it.starts_with(b"user.") && !it.contains(&b'=')).filter_map(read).collect()
        }

        /// A filesystem that has no attributes gets the file without them.
        pub(crate) fn set_attributes(file: impl AsFd, attributes: &Attributes) {
            for (name, value) in attributes.iter().filter(|(name, _)| name.starts_with(b"user.")) {
                let _ = fs::fsetxattr(&file, &name[..], value, XattrFlags::empty());
            }
        }

        /// A whiteout is the character device 0:0, which no driver has.
        pub(crate) fn make_node(parent: impl AsFd, name: &OsStr, is_fifo: bool) -> io::Result<()> {
            let kind = if is_fifo { FileType::Fifo } else { FileType::CharacterDevice };
            Ok(fs::mknodat(parent, name, kind, Mode::empty(), 0)?)
        }

        pub(crate) fn sync_filesystem(folder: impl AsFd) -> io::Result<()> {
            Ok(fs::syncfs(folder)?)
        }
    }
    _ => {
        use std::ffi::OsStr;
        use std::os::fd::AsFd;

        pub(crate) fn attributes(_: impl AsFd) -> Attributes {
            Vec::new()
        }

        pub(crate) fn set_attributes(_: impl AsFd, _: &Attributes) {}

        pub(crate) fn make_node(_: impl AsFd, _: &OsStr, _: bool) -> io::Result<()> {
            Err(io::Error::other("a FIFO can be restored only on Linux"))
        }

        pub(crate) fn sync_filesystem(_: impl AsFd) -> io::Result<()> {
            rustix::fs::sync();
            Ok(())
        }
    }
}

/// Whether [`make_node`] works.
pub(crate) const HAS_NODES: bool = cfg!(target_os = "linux");

/// The first name of each file that has several, in the one folder within which they may be linked.
#[derive(Default)]
pub(crate) struct HardLinks {
    folder: PathBuf,
    first_names: HashMap<(u64, u64, Option<SystemTime>), PathBuf>,
    bytes: usize,
}

impl HardLinks {
    /// `None` if `path` is the first. It fails when the table is full: with a copy for each name,
    /// links that cost a tenant nothing could fill any disk.
    pub(crate) fn first_name(
        &mut self,
        folder: PathBuf,
        path: &Path,
        file: &File,
    ) -> io::Result<Option<PathBuf>> {
        if folder != self.folder {
            *self = Self { folder, ..Self::default() };
        }
        // The time tells an inode that has been given out again. A tenant can't change its birth.
        let found = Metadata::from_file(file)?;
        let time = portable::birth(file).or(found.modified().ok().map(|it| it.into_std()));
        let key = (found.dev(), found.ino(), time);
        if let Some(first) = self.first_names.get(&key) {
            return Ok(Some(first.clone()));
        } else if self.bytes >= MOST_REMEMBERED {
            return Err(io::Error::other("its folder has too many files with several names"));
        }
        self.bytes += path.as_os_str().len() + 128;
        Ok(self.first_names.insert(key, path.to_owned()))
    }
}

/// The parts that are no holes. Without this, files that cost a tenant nothing could fill any disk.
pub(crate) fn extents(file: &File, metadata: &Metadata) -> Vec<(u64, u64)> {
    let (length, mut found, mut offset) = (metadata.len(), Vec::new(), 0);
    let has_holes = metadata.blocks().saturating_mul(512) < length;
    while offset < length {
        let is_sought = has_holes && found.len() + 1 < MOST_EXTENTS;
        let (start, end) = match is_sought.then(|| seek(file, SeekFrom::Data(offset))) {
            Some(Ok(start)) => (start, seek(file, SeekFrom::Hole(start)).unwrap_or(length)),
            Some(Err(Errno::NXIO)) => break,
            _ => (offset, length),
        };
        // The file may be changing, and the next turn must start further on.
        offset = end.max(start + 1).min(length);
        found.extend((start < offset).then(|| (start, offset - start)));
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_a_touch_nor_a_full_table_gets_a_file_a_copy_for_each_name() {
        let [file, other] = [(); 2].map(|()| tempfile::tempfile().unwrap());
        let first_name = |links: &mut HardLinks, folder: &str, path: &str, file| {
            links.first_name(folder.into(), path.as_ref(), file)
        };
        let links = &mut HardLinks::default();
        assert_eq!(first_name(links, "a", "one", &file).unwrap(), None);
        if portable::birth(&file).is_some() {
            file.set_modified(std::time::UNIX_EPOCH).unwrap();
        }
        links.bytes = MOST_REMEMBERED;
        assert_eq!(first_name(links, "a", "two", &file).unwrap(), Some("one".into()));
        assert!(first_name(links, "a", "three", &other).is_err());
        assert_eq!(first_name(links, "b", "three", &other).unwrap(), None);
    }
}

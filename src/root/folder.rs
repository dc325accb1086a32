//! An open directory, from which one name at a time is opened.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use cap_fs_ext::{DirExt, FollowSymlinks, OpenOptionsFollowExt};
use cap_std::fs::{Dir, File, Metadata, MetadataExt, OpenOptions, OpenOptionsExt};
use rustix::fs::{FileType, OFlags, StatVfs};

use super::ReadOnly;

/// An open directory and its true path. No method follows a symlink, and none that is visible
/// outside this module changes anything.
#[derive(Clone, Debug)]
pub(crate) struct Folder(Arc<Opened>);

#[derive(Debug)]
struct Opened {
    dir: Dir,
    path: PathBuf,
    opener: Option<Arc<dyn Opener>>,
}

/// Another process, which opens what lies in a folder that this one may only look at.
pub(crate) trait Opener: std::fmt::Debug + Send + Sync {
    /// Opens a true path for reading, and follows no link.
    fn open(&self, path: &Path) -> io::Result<OwnedFd>;
}

/// What a name in a folder stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    File,
    Folder,
    Symlink,
    /// A FIFO, socket or device.
    Special,
}

impl Kind {
    pub(crate) fn of(metadata: &Metadata) -> Self {
        match metadata.file_type() {
            kind if kind.is_file() => Self::File,
            kind if kind.is_dir() => Self::Folder,
            kind if kind.is_symlink() => Self::Symlink,
            _ => Self::Special,
        }
    }

    /// Whether patterns for folders (`secrets/`) apply. A link can stand in for a folder.
    pub(crate) fn matches_as_folder(self) -> bool {
        matches!(self, Self::Folder | Self::Symlink)
    }
}

impl Folder {
    pub(crate) fn new(dir: Dir, true_path: PathBuf) -> Self {
        Self(Arc::new(Opened { dir, path: true_path, opener: None }))
    }

    /// A folder that `opener` has opened, and in which it opens all else.
    pub(super) fn opened_by(opener: &Arc<dyn Opener>, dir: OwnedFd, true_path: PathBuf) -> Self {
        Self(Arc::new(Opened {
            dir: dir.into(),
            path: true_path,
            opener: Some(Arc::clone(opener)),
        }))
    }

    fn opener(&self) -> Option<&Arc<dyn Opener>> {
        self.0.opener.as_ref()
    }

    pub(super) fn handle(&self) -> &Dir {
        &self.0.dir
    }

    /// The absolute path, free of symlinks, at which the folder was opened.
    pub(crate) fn path(&self) -> &Path {
        &self.0.path
    }

    pub(crate) fn own_metadata(&self) -> io::Result<Metadata> {
        self.handle().dir_metadata()
    }

    pub(crate) fn birth(&self) -> Option<SystemTime> {
        crate::portable::birth(self.handle())
    }

    pub(crate) fn filesystem(&self) -> io::Result<StatVfs> {
        Ok(rustix::fs::fstatvfs(self.handle())?)
    }

    /// Waits until the folder's entries are on the disk.
    pub(crate) fn sync(&self) -> io::Result<()> {
        self.reopen()?.sync_all()
    }

    /// The folder itself as a file, for `flock`.
    pub(crate) fn open_itself(&self) -> io::Result<ReadOnly> {
        Ok(ReadOnly::new(self.reopen()?.into_std()))
    }

    pub(crate) fn metadata(&self, name: &OsStr) -> io::Result<Metadata> {
        self.handle().symlink_metadata(name)
    }

    pub(crate) fn read_link(&self, name: &OsStr) -> io::Result<PathBuf> {
        self.handle().read_link_contents(name)
    }

    pub(crate) fn open_folder(&self, name: &OsStr) -> io::Result<Self> {
        let path = self.path().join(name);
        Ok(match self.opener() {
            Some(opener) => Self::opened_by(opener, opener.open(&path)?, path),
            None => Self::new(self.handle().open_dir_nofollow(name)?, path),
        })
    }

    /// Opens the folder that has this true path, if it is this one or lies below it.
    pub(crate) fn descend_to(&self, path: &Path) -> Option<Self> {
        let mut names = path.strip_prefix(self.path()).ok()?.iter();
        names.try_fold(self.clone(), |folder, name| folder.open_folder(name).ok())
    }

    /// Opens a regular file for reading.
    pub(crate) fn open_file(&self, name: &OsStr) -> io::Result<(ReadOnly, Metadata)> {
        let (file, metadata) = match self.opener() {
            Some(opener) => regular(opener.open(&self.path().join(name))?.into())?,
            None => self.open_file_with(name, OpenOptions::new().read(true))?,
        };
        Ok((ReadOnly::new(file.into_std()), metadata))
    }

    /// Opens a regular file. The type is checked on the descriptor: another process can swap the
    /// name for a FIFO or a device after a `stat`.
    pub(super) fn open_file_with(
        &self,
        name: &OsStr,
        options: &mut OpenOptions,
    ) -> io::Result<(File, Metadata)> {
        // Opening a FIFO would otherwise wait for its other end.
        let flags = OFlags::NONBLOCK | OFlags::NOCTTY;
        options.follow(FollowSymlinks::No).custom_flags(flags.bits().cast_signed());
        regular(self.handle().open_with(name, options)?)
    }

    /// A descriptor that can be read or synced. On Linux a `Dir`'s own is `O_PATH`, and can't.
    pub(super) fn reopen(&self) -> io::Result<File> {
        match self.opener() {
            Some(opener) => opener.open(self.path()).map(File::from),
            None => self.handle().open("."),
        }
    }

    /// In a session, a credential keeps its name under a mount with mode 0.
    fn is_masked(&self, name: &OsStr) -> bool {
        self.opener().is_some() && self.metadata(name).is_ok_and(|it| it.mode() & 0o777 == 0)
    }

    /// Whether a name here also opens under another case. An empty folder can't tell.
    pub(super) fn ignores_case(&self) -> bool {
        let names = || self.entries().into_iter().flatten().flatten().map(|(name, _)| name);
        let respelled = |name: OsString| {
            [name.to_ascii_uppercase(), name.to_ascii_lowercase()]
                .into_iter()
                .find(|it| *it != name)
        };
        let other = names().find_map(respelled);
        other.is_some_and(|other| self.metadata(&other).is_ok() && names().all(|it| it != other))
    }

    /// Some filesystems list no types. `None` if the name has gone since the listing.
    pub(super) fn kind_of(&self, name: &OsStr, listed: FileType) -> io::Result<Option<Kind>> {
        Ok(Some(match listed {
            FileType::RegularFile => Kind::File,
            FileType::Directory => Kind::Folder,
            FileType::Symlink => Kind::Symlink,
            FileType::Unknown => match self.metadata(name) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
                metadata => Kind::of(&metadata?),
            },
            _ => Kind::Special,
        }))
    }

    /// Every name in the folder, hidden ones too, in no order.
    pub(crate) fn entries(&self) -> io::Result<Entries> {
        Ok(Entries { stream: rustix::fs::Dir::new(self.reopen()?)?, folder: self.clone() })
    }
}

fn regular(file: File) -> io::Result<(File, Metadata)> {
    let metadata = file.metadata()?;
    require_file(&metadata).map(|()| (file, metadata))
}

pub(super) fn require_file(metadata: &Metadata) -> io::Result<()> {
    match Kind::of(metadata) {
        Kind::File => Ok(()),
        Kind::Folder => Err(rustix::io::Errno::ISDIR.into()),
        Kind::Symlink | Kind::Special => {
            Err(io::Error::other("Not a regular file, but a FIFO, socket, device or link"))
        }
    }
}

/// The names in a folder, read as they are asked for.
pub(crate) struct Entries {
    stream: rustix::fs::Dir,
    folder: Folder,
}

impl Iterator for Entries {
    type Item = io::Result<(OsString, Kind)>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let entry = match self.stream.next()? {
                Ok(entry) => entry,
                Err(error) => return Some(Err(error.into())),
            };
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            if name == "." || name == ".." || self.folder.is_masked(name) {
                continue;
            }
            if let Some(kind) = self.folder.kind_of(name, entry.file_type()).transpose() {
                return Some(kind.map(|kind| (name.to_owned(), kind)));
            }
        }
    }
}

//! Moves about in a tree that a tenant has built, and may be changing, with the operator's rights.
//!
//! No link is followed, and two descriptors do for any depth.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use cap_std::fs::{Dir, Metadata, MetadataExt};
use rustix::fs::{Mode, OFlags, openat};
use rustix::io::Errno;

/// In bytes. A path is handled once for each entry below it, so depth costs its square.
pub(crate) const LONGEST_PATH: usize = 32 << 10;
const MOST_NAMES: usize = 4 << 20;

/// A place in a tree.
pub(crate) struct Cursor {
    top: Dir,
    /// `None` if the folder has been moved or removed meanwhile.
    here: Option<Dir>,
    path: PathBuf,
    /// The name of each folder on the way here, with the device and inode of its parent.
    trail: Vec<(OsString, (u64, u64))>,
}

impl Cursor {
    /// `path` is what the top is to be called.
    pub(crate) fn new(top: &Dir, path: &Path) -> io::Result<Self> {
        let (top, here) = (top.try_clone()?, Some(top.try_clone()?));
        Ok(Self { top, here, path: path.to_owned(), trail: Vec::new() })
    }

    pub(crate) fn here(&self) -> io::Result<&Dir> {
        self.here.as_ref().ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn enter(&mut self, name: &OsStr) -> io::Result<()> {
        let (parent, child) = (id_of(self.here()?)?, open_folder(self.here()?, name)?);
        self.here = Some(child);
        self.trail.push((name.to_owned(), parent));
        self.path.push(name);
        Ok(())
    }

    /// Goes up, and gives the folder that it has left.
    pub(crate) fn leave(&mut self) -> Option<Dir> {
        let ((_, parent), left) = (self.trail.pop()?, self.here.take());
        self.path.pop();
        // If the folder has been moved, `..` is another than we came from, and could lead out.
        let above = left.as_ref().and_then(|left| open_folder(left, "..".as_ref()).ok());
        self.here = above.filter(|it| id_of(it).is_ok_and(|it| it == parent)).or_else(|| {
            open_below(&self.top, self.trail.iter().map(|(name, _)| name.as_os_str())).ok()
        });
        left
    }

    /// The last comes first.
    fn names(&self) -> io::Result<Vec<OsString>> {
        let entries = self.here()?.entries()?.take(MOST_NAMES + 1);
        let mut names = entries.map(|it| Ok(it?.file_name())).collect::<io::Result<Vec<_>>>()?;
        if names.len() > MOST_NAMES {
            return Err(io::Error::other(format!("it has over {MOST_NAMES} entries")));
        }
        names.sort_unstable_by(|one, other| other.cmp(one));
        // A name that is removed and made again during the listing can be in it twice, and an
        // archive that has it twice can't be restored.
        names.dedup();
        Ok(names)
    }
}

pub(crate) struct Entry<'a> {
    pub(crate) parent: &'a Dir,
    pub(crate) name: &'a OsStr,
    pub(crate) metadata: Metadata,
}

/// Shows `visit` all that is below `top`, each folder before its entries, and what can't be read.
/// It says whether to enter a folder, and its error ends the walk. What vanishes is passed over.
pub(crate) fn walk(
    top: &Dir,
    path: &Path,
    mut visit: impl FnMut(&Path, io::Result<Entry>) -> io::Result<bool>,
) -> io::Result<()> {
    let mut cursor = Cursor::new(top, path)?;
    let mut pending = vec![cursor.names()?];
    while let Some(names) = pending.last_mut() {
        let Some(name) = names.pop() else {
            pending.pop();
            cursor.leave();
            continue;
        };
        let path = cursor.path.join(&name);
        let entry = cursor.here().and_then(|parent| {
            if path.as_os_str().len() > LONGEST_PATH {
                return Err(Errno::NAMETOOLONG.into());
            }
            Ok(Entry { parent, name: &name, metadata: parent.symlink_metadata(&name)? })
        });
        let is_folder = entry.as_ref().is_ok_and(|it| it.metadata.is_dir());
        if entry.as_ref().is_err_and(has_vanished) || !visit(&path, entry)? || !is_folder {
            continue;
        }
        let listed = cursor.enter(&name).and_then(|()| {
            cursor.names().inspect_err(|_| {
                cursor.leave();
            })
        });
        match listed {
            Ok(names) => pending.push(names),
            Err(error) if has_vanished(&error) => {}
            Err(error) => _ = visit(&path, Err(error))?,
        }
    }
    Ok(())
}

/// Whether a name has gone, or has become another kind of thing, since it was listed.
pub(crate) fn has_vanished(error: &io::Error) -> bool {
    // FreeBSD refuses a link with EMLINK. A socket gives ENXIO, and reading a file as a link EINVAL.
    let changed = [Errno::NOTDIR, Errno::LOOP, Errno::MLINK, Errno::NXIO, Errno::INVAL];
    error.kind() == io::ErrorKind::NotFound
        || Errno::from_io_error(error).is_some_and(|it| changed.contains(&it))
}

pub(crate) fn open_folder(parent: &Dir, name: &OsStr) -> io::Result<Dir> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(openat(parent, name, flags, Mode::empty())?.into())
}

pub(crate) fn open_below<'a>(
    top: &Dir,
    names: impl IntoIterator<Item = &'a OsStr>,
) -> io::Result<Dir> {
    names.into_iter().try_fold(top.try_clone()?, |parent, name| open_folder(&parent, name))
}

/// Anything but a regular file counts as vanished, and a FIFO keeps nobody waiting.
pub(crate) fn open_regular(parent: &Dir, name: &OsStr) -> io::Result<File> {
    let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(openat(parent, name, OFlags::RDONLY | flags, Mode::empty())?);
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::ErrorKind::NotFound.into()) }
}

fn id_of(folder: &Dir) -> io::Result<(u64, u64)> {
    folder.dir_metadata().map(|it| (it.dev(), it.ino()))
}

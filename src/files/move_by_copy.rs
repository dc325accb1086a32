//! Moving to another filesystem, where `rename` fails with `EXDEV`.
//!
//! All is copied under a temporary name and synced, and takes the destination's name in one rename.
//! Only then is the source removed, and of it only what is still as it was copied. So after a kill,
//! a full disk or a loss of power, one of the two names has everything.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::fs::fchown;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use cap_fs_ext::DirExt;
use cap_std::fs::{Dir, File, Metadata, MetadataExt, OpenOptions, OpenOptionsExt};
use rustix::fs::{Access, AtFlags, Gid, Mode, RawMode, Uid};
use rustix::io::Errno;

use super::delete::each_beneath;
use super::lock::unlocked_interim_name;
use super::staged::{PERMISSION_BITS, copy_with_holes};
use super::{FileError, FolderLock, OldFile, Progress};
use crate::root::{Folder, Kind, Root, Writable};
use crate::sandbox::attributes;
use crate::sandbox::rename::rename_new;

/// They bound the memory for the list of what was copied, and the descriptors.
const MAX_ENTRIES: usize = 500_000;
const MAX_DEPTH: usize = 128;
/// A second write within one tick of the kernel's clock leaves a file's mtime as it was.
const TICK: Duration = Duration::from_millis(20);
const ACTION: &str = "moved to another filesystem";

/// What a name of the source stood for when it was copied.
struct Copied {
    name: OsString,
    kind: Kind,
    version: (u64, u64, i64, i64),
    children: Vec<Copied>,
}

struct Move<'a> {
    root: &'a Root,
    from: &'a Writable,
    progress: &'a Progress<'a>,
    entries: usize,
}

pub(super) fn move_by_copy(
    root: &Root,
    from: &Writable,
    to: &Writable,
    progress: &Progress,
) -> Result<(), FileError> {
    progress.require_waiting()?;
    let interim = unlocked_interim_name().map_err(|it| to.error(it))?;
    let (dir, interim) = (to.parent_dir(), OsStr::new(&interim));
    let mut moving = Move { root, from, progress, entries: 0 };
    let placed = moving.copy(from, (dir, interim), to.path(), 0).and_then(|copied| {
        if copied.kind == Kind::Folder {
            // The shell may have added to the copy, which has no rules under its temporary name.
            let copy = to.parent().open_folder(interim).map_err(|it| to.error(it))?;
            each_beneath(root, from, &copy, ACTION, progress, |entry| {
                root.rule_for(&to.path().join(entry.relative()), entry.kind)
            })?;
        }
        match rename_new(dir, interim, dir, to.name()) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                Err(FileError::Exists(to.asked().to_owned()))
            }
            renamed => Ok(renamed.map(|()| copied).map_err(|it| to.error(it))?),
        }
    });
    let copied = placed.inspect_err(|_| {
        _ = dir.remove_file(interim).or_else(|_| dir.remove_dir_all(interim));
    })?;

    // A cancelled operation may be run again, so from here on this one can't be.
    let moving = Move { root, from, progress: &Progress::unwatched(), entries: 0 };
    let synced = to.parent().sync().map_err(|cause| (from.path().to_owned(), cause));
    synced.and_then(|()| moving.remove(from.parent(), &copied)).map_err(|(path, cause)| {
        let (to, stays) = (to.asked().to_owned(), root.shorten(&path).to_owned());
        let cause = match Errno::from_io_error(&cause) {
            Some(Errno::EXIST | Errno::NOTEMPTY) => "another program is changing it".to_owned(),
            _ => cause.to_string(),
        };
        FileError::SourceStays { to, stays, cause }
    })
}

impl Move<'_> {
    /// Copies `source` to a new `name` in `dir`. `target` is the path that it will have in the end.
    fn copy(
        &mut self,
        source: &Writable,
        (dir, name): (&Dir, &OsStr),
        target: &Path,
        depth: usize,
    ) -> Result<Copied, FileError> {
        let (from, progress) = (self.from, self.progress);
        let failed = |cause: io::Error| match progress.check() {
            Ok(()) => FileError::from(from.error(cause)),
            Err(cancelled) => cancelled.into(),
        };
        progress.advance(1)?;
        self.entries += 1;
        if self.entries > MAX_ENTRIES || depth > MAX_DEPTH {
            return Err(failed(io::Error::other(format!(
                "More than {MAX_ENTRIES} entries or {MAX_DEPTH} levels can't be {ACTION} at once"
            ))));
        }
        // What can't be removed afterwards would end up in both places.
        rustix::fs::accessat(source.parent_dir(), ".", Access::WRITE_OK, AtFlags::empty())
            .map_err(|it| failed(it.into()))?;

        let (mut metadata, mut children) = (source.existing()?.clone(), Vec::new());
        match Kind::of(&metadata) {
            Kind::File => metadata = self.copy_file(source, dir, name).map_err(failed)?,
            Kind::Symlink => {
                let link = source.parent().read_link(source.name()).map_err(failed)?;
                let (uid, gid) = (metadata.uid(), metadata.gid());
                let owner = (Uid::from_raw_unchecked(uid), Gid::from_raw_unchecked(gid));
                attributes::symlink_for(owner, link.as_os_str(), dir, name).map_err(failed)?;
            }
            Kind::Folder => {
                rustix::fs::mkdirat(dir, name, Mode::RWXU).map_err(|it| failed(it.into()))?;
                let copy = dir.open_dir_nofollow(name).map_err(failed)?;
                let folder = source.parent().open_folder(source.name()).map_err(failed)?;
                let entries = folder.entries().map_err(failed)?.take(MAX_ENTRIES);
                for (name, kind) in entries.collect::<io::Result<Vec<_>>>().map_err(failed)? {
                    let target = target.join(&name);
                    let inner = self.movable(&folder, &name, kind, &target)?;
                    children.push(self.copy(&inner, (&copy, &name), &target, depth + 1)?);
                }
                let original = source.open_as_folder().map_err(failed)?;
                copy.open(".").and_then(|it| finish(&original, &metadata, it)).map_err(failed)?;
            }
            Kind::Special => {
                let cause = format!("A FIFO, socket or device can't be {ACTION}");
                return Err(failed(io::Error::other(cause)));
            }
        }
        let (name, kind) = (source.name().to_owned(), Kind::of(&metadata));
        Ok(Copied { name, kind, version: version(&metadata), children })
    }

    /// Nothing with a rule is copied: the shell could read or change the copy before it is masked.
    fn movable(
        &self,
        folder: &Folder,
        name: &OsStr,
        kind: Kind,
        target: &Path,
    ) -> Result<Writable, FileError> {
        let (root, asked) = (self.root, self.from.asked());
        match root.rule_for(&folder.path().join(name), kind).or_else(|| root.rule_for(target, kind))
        {
            Some(rule) => {
                Err(FileError::RuleBeneath { path: asked.to_owned(), action: ACTION, rule })
            }
            None => Ok(root.writable_in(folder, name, kind, asked)?),
        }
    }

    fn copy_file(&self, source: &Writable, dir: &Dir, name: &OsStr) -> io::Result<Metadata> {
        let (original, metadata) = source.open_with(OpenOptions::new().read(true))?;
        let age = || modified(&metadata).elapsed().unwrap_or(TICK);
        self.progress.wait_until(TICK, || age() >= TICK)?;
        let copy =
            dir.open_with(name, OpenOptions::new().write(true).create_new(true).mode(0o600))?;
        copy_with_holes(&original, metadata.len(), &copy, self.progress)?;
        finish(&original, &metadata, copy).map(|()| metadata)
    }

    /// Removes all that it can. The error is for the first path that stays.
    fn remove(&self, parent: &Folder, copied: &Copied) -> Result<(), (PathBuf, io::Error)> {
        let Copied { name, kind, children, .. } = copied;
        let mut below = Ok(());
        if *kind == Kind::Folder
            && let Ok(folder) = parent.open_folder(name)
        {
            for child in children {
                below = below.and(self.remove(&folder, child));
            }
        }
        match self.remove_one(parent, copied) {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => {
                below.and(Err((parent.path().join(name), cause)))
            }
            _ => below,
        }
    }

    fn remove_one(&self, parent: &Folder, copied: &Copied) -> io::Result<()> {
        let place = self.root.writable_in(parent, &copied.name, copied.kind, self.from.asked());
        let place = place.map_err(io::Error::other)?;
        if copied.kind == Kind::Folder {
            return place.remove(Kind::Folder);
        }
        let lock = FolderLock::take(parent, self.progress)?;
        let old = OldFile::open(&place, &lock, self.progress)?;
        if version(old.metadata()) != copied.version || old.is_open_for_writing() {
            return Err(Errno::EXIST.into());
        }
        old.remove()
    }
}

/// Gives `copy` what `mv` keeps, as far as its filesystem can, and waits until it is on the disk.
fn finish(original: &File, metadata: &Metadata, copy: File) -> io::Result<()> {
    // A file's setuid and setgid bits vouched for the original alone.
    let mut mode = metadata.mode() & if metadata.is_dir() { 0o3777 } else { PERMISSION_BITS };
    if attributes::copy(original, &copy).is_err() {
        // With an access list, the group's bits are the most that any listed user may do.
        mode &= !0o070;
    }
    let copy = copy.into_std();
    _ = copy.set_modified(modified(metadata));
    _ = fchown(&copy, Some(metadata.uid()), Some(metadata.gid()))
        .or_else(|_| fchown(&copy, None, Some(metadata.gid())));
    _ = rustix::fs::fchmod(&copy, Mode::from_raw_mode(mode as RawMode));
    copy.sync_all()
}

fn modified(metadata: &Metadata) -> SystemTime {
    metadata.modified().map_or(UNIX_EPOCH, |it| it.into_std())
}

/// Without the ctime, which changes when another hard link to the file is removed.
fn version(metadata: &Metadata) -> (u64, u64, i64, i64) {
    (metadata.ino(), metadata.len(), metadata.mtime(), metadata.mtime_nsec())
}

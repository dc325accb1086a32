//! Changes the roots, one name in an open folder at a time. No step follows a link.

use std::ffi::OsStr;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;

use cap_std::fs::{OpenOptions, OpenOptionsExt};
use rustix::fs::{Gid, Mode, RawMode, Uid, fchown};
use rustix::io::Errno;

use super::Restored;
use crate::checkpoint::compare::{Change, Step};
use crate::checkpoint::saved::{hold_if_saved, reason_to_go_on};
use crate::checkpoint::store::Objects;
use crate::checkpoint::tree::{Access, File, Node};
use crate::checkpoint::{CheckpointError, Checkpoints, Watcher};
use crate::files::{FolderLock, Progress, prepare_to_replace};
use crate::root::Folder;
use crate::sandbox::attributes::symlink_for;
use crate::sandbox::rename::rename_new;

const OWNER_ALL: u32 = 0o700;
const SET_UID: u32 = 0o4000;
const SET_GID: u32 = 0o2000;

pub(super) struct Apply<'a> {
    checkpoints: &'a Checkpoints,
    objects: &'a Objects,
    watcher: &'a dyn Watcher,
    progress: Progress<'a>,
    /// The folders that were entered. `None` for one that couldn't be, and for those below it.
    open: Vec<Option<Folder>>,
    result: Restored,
}

impl<'a> Apply<'a> {
    pub(super) fn new(
        checkpoints: &'a Checkpoints,
        objects: &'a Objects,
        watcher: &'a dyn Watcher,
        result: Restored,
    ) -> Self {
        Self {
            checkpoints,
            objects,
            watcher,
            progress: Progress::unwatched(),
            open: Vec::new(),
            result,
        }
    }

    pub(super) fn finish(self) -> Restored {
        self.result
    }

    pub(super) fn step(&mut self, path: &Path, step: Step) -> Result<(), CheckpointError> {
        let shown = self.checkpoints.root.shorten(path);
        let reason = match step {
            Step::Skip(reason) => reason,
            step => match self.take(path, step) {
                Ok(()) => return Ok(()),
                Err(cause) => reason_to_go_on(&cause).ok_or_else(|| CheckpointError::Stopped {
                    path: shown.to_owned(),
                    cause,
                    undo: self.result.undo,
                })?,
            },
        };
        self.result.skipped.add(shown, reason);
        Ok(())
    }

    fn take(&mut self, path: &Path, step: Step) -> io::Result<()> {
        let left = if matches!(step, Step::Leave(_)) { self.open.pop().flatten() } else { None };
        let parent = match self.open.last() {
            Some(folder) => folder.clone(),
            None => self.checkpoints.tops().find(|top| Some(top.path()) == path.parent()).cloned(),
        };
        let name = path.file_name().unwrap_or_default();
        match (step, parent, left) {
            (Step::Enter(change), parent, _) => {
                let entered = parent.map(|parent| self.enter(&parent, name, change)).transpose();
                self.open.push(entered.as_ref().ok().cloned().flatten());
                entered.map(drop)
            }
            (Step::Leave(change), Some(parent), Some(folder)) => {
                self.leave(&parent, name, &folder, change)
            }
            (Step::Leaf(change), Some(parent), _) => self.leaf(&parent, name, change),
            (Step::Damaged, ..) => Err(io::Error::other("the checkpoint store is damaged")),
            _ => Ok(()),
        }
    }

    fn enter(&self, parent: &Folder, name: &OsStr, change: Change<Access>) -> io::Result<Folder> {
        if change.now.is_none() {
            rustix::fs::mkdirat(parent.dir(), name, Mode::RWXU)?;
            self.sync(parent)?;
        }
        let folder = parent.open_folder(name)?;
        if let Some(now) = change.now.filter(|now| now.mode & OWNER_ALL != OWNER_ALL) {
            // If it isn't ours to open up, the steps below say so.
            _ = set_mode(folder.reopen()?, now.mode | OWNER_ALL);
        }
        Ok(folder)
    }

    fn leave(
        &mut self,
        parent: &Folder,
        name: &OsStr,
        folder: &Folder,
        change: Change<Access>,
    ) -> io::Result<()> {
        let mut outcome = Ok(());
        if change.then.is_none() {
            outcome = parent.dir().remove_dir(name);
            if outcome.is_ok() {
                self.result.removed += 1;
                return self.sync(parent);
            }
        }
        let Some(wanted) = change.then.or(change.now) else {
            return outcome;
        };
        let is_changed = change.now.is_none_or(|now| !self.checkpoints.is_same_access(now, wanted));
        if is_changed || wanted.mode & OWNER_ALL != OWNER_ALL {
            let folder = folder.reopen()?;
            self.give(wanted, |uid, gid| fchown(&folder, uid, gid))?;
            set_mode(&folder, wanted.mode)?;
        }
        self.result.written += u64::from(is_changed);
        outcome
    }

    fn leaf(&mut self, parent: &Folder, name: &OsStr, change: Change<&Node>) -> io::Result<()> {
        self.watcher.advance(1);
        let lock = FolderLock::take(parent, &self.progress)?;
        match (change.then, change.now) {
            (Some(wanted), saved) => {
                self.put_back(&lock, name, wanted, saved)?;
                self.result.written += 1;
            }
            (None, Some(saved)) => {
                hold_if_saved(&lock, name, saved, &self.progress)?.remove()?;
                self.result.removed += 1;
            }
            (None, None) => {}
        }
        self.sync(parent)
    }

    /// Replaces the name alone: another hard link to the old file keeps its contents.
    fn put_back(
        &self,
        lock: &FolderLock,
        name: &OsStr,
        wanted: &Node,
        saved: Option<&Node>,
    ) -> io::Result<()> {
        let (dir, interim) = (lock.folder().dir(), &lock.interim_name()?);
        let discard = |_: &io::Error| _ = dir.remove_file(interim);
        self.stage(lock.folder(), interim, wanted, saved.is_some()).inspect_err(discard)?;
        match saved.map(|saved| hold_if_saved(lock, name, saved, &self.progress)) {
            Some(Ok(held)) => held.replace_with(interim),
            Some(Err(error)) if error.kind() != io::ErrorKind::NotFound => {
                Err(error).inspect_err(discard)
            }
            _ => rename_new(dir, interim.as_ref(), dir, name).inspect_err(discard),
        }
    }

    fn stage(&self, parent: &Folder, name: &str, node: &Node, replaces: bool) -> io::Result<()> {
        match node {
            Node::File(file) => self.stage_file(parent, name, file, replaces),
            Node::Link(access, target) => {
                let owner =
                    (Uid::from_raw_unchecked(access.uid), Gid::from_raw_unchecked(access.gid));
                symlink_for(owner, target, parent.dir(), name)
            }
            Node::Folder(..) | Node::LeftOut(_) => Err(io::ErrorKind::InvalidInput.into()),
        }
    }

    fn stage_file(
        &self,
        parent: &Folder,
        name: &str,
        stored: &File,
        replaces: bool,
    ) -> io::Result<()> {
        let mut options = OpenOptions::new();
        options.write(true).create_new(true).mode(0o600);
        let file = parent.open_file_with(name.as_ref(), &mut options)?.0.into_std();
        if replaces {
            prepare_to_replace(&file);
        }
        self.objects.extract(stored.content, &file, stored.sparse)?;
        self.give(stored.access, |uid, gid| fchown(&file, uid, gid))?;

        // A set-id bit comes back only with the id that it had, and never for root.
        let Access { mut mode, uid, gid } = stored.access;
        let made = rustix::fs::fstat(&file)?;
        for (bit, wanted, got) in [(SET_UID, uid, made.st_uid), (SET_GID, gid, made.st_gid)] {
            if wanted != got || got == 0 {
                mode &= !bit;
            }
        }
        set_mode(&file, mode)?;
        if self.checkpoints.sync {
            file.sync_all()?;
        }
        Ok(())
    }

    /// An ordinary user can't give a file away, but may be in its group. Even root can be refused,
    /// by NFS or a user namespace, and the contents matter more than the owner.
    fn give(
        &self,
        to: Access,
        chown: impl FnOnce(Option<Uid>, Option<Gid>) -> Result<(), Errno>,
    ) -> io::Result<()> {
        let uid = self.checkpoints.sets_owners.then(|| Uid::from_raw_unchecked(to.uid));
        match chown(uid, Some(Gid::from_raw_unchecked(to.gid))) {
            Ok(()) | Err(Errno::PERM | Errno::INVAL | Errno::OPNOTSUPP) => Ok(()),
            Err(errno) => Err(errno.into()),
        }
    }

    fn sync(&self, folder: &Folder) -> io::Result<()> {
        if self.checkpoints.sync { folder.reopen()?.sync_all() } else { Ok(()) }
    }
}

fn set_mode(file: impl AsFd, mode: u32) -> io::Result<()> {
    Ok(rustix::fs::fchmod(file, Mode::from_raw_mode(mode as RawMode))?)
}

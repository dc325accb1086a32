//! Changes the roots, one name in an open folder at a time. No step follows a link.

use std::ffi::OsStr;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;

use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt};
use rustix::fs::{Gid, Mode, RawMode, Uid, fchown};
use rustix::io::Errno;

use super::moves::Move;
use super::touched::Touched;
use crate::audit::{Event, Log};
use crate::checkpoint::compare::{Change, DiffStep};
use crate::checkpoint::saved::{open_if_saved, reason_to_skip_path, writable};
use crate::checkpoint::store::Objects;
use crate::checkpoint::store::tree::{File, ModeAndOwner, Node};
use crate::checkpoint::{CheckpointError, Checkpoints, Number, Observer, Omissions};
use crate::files::{FolderLock, Progress, prepare_to_replace};
use crate::root::{Folder, Kind, Writable};
use crate::sandbox::attributes::symlink_for;
use crate::sandbox::rename::rename_new;

const OWNER_ALL: u32 = 0o700;
const SET_UID: u32 = 0o4000;
const SET_GID: u32 = 0o2000;

pub(crate) struct Restored {
    pub(crate) checkpoint: Number,
    pub(crate) undo: Number,
    pub(crate) touched: Touched,
    pub(crate) moved: Vec<Move>,
    pub(crate) skipped: Omissions,
}

impl Restored {
    pub(crate) fn record(&self, audit: &Log) {
        let subject = &format!("{} (undo: {})", self.checkpoint, self.undo);
        audit.record(Event::Change { action: "checkpoint_restored", subject, rule: None });
    }
}

pub(super) struct Apply<'a> {
    checkpoints: &'a Checkpoints,
    objects: &'a Objects,
    observer: &'a dyn Observer,
    progress: Progress<'a>,
    /// The folders that were entered. `None` for one that couldn't be, and for those below it.
    open: Vec<Option<Folder>>,
    result: Restored,
}

impl<'a> Apply<'a> {
    pub(super) fn new(
        checkpoints: &'a Checkpoints,
        objects: &'a Objects,
        observer: &'a dyn Observer,
        result: Restored,
    ) -> Self {
        Self {
            checkpoints,
            objects,
            observer,
            progress: Progress::unwatched(),
            open: Vec::new(),
            result,
        }
    }

    pub(super) fn finish(self) -> Restored {
        self.result
    }

    pub(super) fn step(&mut self, path: &Path, step: DiffStep) -> Result<(), CheckpointError> {
        let shown = self.checkpoints.root.shorten(path);
        let reason = match step {
            DiffStep::Skip(reason) => reason,
            step => match self.take(path, step) {
                Ok(()) => return Ok(()),
                Err(cause) => {
                    reason_to_skip_path(&cause).ok_or_else(|| CheckpointError::Stopped {
                        path: shown.to_owned(),
                        cause,
                        undo: self.result.undo,
                    })?
                }
            },
        };
        self.result.skipped.add(shown, reason);
        Ok(())
    }

    fn take(&mut self, path: &Path, step: DiffStep) -> io::Result<()> {
        let left =
            if matches!(step, DiffStep::Leave(_)) { self.open.pop().flatten() } else { None };
        let parent = match self.open.last() {
            Some(folder) => folder.clone(),
            None => self
                .checkpoints
                .root
                .outermost()
                .find(|top| Some(top.path()) == path.parent())
                .cloned(),
        };
        let name = path.file_name().unwrap_or_default();
        match (step, parent, left) {
            (DiffStep::Enter(change), parent, _) => {
                let entered = parent.map(|parent| self.enter(&parent, name, change)).transpose();
                self.open.push(entered.as_ref().ok().cloned().flatten());
                entered.map(drop)
            }
            (DiffStep::Leave(change), Some(parent), Some(_)) => self.leave(&parent, name, change),
            (DiffStep::Leaf(change), Some(parent), _) => self.leaf(&parent, name, change),
            (DiffStep::Damaged, ..) => Err(io::Error::other("the checkpoint store is damaged")),
            _ => Ok(()),
        }
    }

    fn enter(
        &self,
        parent: &Folder,
        name: &OsStr,
        change: Change<ModeAndOwner>,
    ) -> io::Result<Folder> {
        let place = || writable(&self.checkpoints.root, parent, name, Kind::Folder);
        if change.now.is_none() {
            rustix::fs::mkdirat(place()?.parent_dir(), name, Mode::RWXU)?;
            self.sync(parent)?;
        }
        let folder = parent.open_folder(name)?;
        if let Some(now) = change.now.filter(|now| now.mode & OWNER_ALL != OWNER_ALL) {
            // Nothing in a folder without `u+rwx` can be changed. If this fails, those steps do too.
            _ = set_mode(place()?.open_as_folder()?, now.mode | OWNER_ALL);
        }
        Ok(folder)
    }

    fn leave(
        &mut self,
        parent: &Folder,
        name: &OsStr,
        change: Change<ModeAndOwner>,
    ) -> io::Result<()> {
        let checkpoints = self.checkpoints;
        let place = || writable(&checkpoints.root, parent, name, Kind::Folder);
        let mut outcome = Ok(());
        if change.then.is_none() {
            outcome = place()?.remove(Kind::Folder);
            if outcome.is_ok() {
                self.note(parent, name, true, change);
                return self.sync(parent);
            }
        }
        let Some(wanted) = change.then.or(change.now) else {
            return outcome;
        };
        let is_changed = change.now.is_none_or(|now| !self.checkpoints.is_same_access(now, wanted));
        if is_changed || wanted.mode & OWNER_ALL != OWNER_ALL {
            let folder = place()?.open_as_folder()?;
            self.set_owner(wanted, |uid, gid| fchown(&folder, uid, gid))?;
            set_mode(&folder, wanted.mode)?;
        }
        if is_changed {
            self.note(parent, name, true, change);
        }
        outcome
    }

    fn leaf(&mut self, parent: &Folder, name: &OsStr, change: Change<&Node>) -> io::Result<()> {
        self.observer.advance(1);
        let kind = change.then.or(change.now).map_or(Kind::File, Node::kind);
        let place = writable(&self.checkpoints.root, parent, name, kind)?;
        let lock = FolderLock::take(parent, &self.progress)?;
        match (change.then, change.now) {
            (Some(wanted), saved) => self.put_back(&place, &lock, wanted, saved)?,
            (None, Some(saved)) => {
                open_if_saved(&place, &lock, saved, &self.progress)?.remove()?;
            }
            (None, None) => return Ok(()),
        }
        self.note(parent, name, false, change);
        self.sync(parent)
    }

    fn note<T>(&mut self, parent: &Folder, name: &OsStr, is_dir: bool, change: Change<T>) {
        let path = parent.path().join(name);
        self.result.touched.add(self.checkpoints.root.shorten(&path), is_dir, change);
    }

    /// Replaces the name alone: another hard link to the old file keeps its contents.
    fn put_back(
        &self,
        place: &Writable,
        lock: &FolderLock,
        wanted: &Node,
        saved: Option<&Node>,
    ) -> io::Result<()> {
        let (dir, interim) = (place.parent_dir(), &lock.interim_name()?);
        let discard = |_: &io::Error| _ = dir.remove_file(interim);
        self.stage(dir, interim, wanted, saved.is_some()).inspect_err(discard)?;
        match saved.map(|saved| open_if_saved(place, lock, saved, &self.progress)) {
            Some(Ok(old)) => old.replace_with(interim),
            Some(Err(error)) if error.kind() != io::ErrorKind::NotFound => {
                Err(error).inspect_err(discard)
            }
            _ => rename_new(dir, interim.as_ref(), dir, place.name()).inspect_err(discard),
        }
    }

    fn stage(&self, dir: &Dir, name: &str, node: &Node, replaces: bool) -> io::Result<()> {
        match node {
            Node::File(file) => self.stage_file(dir, name, file, replaces),
            Node::Link(access, target) => {
                let owner =
                    (Uid::from_raw_unchecked(access.uid), Gid::from_raw_unchecked(access.gid));
                symlink_for(owner, target, dir, name.as_ref())
            }
            Node::Folder(..) | Node::LeftOut(_) => Err(io::ErrorKind::InvalidInput.into()),
        }
    }

    fn stage_file(&self, dir: &Dir, name: &str, stored: &File, replaces: bool) -> io::Result<()> {
        let mut options = OpenOptions::new();
        options.write(true).create_new(true).mode(0o600);
        let file = dir.open_with(name, &options)?.into_std();
        if replaces {
            prepare_to_replace(&file);
        }
        self.objects.extract(stored.content, &file, stored.sparse)?;
        self.set_owner(stored.access, |uid, gid| fchown(&file, uid, gid))?;

        // A set-id bit comes back only with the id that it had, and never for root.
        let ModeAndOwner { mut mode, uid, gid } = stored.access;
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
    fn set_owner(
        &self,
        to: ModeAndOwner,
        chown: impl FnOnce(Option<Uid>, Option<Gid>) -> Result<(), Errno>,
    ) -> io::Result<()> {
        let uid = self.checkpoints.sets_owners.then(|| Uid::from_raw_unchecked(to.uid));
        match chown(uid, Some(Gid::from_raw_unchecked(to.gid))) {
            Ok(()) | Err(Errno::PERM | Errno::INVAL | Errno::OPNOTSUPP) => Ok(()),
            Err(errno) => Err(errno.into()),
        }
    }

    fn sync(&self, folder: &Folder) -> io::Result<()> {
        if self.checkpoints.sync { folder.sync() } else { Ok(()) }
    }
}

fn set_mode(file: impl AsFd, mode: u32) -> io::Result<()> {
    Ok(rustix::fs::fchmod(file, Mode::from_raw_mode(mode as RawMode))?)
}

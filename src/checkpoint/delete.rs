//! A deletion that can be undone. It follows the checkpoint rather than the folders, so whatever
//! another program adds or changes meanwhile stays.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};

use rustix::io::Errno;

use super::create::record;
use super::saved::{open_if_saved, reason_to_skip_path, writable};
use super::store::Objects;
use super::store::tree::{self, Node, Tree, TreeEntry};
use super::{CheckpointError, Checkpoints, Number, Observer, Omissions, Reason};
use crate::files::{FolderLock, Progress};
use crate::root::{Folder, Kind, Root, beneath};

pub(crate) struct Deleted {
    pub(crate) checkpoint: Number,
    pub(crate) removed: u64,
    pub(crate) kept: Omissions,
    /// What ended the deletion early, and where.
    pub(crate) failure: Option<(PathBuf, io::Error)>,
}

impl Checkpoints {
    /// Saves one true path and deletes it. On an error nothing was deleted.
    pub(crate) fn delete(
        &self,
        path: &Path,
        recursive: bool,
        observer: &dyn Observer,
    ) -> Result<Deleted, CheckpointError> {
        // The store stays locked, so that no other process prunes the checkpoint before its use.
        let (mut store, saved) = self.freeing_space_for(None, observer, |mut store| {
            let snapshot = self.snapshot(&store, Some(path), observer)?;
            if let Some((path, reason)) = snapshot.left_out.listed.first().cloned() {
                return Err(CheckpointError::Unsaveable { path, reason });
            }
            let label = Some("before a deletion".into());
            let saved = record(&mut store, &snapshot, label, true, Some(path.to_owned()));
            store.commit()?;
            Ok((store, saved))
        })?;

        let go_on = |_| !observer.is_cancelled();
        let mut removal = Deleter {
            root: &self.root,
            objects: &store.objects,
            scope: path,
            recursive,
            observer,
            progress: Progress::new(&go_on),
            result: Deleted {
                checkpoint: saved.number,
                removed: 0,
                kept: Omissions::default(),
                failure: None,
            },
        };
        let mut trees = self.tree_paths().zip(saved.trees);
        let outcome = trees.try_for_each(|(path, tree)| {
            match self.root.dirs().iter().find(|dir| dir.path() == path) {
                Some(dir) => removal.empty(dir, tree).map(drop),
                None => Ok(()),
            }
        });
        let deleted = Deleted { failure: outcome.err(), ..removal.result };
        if let Some(record) = store.catalog.checkpoints.last_mut() {
            record.only_missing = deleted.kept.count > 0 || deleted.failure.is_some();
        }
        if let Err(error) = store.commit_and_prune(&self.limits, None) {
            tracing::warn!("can't record how the deletion of {} ended: {error}", saved.number);
        }
        Ok(deleted)
    }
}

struct Deleter<'a> {
    root: &'a Root,
    objects: &'a Objects,
    scope: &'a Path,
    recursive: bool,
    observer: &'a dyn Observer,
    progress: Progress<'a>,
    result: Deleted,
}

impl Deleter<'_> {
    /// Removes what `saved` holds of the scope. Gives the names that stay and are accounted for.
    fn empty(
        &mut self,
        folder: &Folder,
        saved: Tree,
    ) -> Result<HashSet<OsString>, (PathBuf, io::Error)> {
        let root = self.root;
        let failed = |path: &Path, cause| (root.shorten(path).to_owned(), cause);
        let entries = tree::load(self.objects, saved.object)
            .and_then(|it| it.ok_or_else(|| io::Error::other("the checkpoint store is damaged")))
            .map_err(|cause| failed(folder.path(), cause))?;
        let mut staying = HashSet::new();
        for TreeEntry { name, node } in entries {
            let path = folder.path().join(&name);
            self.observer.advance(1);
            let is_gone = match self.entry(folder, &name, &path, &node)? {
                Ok(is_gone) => is_gone,
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => true,
                Err(cause) => match reason_to_skip_path(&cause) {
                    None | Some(Reason::NotPermitted) => return Err(failed(&path, cause)),
                    Some(reason) => self.keep(&path, reason),
                },
            };
            staying.extend((!is_gone).then_some(name));
        }
        Ok(staying)
    }

    /// Whether the entry has gone. The outer error comes from below it, and ends the deletion.
    fn entry(
        &mut self,
        parent: &Folder,
        name: &OsStr,
        path: &Path,
        saved: &Node,
    ) -> Result<io::Result<bool>, (PathBuf, io::Error)> {
        let is_in_scope = beneath(path, self.scope).is_some();
        if self.observer.is_cancelled() {
            return Ok(Err(Errno::CANCELED.into()));
        } else if matches!(saved, Node::LeftOut(_)) {
            return Ok(Ok(false));
        } else if is_in_scope && let Some(rule) = self.root.rule(path, saved.matches_as_folder()) {
            // The shell may have put it here since the deletion was permitted.
            return Ok(Ok(self.keep(path, Reason::Rule(rule))));
        }
        let Node::Folder(_, tree) = saved else {
            return Ok(if is_in_scope { self.leaf(parent, name, saved) } else { Ok(false) });
        };
        let folder = match parent.open_folder(name) {
            Ok(folder) => folder,
            Err(error) => return Ok(Err(error)),
        };
        let staying = if self.recursive || !is_in_scope {
            self.empty(&folder, *tree)?
        } else {
            HashSet::new()
        };
        Ok(if is_in_scope { self.folder(parent, name, &folder, &staying) } else { Ok(false) })
    }

    fn leaf(&mut self, parent: &Folder, name: &OsStr, saved: &Node) -> io::Result<bool> {
        let place = writable(self.root, parent, name, saved.kind())?;
        let lock = FolderLock::take(parent, &self.progress)?;
        open_if_saved(&place, &lock, saved, &self.progress)?.remove()?;
        self.result.removed += 1;
        Ok(true)
    }

    /// Removes an emptied folder, or names what has come into it.
    fn folder(
        &mut self,
        parent: &Folder,
        name: &OsStr,
        folder: &Folder,
        staying: &HashSet<OsString>,
    ) -> io::Result<bool> {
        match writable(self.root, parent, name, Kind::Folder)?.remove(Kind::Folder) {
            Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => {}
            removed => return removed.map(|()| self.result.removed += 1).map(|()| true),
        }
        let before = self.result.kept.count;
        for entry in folder.entries()?.take(tree::MAX_ENTRIES) {
            let (name, kind) = entry?;
            let path = folder.path().join(&name);
            if !staying.contains(&name)
                && self.root.hiding(&path, kind.matches_as_folder()).is_none()
            {
                self.keep(&path, Reason::Newer);
            }
        }
        if self.result.kept.count == before && (staying.is_empty() || before == 0) {
            self.keep(folder.path(), Reason::NotEmpty);
        }
        Ok(false)
    }

    /// Always false, for "has not gone".
    fn keep(&mut self, path: &Path, reason: Reason) -> bool {
        self.result.kept.add(self.root.shorten(path), reason);
        false
    }
}

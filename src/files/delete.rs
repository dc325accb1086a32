//! Deleting, in two halves, so that a checkpoint can take the place of the second.

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::Path;

use super::{FileError, Progress};
use crate::policy::Rule;
use crate::root::{
    Entry, Flow, Folder, Kind, Lookup, MAX_DEPTH, PathError, Readable, Root, Writable,
};

/// How many names of a folder are in memory at once.
const BATCH: usize = 4096;

/// A deletion that nothing stood against when it was prepared.
pub(crate) struct Deletion {
    place: Writable,
    kind: Kind,
    recursive: bool,
}

impl Deletion {
    /// Makes every refusal, and changes nothing. A link is deleted itself, never followed.
    pub(crate) fn prepare(
        root: &Root,
        path: &Path,
        recursive: bool,
        progress: &Progress,
    ) -> Result<Self, FileError> {
        let (place, kind) = removable(root, path)?;
        if kind == Kind::Folder && recursive {
            each_beneath(root, &place, &place.open_folder()?, "deleted", progress, |entry| {
                entry.rule()
            })?;
        } else if kind == Kind::Folder {
            let mut entries = place.open_folder()?.entries().map_err(|it| place.error(it))?;
            if entries.next().is_some() {
                return Err(FileError::NotEmpty(path.to_owned()));
            }
        }
        Ok(Self { place, kind, recursive })
    }

    /// The true path of what will go.
    pub(crate) fn path(&self) -> &Path {
        self.place.path()
    }

    /// A folder whose deletion fails or is stopped half-way keeps what was not reached.
    pub(crate) fn run(&self, root: &Root, progress: &Progress) -> Result<(), FileError> {
        self.remove(root, &mut vec![self.place.name().to_owned()], self.kind, progress)
    }

    /// Removes what `names` leads to. No folder stays open while a deeper one is emptied, so depth
    /// costs no descriptors.
    fn remove(
        &self,
        root: &Root,
        names: &mut Vec<OsString>,
        kind: Kind,
        progress: &Progress,
    ) -> Result<(), FileError> {
        if kind == Kind::Folder && self.recursive && names.len() <= MAX_DEPTH + 1 {
            let mut more = true;
            while more {
                let subfolders;
                (subfolders, more) = self.remove_some_files(root, names, progress)?;
                for name in subfolders {
                    names.push(name);
                    self.remove(root, names, Kind::Folder, progress)?;
                    names.pop();
                }
            }
        }
        let Some((name, above)) = names.split_last() else { return Ok(()) };
        self.remove_one(root, &self.open(above)?, name, kind)
    }

    fn remove_one(
        &self,
        root: &Root,
        parent: &Folder,
        name: &OsStr,
        kind: Kind,
    ) -> Result<(), FileError> {
        let entry =
            root.writable_in(parent, name, kind, self.place.asked()).map_err(|refusal| {
                // The shell may have put something here since the deletion was prepared.
                let path = self.place.asked().to_owned();
                let rule = root.rule_for(&parent.path().join(name), kind);
                rule.map_or(refusal.into(), |rule| FileError::RuleBeneath {
                    path,
                    action: "deleted",
                    rule,
                })
            })?;
        Ok(entry.remove(kind).map_err(|error| self.place.error(error))?)
    }

    /// Goes through one batch of a folder. Gives the folders in it, and whether there may be more.
    fn remove_some_files(
        &self,
        root: &Root,
        names: &[OsString],
        progress: &Progress,
    ) -> Result<(Vec<OsString>, bool), FileError> {
        let failed = |error: io::Error| self.place.error(error);
        let folder = self.open(names)?;
        let entries = folder.entries().map_err(failed)?.take(BATCH);
        let batch = entries.collect::<io::Result<Vec<_>>>().map_err(failed)?;
        let (mut subfolders, more) = (Vec::new(), batch.len() == BATCH);
        for (name, kind) in batch {
            progress.advance(1)?;
            match kind {
                Kind::Folder => subfolders.push(name),
                _ => self.remove_one(root, &folder, &name, kind)?,
            }
        }
        Ok((subfolders, more))
    }

    fn open(&self, names: &[OsString]) -> Result<Folder, PathError> {
        let top = self.place.parent().clone();
        let opened = names.iter().try_fold(top, |folder, name| folder.open_folder(name));
        opened.map_err(|error| self.place.error(error))
    }
}

/// The entry at `path`, if it may leave its place.
pub(super) fn removable(root: &Root, path: &Path) -> Result<(Writable, Kind), FileError> {
    let place = root.resolve(path, Lookup::Entry)?;
    let kind = Kind::of(place.existing()?);
    let place = root.writable(place, kind)?;
    if root.dirs().iter().any(|dir| dir.path().starts_with(place.path())) {
        return Err(FileError::IsRoot(path.to_owned()));
    }
    Ok((place, kind))
}

/// Fails if `objection` has a rule against anything below `folder`, or if not all can be seen.
/// Errors name `place`.
pub(super) fn each_beneath(
    root: &Root,
    place: &Readable,
    folder: &Folder,
    action: &'static str,
    progress: &Progress,
    objection: impl Fn(&Entry) -> Option<Rule>,
) -> Result<(), FileError> {
    let mut verdict = Ok(());
    root.walk(folder).show_hidden().run_serial(|entry| {
        verdict = match entry.map(&objection) {
            Ok(None) => progress.advance(1).map_err(FileError::from),
            Ok(Some(rule)) => {
                Err(FileError::RuleBeneath { path: place.asked().to_owned(), action, rule })
            }
            Err(skipped) => Err(place.error(skipped.error).into()),
        };
        if verdict.is_ok() { Flow::Continue } else { Flow::Stop }
    });
    verdict
}

//! Opens a draft for review, and finds all that applying it would do.

use std::io;
use std::path::{Component, Path, PathBuf};

use cap_std::fs::File;
use rustix::io::{FdFlags, fcntl_setfd};

use super::commits::{self, Crossing, Inputs, RefUpdate};
use super::compare::{Comparison, compare};
use super::entry::split;
use super::error::ReviewError;
use super::journal::{self, Journal};
use super::layers::{Layers, Sides};
use super::recorder::Recorder;
use super::select::{OnConflict, Options};
use crate::checkpoint::Checkpoints;
use crate::draft::error::DraftError;
use crate::draft::store::Draft;
use crate::git::refs::Head;
use crate::git::repository::Repository;
use crate::root::{Folder, Root, listed, unescape};
use crate::state::StateFolder;

const SCRATCH: &str = "scratch";

/// No other review of this draft runs while it exists. The draft itself may.
pub(crate) struct Review<'a> {
    pub(super) draft: &'a Draft,
    pub(super) root: &'a Root,
    pub(super) checkpoints: &'a Checkpoints,
    pub(super) folder: StateFolder,
    pub(super) layers: Layers,
    pub(super) journal: Journal,
    _lock: File,
}

pub(super) struct Survey {
    pub(super) files: Comparison,
    pub(super) crossings: Vec<Crossing>,
    /// Why a repository's commits can't cross.
    pub(super) refusals: Vec<String>,
    pub(super) notes: Vec<String>,
}

impl<'a> Review<'a> {
    pub(crate) fn open(
        draft: &'a Draft,
        root: &'a Root,
        checkpoints: &'a Checkpoints,
    ) -> Result<Self, ReviewError> {
        let folder = draft.review_folder().map_err(DraftError::from)?;
        let layers = Layers::open(draft, root).map_err(DraftError::from)?;
        let open = || {
            let lock = journal::lock(&folder.dir)?;
            // Git inherits the lock, so that the next `apply` waits for one that outlives a killed one.
            fcntl_setfd(&lock, FdFlags::empty())?;
            let mut journal = Journal::open(&folder.dir, draft.created())?;
            journal.record_restores(checkpoints.store())?;
            io::Result::Ok((lock, journal))
        };
        let (lock, journal) = open().map_err(|cause| draft.unusable(cause))?;
        let mut recorder = Recorder::new(layers, journal);
        recorder.update();
        let Recorder { layers, journal, .. } = recorder;

        Ok(Self { draft, root, checkpoints, folder, layers, journal, _lock: lock })
    }

    pub(super) fn compare(&self, options: &Options) -> Result<Comparison, ReviewError> {
        compare(self.root, &self.layers, &self.journal.history, options.ignored)
            .map_err(|cause| self.unusable(cause))
    }

    /// Makes the paths of `options` absolute.
    pub(super) fn survey(&self, options: &mut Options) -> Result<Survey, ReviewError> {
        options.paths = options.paths.iter().map(|it| self.locate(it)).collect::<Result<_, _>>()?;
        let mut files = self.compare(options)?;
        let (mut crossings, mut refusals, mut notes) =
            (Vec::<Crossing>::new(), Vec::new(), Vec::new());
        let repositories = if options.paths.is_empty() { &files.repositories[..] } else { &[] };
        for (position, repository) in repositories.iter().enumerate() {
            let siblings =
                || repositories.iter().filter(|it| it.common.path() == repository.common.path());
            let work_trees = || siblings().filter(|it| it.has_work_tree());
            let users = work_trees().map(|it| (it, Head::read(&Sides::only(&it.own))));
            let drafts = work_trees().map(|it| {
                (it, self.layers.folder(it.own.path()).ok().and_then(|own| Head::read(&own)))
            });
            let heads: Vec<_> = users.chain(drafts).collect();
            let takes = |name: &str| {
                let on_it =
                    heads.iter().find(|(_, head)| head.as_ref().is_some_and(|it| it.is_on(name)));
                let taker = on_it.or(heads.first()).map(|it| it.0).or_else(|| siblings().next());
                taker.is_some_and(|it| it.work_tree == repository.work_tree)
            };
            let inputs = Inputs {
                draft: self.draft.name().as_str(),
                root: self.root,
                layers: &self.layers,
                repository,
                takes: &takes,
                agreed: self.journal.history.refs.get(repository.common.path()),
                skips_conflicts: options.on_conflict == OnConflict::Skip,
                takes_protected: options.protected,
            };
            match commits::plan(&inputs, || self.scratch(position), &mut files.changes, &mut notes)
            {
                Ok(crossing) => crossings.extend(crossing),
                Err(cause) => refusals.push(format!("{}{cause}", self.prefix(repository))),
            }
        }
        let updates = crossings.iter_mut().flat_map(|it| &mut it.updates);
        updates.for_each(|it| it.show_dropped(&files.changes));
        notes.dedup();
        if files.left_out > 0 {
            notes.push(format!(
                "{} file(s) that the draft's sparse checkout leaves out stay as they are",
                files.left_out
            ));
        }
        Ok(Survey { files, crossings, refusals, notes })
    }

    /// A path as the user would type it, with nothing that could drive a terminal.
    pub(super) fn shown(&self, path: &Path) -> String {
        listed(self.root.shorten(path)).into_owned()
    }

    /// Names a repository before a message, unless it is the first root's.
    pub(super) fn prefix(&self, repository: &Repository) -> String {
        match repository.work_tree == self.root.playground_root() {
            true => String::new(),
            false => format!("{}: ", self.shown(&repository.work_tree)),
        }
    }

    pub(super) fn unusable(&self, cause: io::Error) -> ReviewError {
        self.draft.unusable(cause).into()
    }

    /// A path is a name in the draft, as in a checkpoint: no link on it is followed.
    fn locate(&self, asked: &Path) -> Result<PathBuf, ReviewError> {
        let mut path = PathBuf::new();
        for part in self.root.playground_root().join(unescape(asked)).components() {
            match part {
                Component::ParentDir => _ = path.pop(),
                part => path.push(part),
            }
        }
        let (folder, name) = split(&path);
        let sides = self.layers.folder(folder).unwrap_or_default();
        let is_known =
            [sides.real, sides.upper].iter().flatten().any(|it| it.metadata(name).is_ok())
                || self.root.paths().any(|it| it == path)
                || self.journal.history.saved.contains_key(&path);
        match is_known && self.root.contains(&path) {
            true => Ok(path),
            false => Err(ReviewError::NoSuchPath(listed(asked).into_owned())),
        }
    }

    fn scratch(&self, position: usize) -> io::Result<Folder> {
        let name = format!("{SCRATCH}/{position}");
        _ = self.folder.dir.remove_dir_all(&name);
        self.folder.dir.create_dir_all(&name)?;
        Ok(Folder::new(self.folder.dir.open_dir(&name)?, self.folder.path.join(name)))
    }
}

impl Drop for Review<'_> {
    fn drop(&mut self) {
        _ = self.folder.dir.remove_dir_all(SCRATCH);
    }
}

impl Survey {
    pub(super) fn updates(&self) -> impl Iterator<Item = (&Crossing, &RefUpdate)> {
        self.crossings.iter().flat_map(|it| it.updates.iter().map(move |update| (it, update)))
    }

    /// Of what the flags let cross. In the order of their paths.
    pub(super) fn conflicts(&self, options: &Options) -> Vec<(&Path, &'static str)> {
        const STAGED: &str = "you have staged a change to it, and the draft has committed another";
        let files = self.files.changes.iter().filter(|it| options.permits(it));
        let mut all: Vec<_> =
            files.filter_map(|it| Some((it.path.as_path(), it.conflict?))).collect();
        let updates = self.updates().filter(|(_, update)| options.permits_ref(update));
        all.extend(updates.flat_map(|(_, it)| &it.conflicts).map(|path| (path.as_path(), STAGED)));
        all.sort_by_key(|it| it.0);
        all.dedup_by_key(|it| it.0);
        all
    }
}

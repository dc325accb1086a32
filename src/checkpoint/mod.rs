//! Checkpoints of the roots, and the way back to them.
//!
//! `scan` reads the roots into `tree`s in the `store`. `compare` walks the differences between two
//! such trees, which `diff` shows and `restore` applies.
#![forbid(unsafe_code)]

mod bytes;
mod compare;
mod delete;
mod diff;
mod error;
mod omission;
mod report;
mod restore;
mod saved;
mod scan;
mod selection;
mod store;
mod tree;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use cap_std::fs::Dir;

pub(crate) use self::error::CheckpointError;
use self::omission::{Omissions, Reason};
pub(crate) use self::report::Report;
use self::scan::{Scan, Snapshot};
use self::selection::Selection;
use self::store::{Catalog, Store, is_full};
pub(crate) use self::store::{Number, Record};
use self::tree::Access;
use crate::files::{Files, Quota};
use crate::policy::{self, Policy, RuleKind};
use crate::root::{Folder, Root, beneath};

const MAX_LABEL: usize = 200;

/// Whoever waits for long work.
pub(crate) trait Watcher: Sync {
    fn is_cancelled(&self) -> bool;
    fn advance(&self, files: u64);
}

/// The checkpoints of one set of roots. Every method blocks.
pub(crate) struct Checkpoints {
    root: Arc<Root>,
    /// For moving folders back, which adds nothing to the disk's use.
    files: Files,
    dir: Arc<Dir>,
    limits: policy::Checkpoints,
    sync: bool,
    /// Only root can bring an owner back, so only for root is another owner a difference.
    sets_owners: bool,
}

pub(crate) struct Created {
    pub(crate) record: Record,
    left_out: Omissions,
}

impl Checkpoints {
    /// `dir` is the folder of the state that belongs to these roots. Nothing is read yet.
    pub(crate) fn new(root: Arc<Root>, dir: Dir, policy: &Policy) -> Self {
        let unlimited = Arc::new(Quota::new(Arc::clone(&root), None, None));
        Self {
            files: Files::new(Arc::clone(&root), unlimited, policy),
            root,
            dir: Arc::new(dir),
            limits: policy.checkpoints.clone(),
            sync: policy.files.sync,
            sets_owners: rustix::process::geteuid().is_root(),
        }
    }

    pub(crate) fn create(
        &self,
        label: Option<String>,
        watcher: &dyn Watcher,
    ) -> Result<Created, CheckpointError> {
        let label = label.filter(|label| !label.is_empty()).map(check_label).transpose()?;
        self.making_room(None, watcher, |mut store| {
            let snapshot = self.snapshot(&store, None, watcher)?;
            let record = record(&mut store, &snapshot, label.clone(), false, None);
            store.commit_and_prune(&self.limits, None)?;
            Ok(Created { record, left_out: snapshot.left_out })
        })
    }

    /// A checkpoint of the present for `checkpoints.before_exec`: the newest, if nothing has changed.
    pub(crate) fn before_command(&self, watcher: &dyn Watcher) -> Result<Number, CheckpointError> {
        self.making_room(None, watcher, |mut store| {
            let snapshot = self.snapshot(&store, None, watcher)?;
            if let Some(newest) = store.catalog.baseline().filter(|it| it.trees == snapshot.trees) {
                return Ok(newest.number);
            }
            // The command itself may hold a secret, and labels are shown to every later client.
            let record = record(&mut store, &snapshot, Some("before a command".into()), true, None);
            store.commit_and_prune(&self.limits, None)?;
            Ok(record.number)
        })
    }

    /// Removes all that `names` name, or none of them. `None` stands for every checkpoint.
    pub(crate) fn remove(
        &self,
        names: Option<&[String]>,
        watcher: &dyn Watcher,
    ) -> Result<Vec<Number>, CheckpointError> {
        let store = Store::lock(&self.dir, watcher)?;
        let mut numbers: Vec<_> = store.catalog.checkpoints.iter().map(|it| it.number).collect();
        if let Some(names) = names {
            let named = names.iter().map(|name| Ok(self.find(&store.catalog, name)?.number));
            let named = named.collect::<Result<Vec<_>, CheckpointError>>()?;
            numbers.retain(|number| named.contains(number));
        }
        store.remove(&numbers)?;
        Ok(numbers)
    }

    /// Runs `work` on the store, and again for as long as a full disk stops it and room can be made:
    /// first from what no checkpoint uses, then from the oldest automatic ones other than `pinned`.
    fn making_room<T>(
        &self,
        pinned: Option<&str>,
        watcher: &dyn Watcher,
        work: impl Fn(Store) -> Result<T, CheckpointError>,
    ) -> Result<T, CheckpointError> {
        let mut count = 0_usize;
        loop {
            let full = match work(Store::lock(&self.dir, watcher)?) {
                Err(CheckpointError::Store(error)) if is_full(&error) => error,
                outcome => return outcome,
            };
            let store = Store::lock(&self.dir, watcher)?;
            let pinned = pinned.and_then(|name| store.catalog.find(name)).map(|it| it.number);
            let oldest = store.oldest_automatic(count, pinned);
            if count > 0 && oldest.is_empty() {
                return Err(full.into());
            }
            for number in &oldest {
                tracing::warn!("the state directory's disk is full: removing checkpoint {number}");
            }
            store.remove(&oldest)?;
            count = count.saturating_mul(2).max(1);
        }
    }

    /// Oldest first. The catalog is replaced whole, so this needs no lock.
    pub(crate) fn list(&self) -> Result<Vec<Record>, CheckpointError> {
        let mut records = Catalog::load(&self.dir)?.checkpoints;
        // Another policy may have let a path be deleted that this one hides.
        records.retain(|record| !self.hides_scope(record));
        for scope in records.iter_mut().filter_map(|it| it.scope.as_mut()) {
            *scope = self.root.shorten(scope).to_owned();
        }
        Ok(records)
    }

    fn find<'c>(&self, catalog: &'c Catalog, name: &str) -> Result<&'c Record, CheckpointError> {
        let found = catalog.find(name).filter(|record| !self.hides_scope(record));
        found.ok_or_else(|| CheckpointError::Unknown(name.chars().take(MAX_LABEL).collect()))
    }

    fn hides_scope(&self, record: &Record) -> bool {
        let rule = record.scope.as_ref().and_then(|it| self.root.rule(it, true));
        rule.is_some_and(|rule| rule.kind == RuleKind::Hide)
    }

    fn snapshot(
        &self,
        store: &Store,
        scope: Option<&Path>,
        watcher: &dyn Watcher,
    ) -> Result<Snapshot, CheckpointError> {
        Scan {
            checkpoints: self,
            objects: &store.objects,
            // The last copy of a file isn't given up on the word of a stamp.
            baseline: store.catalog.baseline().filter(|_| scope.is_none()),
            selection: &Selection::of(scope),
            stores_files: true,
            watcher,
        }
        .run()
    }

    /// The roots that lie in no other root.
    fn tops(&self) -> impl Iterator<Item = &Folder> {
        let is_top = |dir: &&Folder| !dir.path().parent().is_some_and(|it| self.root.contains(it));
        self.root.dirs().iter().filter(is_top)
    }

    /// Whether `checkpoints.exclude` names this entry, in any root that holds it.
    fn excludes(&self, path: &Path, is_dir: bool) -> bool {
        let mut forms = self.root.dirs().iter().filter_map(|dir| beneath(path, dir.path()));
        forms.any(|relative| self.limits.exclude.matches_entry(relative, is_dir))
    }

    fn is_same_access(&self, a: Access, b: Access) -> bool {
        if self.sets_owners { a == b } else { a.mode == b.mode }
    }
}

fn check_label(label: String) -> Result<String, CheckpointError> {
    if label.chars().count() > MAX_LABEL || label.contains(char::is_control) {
        Err(CheckpointError::Label)
    } else if label.strip_prefix("cp-").is_some_and(|it| it.parse::<u64>().is_ok()) {
        // It would answer to the id of a checkpoint that has been pruned.
        Err(CheckpointError::LabelLikeId(label))
    } else {
        Ok(label)
    }
}

/// Adds a checkpoint to the catalog, where it counts from the next commit.
fn record(
    store: &mut Store,
    snapshot: &Snapshot,
    label: Option<String>,
    automatic: bool,
    scope: Option<PathBuf>,
) -> Record {
    let catalog = &mut store.catalog;
    // A scan of everything that had no baseline has checked every object that it refers to.
    catalog.suspect &= scope.is_some();
    let record = Record {
        number: catalog.next_number(),
        created: SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |it| it.as_secs()),
        label,
        automatic,
        scope,
        only_missing: false,
        files: snapshot.files,
        bytes: snapshot.bytes,
        trees: snapshot.trees.clone(),
    };
    catalog.checkpoints.push(record.clone());
    record
}

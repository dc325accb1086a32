//! One restore: its checkpoint, its paths, and the comparison that it follows.

use std::path::PathBuf;

use crate::checkpoint::compare::{Comparison, Damage, DiffStep};
use crate::checkpoint::scan::ScanResult;
use crate::checkpoint::selection::Selection;
use crate::checkpoint::store::tree::{Node, Tree};
use crate::checkpoint::store::{CheckpointRecord, Store};
use crate::checkpoint::{CheckpointError, Checkpoints, Observer};

pub(super) struct Restore<'a> {
    checkpoints: &'a Checkpoints,
    pub(super) target: CheckpointRecord,
    asked: &'a [PathBuf],
    named: Selection,
    pub(super) selection: Selection,
    before_attempt: Option<CheckpointRecord>,
    observer: &'a dyn Observer,
}

impl<'a> Restore<'a> {
    pub(super) fn new(
        checkpoints: &'a Checkpoints,
        store: &Store,
        name: &str,
        paths: &'a [PathBuf],
        named: Selection,
        observer: &'a dyn Observer,
    ) -> Result<Self, CheckpointError> {
        let target = checkpoints.find(&store.catalog, name)?.clone();
        let attempt = store.catalog.unfinished.filter(|it| it.checkpoint == target.number);
        Ok(Self {
            checkpoints,
            asked: paths,
            selection: named.known_to(&checkpoints.root, &target)?,
            named,
            before_attempt: attempt.and_then(|it| store.catalog.get(it.undo)).cloned(),
            target,
            observer,
        })
    }

    /// Saves the present. Fails unless all that will be written, and all that will be lost, reads back.
    pub(super) fn prepare(&self, store: &Store) -> Result<ScanResult, CheckpointError> {
        let saved = Selection::saved_by(&self.target);
        let present = self.checkpoints.snapshot_of(store, &saved, self.observer)?;
        let comparison = self.comparison(store, &present.trees);
        comparison.require(self.asked)?;

        let mut damage = Damage::default();
        comparison.run(&mut |path, step| {
            let is_sound = |node| match node {
                Some(&Node::File(file)) => store.objects.is_sound(file.content),
                _ => Ok(true),
            };
            let sound = match step {
                _ if self.observer.is_cancelled() => return Err(CheckpointError::Cancelled),
                DiffStep::Leaf(change) => is_sound(change.then)? && is_sound(change.now)?,
                step => !matches!(step, DiffStep::Damaged),
            };
            if !sound {
                damage.add(self.checkpoints.root.shorten(path));
            }
            self.observer.advance(1);
            Ok(())
        })?;
        damage.into_result().map(|()| present)
    }

    pub(super) fn comparison<'c>(&'c self, store: &'c Store, now: &'c [Tree]) -> Comparison<'c> {
        Comparison {
            checkpoints: self.checkpoints,
            objects: &store.objects,
            then: &self.target.trees,
            now,
            selection: &self.selection,
            named: &self.named,
            skips_protected: true,
            only_missing: self.target.only_missing,
            before_attempt: self.before_attempt.as_ref(),
        }
    }
}

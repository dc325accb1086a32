//! Going back: save the present, check every object that is needed, and only then touch the roots.

mod apply;
mod moves;
mod plan;
mod preview;
mod touched;

use std::path::PathBuf;

use cap_std::fs::Dir;

use self::apply::Apply;
pub(super) use self::apply::Restored;
use self::moves::Moves;
use self::plan::Restore;
pub(super) use self::preview::Preview;
pub(super) use self::touched::Touched;
use super::create::{limit_newest_to, record};
use super::selection::Selection;
use super::store::{Catalog, Store, Unfinished};
use super::{CheckpointError, Checkpoints, Number, Observer, Omissions};
use crate::files::Progress;

const UNDO_LABEL: &str = "before restoring ";

impl Checkpoints {
    /// Brings `paths`, or everything, back to the checkpoint. Once it writes or removes a file, it
    /// can't be cancelled.
    pub(crate) fn restore(
        &self,
        name: &str,
        paths: &[PathBuf],
        observer: &dyn Observer,
    ) -> Result<Restored, CheckpointError> {
        if self.root.is_read_only() {
            return Err(CheckpointError::ReadOnly);
        }
        let named = Selection::parse(&self.root, paths)?;
        self.freeing_space_for(Some(name), observer, |store| {
            self.restore_in(store, name, paths, named.clone(), observer)
        })
    }

    pub(crate) fn store(&self) -> &Dir {
        &self.dir
    }

    /// Each restore that the store in `dir` still has the undo of: that undo, and what was restored.
    pub(crate) fn restores(dir: &Dir) -> Result<Vec<(Number, Number)>, CheckpointError> {
        let undos = Catalog::load(dir)?.checkpoints.into_iter().filter(|it| it.automatic);
        let restored =
            |label: &str| label.strip_prefix(UNDO_LABEL)?.strip_prefix("cp-")?.parse().ok();
        Ok(undos.filter_map(|it| Some((it.number, Number(restored(&it.label?)?)))).collect())
    }

    fn restore_in(
        &self,
        mut store: Store,
        name: &str,
        paths: &[PathBuf],
        named: Selection,
        observer: &dyn Observer,
    ) -> Result<Restored, CheckpointError> {
        let restore = Restore::new(self, &store, name, paths, named, observer)?;
        let mut present = match restore.prepare(&store) {
            // What is damaged may be a copy of a file that is still there, and can be stored again.
            Err(CheckpointError::Damaged { .. }) if !store.catalog.suspect => {
                store.mark_suspect();
                restore.prepare(&store)?
            }
            present => present?,
        };

        let checkpoint = restore.target.number;
        let label = format!("{UNDO_LABEL}{checkpoint}");
        let undo =
            record(&mut store, &present, Some(label), true, restore.target.scope.clone()).number;
        limit_newest_to(&mut store, &restore.target.exactly);
        let attempt = store.catalog.unfinished.filter(|it| it.checkpoint == checkpoint);
        store.catalog.unfinished = attempt.or(Some(Unfinished { checkpoint, undo }));
        store.commit()?;

        let go_on = |_| !observer.is_cancelled();
        let mut moves = Moves {
            progress: &Progress::new(&go_on),
            checkpoints: self,
            objects: &store.objects,
            selection: &restore.selection,
            then: &restore.target.trees,
            now: &mut present.trees,
        };
        let stopped = |cause| CheckpointError::Stopped { path: ".".into(), cause, undo };
        let short = |path: PathBuf| self.root.shorten(&path).to_owned();
        let moved = moves.undo().map_err(stopped)?;
        let moved = moved.into_iter().map(|(from, to)| (short(from), short(to))).collect();

        let skipped = Omissions::default();
        let result = Restored { checkpoint, undo, touched: Touched::default(), moved, skipped };
        let mut apply = Apply::new(self, &store.objects, observer, result);
        let comparison = restore.comparison(&store, &present.trees);
        comparison.run(&mut |path, step| apply.step(path, step))?;
        let mut restored = apply.finish();
        restored.touched.finish(self, &restore.target);

        store.catalog.unfinished = None;
        if let Err(error) = store.commit_and_prune(&self.limits, Some(checkpoint)) {
            tracing::warn!("can't record that the restore of {checkpoint} has ended: {error}");
        }
        Ok(restored)
    }
}

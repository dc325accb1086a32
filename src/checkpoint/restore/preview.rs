//! What a restore would do. It follows the same comparison, and changes nothing.

use std::path::PathBuf;

use super::plan::Restore;
use super::touched::Touched;
use crate::checkpoint::compare::{Change, Damage, DiffStep};
use crate::checkpoint::scan::Scan;
use crate::checkpoint::selection::Selection;
use crate::checkpoint::store::Store;
use crate::checkpoint::{CheckpointError, Checkpoints, Number, Observer, Omissions, Reason};

pub(crate) struct Preview {
    pub(crate) checkpoint: Number,
    pub(crate) touched: Touched,
    pub(crate) skipped: Omissions,
}

impl Checkpoints {
    pub(crate) fn preview_restore(
        &self,
        name: &str,
        paths: &[PathBuf],
        observer: &dyn Observer,
    ) -> Result<Preview, CheckpointError> {
        if self.root.is_read_only() {
            return Err(CheckpointError::ReadOnly);
        }
        let store = Store::lock(&self.dir, observer)?;
        let restore = Restore::new(
            self,
            &store,
            name,
            paths,
            Selection::parse(&self.root, paths)?,
            observer,
        )?;
        let (objects, baseline, selection) =
            (&store.objects, store.catalog.baseline(), &restore.selection);
        let present =
            Scan { checkpoints: self, objects, baseline, selection, stores_files: false, observer }
                .run()?;
        let comparison = restore.comparison(&store, &present.trees);
        comparison.require(paths)?;

        let (mut touched, mut skipped) = (Touched::default(), Omissions::default());
        let (mut damage, mut skipped_on_entering) = (Damage::default(), Vec::new());
        comparison.run(&mut |path, step| {
            let short = self.root.shorten(path);
            match step {
                _ if observer.is_cancelled() => return Err(CheckpointError::Cancelled),
                DiffStep::Enter(_) => skipped_on_entering.push(skipped.count),
                DiffStep::Leave(change) => {
                    match (skipped_on_entering.pop() == Some(skipped.count), change) {
                        (false, Change { then: None, .. }) => skipped.add(short, Reason::NotEmpty),
                        (_, Change { then: Some(then), now: Some(now) })
                            if self.is_same_access(then, now) => {}
                        _ => touched.add(short, true, change),
                    }
                }
                DiffStep::Leaf(change) => touched.add(short, false, change),
                DiffStep::Skip(reason) => skipped.add(short, reason),
                DiffStep::Damaged => damage.add(short),
            }
            Ok(())
        })?;
        touched.finish(self, &restore.target);
        damage.into_result().map(|()| Preview {
            checkpoint: restore.target.number,
            touched,
            skipped,
        })
    }
}

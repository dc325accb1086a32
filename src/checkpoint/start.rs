//! `checkpoints.at_start`: the roots as a server found them, and the checkpoint for a review.

use super::create::record;
use super::store::servers::{self, Presence, Start};
use super::store::{Catalog, CheckpointRecord};
use super::{CheckpointError, Checkpoints, Number, Observer};

const LABEL: &str = "at start";

/// A checkpoint of the whole of the roots, to compare them with.
#[derive(Clone, Copy)]
pub(crate) struct Reference {
    pub(crate) checkpoint: Number,
    /// Since 1970.
    pub(crate) micros: u64,
    pub(crate) is_start: bool,
}

impl CheckpointRecord {
    /// A label alone could be an agent's.
    fn is_start(&self) -> bool {
        self.automatic && self.label.as_deref() == Some(LABEL)
    }

    fn reference(&self) -> Reference {
        Reference { checkpoint: self.number, micros: self.micros(), is_start: self.is_start() }
    }
}

impl Checkpoints {
    /// Saves the roots, unless the last start did and nothing has changed. The checkpoint isn't
    /// pruned while the [`Presence`] lasts.
    pub(crate) fn save_start(
        &self,
        observer: &dyn Observer,
    ) -> Result<(Number, Presence), CheckpointError> {
        let micros = servers::now();
        self.freeing_space_for(None, observer, |mut store| {
            let snapshot = self.snapshot(&store, None, observer)?;
            let same =
                store.catalog.baseline().filter(|it| it.is_start() && it.trees == snapshot.trees);
            let same = same.map(|it| it.number);
            let checkpoint = same.unwrap_or_else(|| {
                record(&mut store, &snapshot, Some(LABEL.into()), true, None).number
            });
            // While the store is locked, so that nobody prunes the checkpoint first.
            let presence = Presence::create(&self.dir, Some(Start { checkpoint, micros }))?;
            if same.is_none() {
                store.commit_and_prune(&self.limits, None)?;
            }
            Ok((checkpoint, presence))
        })
    }

    /// Tells other servers that this one has changed `path`, or may have changed anything.
    pub(crate) fn announce_change(&self, presence: &mut Option<Presence>, path: Option<&str>) {
        if presence.is_none() {
            *presence = Presence::create(&self.dir, None).ok();
        }
        if let Some(Err(error)) = presence.as_mut().map(|it| it.record(&self.dir, path)) {
            tracing::debug!("can't tell other servers of a change: {error}");
        }
    }

    /// The start of the latest work, or else the newest start.
    pub(crate) fn latest_start(&self) -> Result<Option<Reference>, CheckpointError> {
        let catalog = Catalog::load(&self.dir)?;
        let is_kept = |start: &Start| catalog.get(start.checkpoint).is_some_and(|it| it.is_start());
        Ok(match servers::latest(&self.dir).filter(is_kept) {
            Some(Start { checkpoint, micros }) => {
                Some(Reference { checkpoint, micros, is_start: true })
            }
            None => catalog.checkpoints.iter().rfind(|it| it.is_start()).map(|it| it.reference()),
        })
    }

    /// The checkpoint with this id or label, if there is one.
    pub(crate) fn reference_named(&self, name: &str) -> Result<Option<Reference>, CheckpointError> {
        Ok(self.find(&Catalog::load(&self.dir)?, name).ok().map(|it| it.reference()))
    }

    /// Oldest first.
    pub(crate) fn references(&self) -> Result<Vec<Reference>, CheckpointError> {
        let whole = self.list()?.into_iter().filter(|record| record.scope.is_none());
        Ok(whole.map(|record| record.reference()).collect())
    }
}

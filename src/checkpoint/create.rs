//! Taking a checkpoint.

use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use super::error::MAX_LABEL;
use super::scan::{Scan, ScanResult};
use super::selection::Selection;
use super::store::{CheckpointRecord, Store};
use super::{CheckpointError, Checkpoints, Number, Observer, Omissions};

pub(crate) struct Created {
    pub(crate) record: CheckpointRecord,
    pub(super) left_out: Omissions,
}

impl Checkpoints {
    pub(crate) fn create(
        &self,
        label: Option<String>,
        observer: &dyn Observer,
    ) -> Result<Created, CheckpointError> {
        let label = label.filter(|label| !label.is_empty()).map(check_label).transpose()?;
        self.freeing_space_for(None, observer, |mut store| {
            let snapshot = self.snapshot(&store, None, observer)?;
            let record = record(&mut store, &snapshot, label.clone(), false, None);
            store.commit_and_prune(&self.limits, None)?;
            Ok(Created { record, left_out: snapshot.left_out })
        })
    }

    /// A checkpoint of the present for `checkpoints.before_exec`: the newest, if nothing has changed.
    pub(crate) fn before_command(
        &self,
        observer: &dyn Observer,
    ) -> Result<Number, CheckpointError> {
        self.freeing_space_for(None, observer, |mut store| {
            let snapshot = self.snapshot(&store, None, observer)?;
            if let Some(newest) = store.catalog.baseline().filter(|it| it.trees == snapshot.trees) {
                return Ok(newest.number);
            }
            // The command itself may hold a secret, and labels are shown to every later client.
            let record = record(&mut store, &snapshot, Some("before a command".into()), true, None);
            store.commit_and_prune(&self.limits, None)?;
            Ok(record.number)
        })
    }

    pub(super) fn snapshot(
        &self,
        store: &Store,
        scope: Option<&Path>,
        observer: &dyn Observer,
    ) -> Result<ScanResult, CheckpointError> {
        Scan {
            checkpoints: self,
            objects: &store.objects,
            // The last copy of a file is never given up because its size and times look unchanged.
            baseline: store.catalog.baseline().filter(|_| scope.is_none()),
            selection: &Selection::of(scope),
            stores_files: true,
            observer,
        }
        .run()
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
pub(super) fn record(
    store: &mut Store,
    snapshot: &ScanResult,
    label: Option<String>,
    automatic: bool,
    scope: Option<PathBuf>,
) -> CheckpointRecord {
    let catalog = &mut store.catalog;
    // A scan of everything that had no baseline has checked every object that it refers to.
    catalog.suspect &= scope.is_some();
    let record = CheckpointRecord {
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

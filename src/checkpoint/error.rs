//! Why a checkpoint couldn't be taken, read or restored.

use std::io;
use std::path::PathBuf;

use super::{Number, Reason};
use crate::root::PathError;

pub(super) const MAX_LABEL: usize = 200;
pub(super) const MAX_PATHS: usize = 1000;

#[derive(Debug, thiserror::Error)]
pub(crate) enum CheckpointError {
    #[error(
        "There is no checkpoint {0:?}. It may have been pruned; list the checkpoints to see what is kept"
    )]
    Unknown(String),
    #[error("A label is one line of at most {} characters", MAX_LABEL)]
    Label,
    #[error("The label {0:?} looks like an id. Choose another")]
    LabelLikeId(String),
    #[error("`paths` takes at most {} paths; name their folder instead", MAX_PATHS)]
    TooManyPaths,
    #[error(transparent)]
    Path(#[from] PathError),
    #[error("The checkpoint holds only {scope:?}, and so nothing of {path:?}")]
    OutOfScope { path: PathBuf, scope: PathBuf },
    #[error("Nothing can be restored: the policy is read-only (files.read_only)")]
    ReadOnly,
    #[error("{path:?} can't be saved first: {reason}")]
    Unsaveable { path: PathBuf, reason: Reason },
    #[error(
        "The checkpoint store is damaged, and nothing was changed. {count} path(s) can't be read back, \
         among them {paths:?}. Name the others in `paths`, or use another checkpoint"
    )]
    Damaged { paths: Vec<PathBuf>, count: u64 },
    #[error(
        "The restore stopped at {path:?}: {cause}. Run it again to finish it, or restore {undo} \
         to go back to the state before it"
    )]
    Stopped { path: PathBuf, cause: io::Error, undo: Number },
    #[error("Can't read {path:?} for a checkpoint: {cause}")]
    Source { path: PathBuf, cause: io::Error },
    #[error(
        "Can't use the checkpoint store: {0}. Earlier checkpoints are unaffected; check the space and permissions of the state directory. `playground checkpoint remove` frees space"
    )]
    Store(#[from] io::Error),
    #[error(
        "The checkpoint store's catalog.json is damaged ({0}). To start afresh, move it out of the state directory"
    )]
    Catalog(serde_json::Error),
    #[error(
        "The checkpoint store has format version {0}, which this program doesn't know. Use the release that wrote it, or a later one"
    )]
    Version(u64),
    #[error(
        "Another process has held the checkpoint store for ten minutes. Try again when it is done"
    )]
    Busy,
    #[error("Cancelled, and nothing was changed")]
    Cancelled,
}

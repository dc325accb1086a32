//! Why a draft can't be shown or applied.

use std::io;

use crate::checkpoint::CheckpointError;
use crate::draft::error::DraftError;
use crate::draft::name::DraftName;

#[derive(Debug, thiserror::Error)]
pub(crate) enum ReviewError {
    #[error(transparent)]
    Draft(#[from] DraftError),
    #[error("nothing was applied. {0}")]
    Checkpoint(#[from] CheckpointError),
    #[error("neither the draft nor the roots have {0}; a path starts at the first root")]
    NoSuchPath(String),
    #[error("nothing was applied: the policy is read-only (files.read_only)")]
    ReadOnly,
    #[error(
        "nothing was applied: the draft's commits were refused ({cause}). To bring over its files \
         alone, name them: playground draft apply {name} ."
    )]
    Commits { name: DraftName, cause: String },
    #[error(
        "nothing was applied: the draft has changed {what} since your last diff, or that left it \
         out. Look again with: playground draft diff {name}"
    )]
    NotShown { name: DraftName, what: String },
    #[error(
        "nothing was applied: your {path} would be lost, as no checkpoint can hold it ({why}). Move it aside"
    )]
    Unsaved { path: String, why: String },
    #[error(
        "nothing was applied: the checkpoint leaves out too many paths to list, and your {0} may be \
         one. Apply the conflicts first, by naming them, or use --skip-conflicts"
    )]
    MaybeUnsaved(String),
    #[error(
        "nothing was applied: what you staged for {0} would be lost, as no checkpoint can hold that \
         index. Commit or unstage it, or use --skip-conflicts"
    )]
    UnsavedIndex(String),
    #[error(
        "stopped at {at}: {cause}\nRun the same command again to finish, or go back with: {undo}"
    )]
    Stopped { at: String, cause: io::Error, undo: String },
}

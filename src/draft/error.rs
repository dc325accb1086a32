//! Why a draft can't be used.

use std::io;
use std::path::PathBuf;

use super::DraftName;
use crate::sandbox::SandboxError;
use crate::state::StateError;

#[derive(Debug, thiserror::Error)]
pub(crate) enum DraftError {
    #[error(transparent)]
    State(#[from] StateError),
    #[error(transparent)]
    Sandbox(#[from] SandboxError),
    #[error("these roots have no draft named {0}; `playground draft list` shows theirs")]
    Unknown(DraftName),
    #[error("the draft {0} is in use; end the `playground mcp` or `playground run` that has it")]
    InUse(DraftName),
    #[error("can't use the draft {name}, in {folder:?}: {cause}")]
    Unusable { name: DraftName, folder: PathBuf, cause: io::Error },
    #[error(
        "a draft needs namespaces, and the policy has `shell.isolation = \"landlock\"`; choose \
         another policy"
    )]
    NoNamespaces,
    #[error("the roots changed while the draft {0} was being opened; start playground again")]
    RootsChanged(DraftName),
}

//! Why a back-up or a restore failed.

use std::io;
use std::path::PathBuf;

use crate::hosting::tenants::{HostingError, TenantName};
use crate::state::StateError;

#[derive(Debug, thiserror::Error)]
pub(crate) enum BackupError {
    #[error("can't write the back-up {path:?}: {cause}")]
    Write { path: PathBuf, cause: io::Error },
    #[error("can't read the back-up {path:?}: {cause}")]
    Read { path: PathBuf, cause: io::Error },
    #[error("the back-up is truncated; nothing was restored")]
    Truncated,
    #[error("this is no back-up of playground's, or a damaged one: {0}; nothing was restored")]
    Damaged(&'static str),
    #[error("the back-up has {path:?}, which {fault}; nothing was restored")]
    Refused { path: PathBuf, fault: &'static str },
    #[error(
        "the back-up would run tenant `{0}` under a uid that is no tenant's; nothing was restored"
    )]
    ForeignUid(TenantName),
    #[error("the back-up has format {0}, which this playground can't read; upgrade it")]
    TooNew(u32),
    #[error(
        "the back-up was made by {0}, and its tenants' owners depend on that: restore it as {0}"
    )]
    OtherOperator(&'static str),
    #[error(
        "the state is not empty: it has {0:?}. Stop its gateway and its tenants and move it aside, \
         or name a new one with --state"
    )]
    NotEmpty(PathBuf),
    #[error("can't restore {path:?}: {cause}; nothing was restored")]
    Restore { path: PathBuf, cause: io::Error },
    #[error(transparent)]
    Hosting(#[from] HostingError),
    #[error(transparent)]
    State(#[from] StateError),
}

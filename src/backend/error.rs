use std::io;
use std::path::PathBuf;

use crate::confine::ConfineError;
use crate::host::setup::SetupError;
use crate::host::tenants::HostingError;
use crate::policy::PolicyError;
use crate::tenant::{StoreError, TenantName};

#[derive(Debug, thiserror::Error)]
pub(crate) enum BackendError {
    #[error("hosting requires full isolation, and policy `{0}` sets isolation = \"landlock\"")]
    WeakIsolation(String),
    #[error("a tenant's root is always /playground: remove playground_root from policy `{0}`")]
    RootInPolicy(String),
    #[error("shell.write has {0:?}, through which a tenant could swap the state directory")]
    StateInGrant(PathBuf),
    #[error("the path of policy {0:?} is not UTF-8; rename it")]
    PolicyPath(PathBuf),
    #[error("tenant `{name}` did not start: {cause}")]
    Start { name: TenantName, cause: io::Error },
    #[error(transparent)]
    Policy(#[from] PolicyError),
    #[error(transparent)]
    Hosting(#[from] HostingError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Setup(#[from] SetupError),
    #[error(transparent)]
    Confine(#[from] ConfineError),
}

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use crate::hosting::database::{StoreError, TenantName};
use crate::hosting::tenants::HostingError;
use crate::policy::PolicyError;
use crate::provider::setup::SetupError;
use crate::sandbox::SandboxError;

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
    #[error(
        "can't reach playground on {place}: {cause}. Nothing is lost: mend that, and try again"
    )]
    Unreachable { place: String, cause: String },
    #[error("on {place}: {cause}")]
    Far { place: String, cause: String },
    #[error(
        "the pile on {place} has {length} bytes, and the limit is {most}. The tenant's files stay: \
         run `user destroy` with a higher --fetch-limit, or with --purge to give the pile up"
    )]
    PileTooBig { place: String, length: u64, most: u64 },
    #[error(
        "the pile on {place} did not arrive within {time:?}. The tenant's files stay: \
         run `user destroy` with a longer --fetch-timeout, or with --purge to give the pile up"
    )]
    PileTooSlow { place: String, time: Duration },
    #[error("the link failed: {0}")]
    Link(io::Error),
    #[error("the files of tenant `{0}` are gone; destroy it, and create it again")]
    Gone(TenantName),
    #[error("the record of tenant `{0}` doesn't say where it runs")]
    Nowhere(TenantName),
    #[error("tenant `{0}` exists, in another place; choose another with --tenant")]
    Elsewhere(TenantName),
    #[error("tenant `{0}` has a worker, which only `mcp-http` leads to")]
    HasWorker(TenantName),
    #[error("tenants of this backend share no filesystem: remove shared_pile from the policy")]
    NoSharedPile,
    #[error(
        "Lima doesn't run as root: use an ordinary user, with a state directory of its own, for \
         the gateway and every command on lima tenants ({0})"
    )]
    LimaAsRoot(Box<Self>),
    #[error("can't read the output of `limactl list --json`: {0}")]
    LimaListing(serde_json::Error),
    #[cfg(not(feature = "kubernetes"))]
    #[error(
        "this build has no kubernetes backend: in a checkout, run \
         `cargo install --locked --features kubernetes --path .`"
    )]
    NoKubernetes,
    #[cfg(feature = "kubernetes")]
    #[error(transparent)]
    Kubernetes(#[from] super::kubernetes::KubernetesError),
    #[error(transparent)]
    Policy(#[from] PolicyError),
    #[error(transparent)]
    Hosting(#[from] HostingError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Setup(#[from] SetupError),
    #[error(transparent)]
    Sandbox(#[from] SandboxError),
}

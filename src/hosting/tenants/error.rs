//! Why an operation on a tenant failed.

use std::error::Error;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::database::DatabaseError;
use super::name::TenantName;
use crate::hosting::ambient::ProgramError;
use crate::policy::PolicyError;
use crate::provider::setup::SetupError;
use crate::sandbox::SandboxError;

#[derive(Debug, thiserror::Error)]
pub(crate) enum HostingError {
    #[error("can't {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error(
        "{} must be a folder of the user who hosts, with mode 0700; it belongs to uid {owner}. \
         Run every hosting command as that user, or choose another --state",
        path.display()
    )]
    NotPrivate { path: PathBuf, owner: u32 },
    #[error("{} has format {found}, which this playground can't read; upgrade it", path.display())]
    TooNew { path: PathBuf, found: u32 },
    #[error(
        "tenant `{0}` was created by another user, and only one of you is root; \
         host it as the user who created it"
    )]
    OwnerChanged(TenantName),

    #[error("{} must hold the worker's token alone, in printable ASCII", .0.display())]
    BadBearer(PathBuf),
    #[error("a process of tenant `{0}` won't end, or runs in another PID namespace; end it there")]
    StillRunning(TenantName),
    #[error("tenant `{0}` is suspended; `playground user resume {0}` lets it back")]
    Suspended(TenantName),
    #[error("sandbox `{0}` is paused, or is a snapshot; only its client resumes it")]
    Paused(TenantName),
    #[error("`{0}` is not a sandbox that the API has made")]
    NotASandbox(TenantName),
    #[error("`{0}` is a sandbox's id; choose another name")]
    IsASandbox(TenantName),
    #[error("the sandbox API serves only the local backend")]
    NoSandboxes,
    #[error("a sandbox has no worker: remove tenant.worker from policy `{0}`")]
    WorkerInSandbox(String),
    #[error("there is no template `{0}`; `playground template list` shows those that exist")]
    UnknownTemplate(TenantName),
    #[error(
        "only one process can have the files of sandbox `{0}`, and another has them; reach it \
         through the API, or run `playground user stop {0}` first"
    )]
    LayerInUse(TenantName),
    #[error("can't copy the files of sandbox `{name}`: {cause}")]
    LayerCopy { name: TenantName, cause: io::Error },
    #[error("there is no API key `{0}`; `playground api-key list` shows those that exist")]
    UnknownKey(TenantName),
    #[error("API key `{0}` exists already; choose another name, or revoke it first")]
    KeyExists(TenantName),
    #[error("the host has too little {0} left for another sandbox")]
    HostFull(&'static str),
    #[error("its credentials are refused now, but its processes may still run: {0}")]
    HalfSuspended(Box<Self>),
    #[error("the provider of `{0}` doesn't answer")]
    Silent(TenantName),
    #[cfg(feature = "kubernetes")]
    #[error("{0} doesn't reach into a pod")]
    NotInPod(&'static str),
    #[error(
        "{what} doesn't reach tenant `{name}`, whose files are on another machine; nothing was done"
    )]
    Elsewhere { name: TenantName, what: &'static str },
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
    Remote { place: String, cause: String },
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
    NoLocation(TenantName),
    #[error("tenant `{0}` exists, in another place; choose another with --tenant")]
    OtherLocation(TenantName),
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
    /// A backend's own kind of error.
    #[cfg_attr(
        not(feature = "kubernetes"),
        expect(dead_code, reason = "only that backend has one")
    )]
    #[error(transparent)]
    Backend(Box<dyn Error + Send + Sync>),
    #[error(transparent)]
    Policy(#[from] PolicyError),
    #[error(transparent)]
    Program(#[from] ProgramError),
    #[error(transparent)]
    Database(#[from] DatabaseError),
    #[error(transparent)]
    Setup(#[from] SetupError),
    #[error(transparent)]
    Sandbox(#[from] SandboxError),
}

/// Names the step, and the file, that an I/O error came from.
pub(crate) trait IoContext<T> {
    fn context(self, action: &'static str, path: &Path) -> Result<T, HostingError>;
}

impl<T, E: Into<io::Error>> IoContext<T> for Result<T, E> {
    fn context(self, action: &'static str, path: &Path) -> Result<T, HostingError> {
        self.map_err(|cause| HostingError::Io {
            action,
            path: path.to_owned(),
            cause: cause.into(),
        })
    }
}

//! How a tenant's provider is provisioned, started, reached and destroyed.
//!
//! That is all that a backend says. Tools, policy and authentication are the same above every one,
//! and `tests/tenants` is the suite that each must pass.

mod bridge;
mod error;
mod hosted;
#[cfg(feature = "kubernetes")]
pub(crate) mod kubernetes;
mod lifecycle;
mod lima;
pub(crate) mod local;
mod pile_fate;
pub(crate) mod remote;
mod ssh;

use std::ffi::OsString;
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, MutexGuard, PoisonError};

pub(crate) use super::supervisor::{Link, LinkError, Supervisor};
pub(crate) use error::BackendError;
pub(crate) use hosted::{Hosted, hosting_policy};
pub(crate) use lifecycle::{Placement, Removal, Status, Tenants};
pub(crate) use pile_fate::{FetchBounds, PileFate};

use crate::hosting::tenants::{BackendKind, Folder, Hosting, Program};

/// A place where tenants run. Any call may be cut short by a kill, and can then be made again.
pub(super) trait Backend {
    /// Makes what the tenant lacks, and loses nothing that it has.
    fn provision(&self, tenant: &Hosted) -> Result<(), BackendError>;

    /// A new MCP connection to the tenant's provider, which starts if it is down. Its sessions
    /// outlive the connection, and the caller.
    fn connect(&self, tenant: &Hosted) -> Result<UnixStream, BackendError>;

    /// A program that runs `command` in the tenant's sandbox, on its own stdio, in place of any
    /// earlier worker.
    fn worker(&self, tenant: &Hosted, command: &[String]) -> Result<Program, BackendError>;

    /// A program that runs `command`, or a shell if it is empty, in the tenant's sandbox.
    fn attach(&self, tenant: &Hosted, command: &[OsString]) -> Result<Program, BackendError>;

    /// Whether anything runs for the tenant.
    fn is_live(&self, folder: &Folder) -> Result<bool, BackendError>;

    /// Removes what a killed process of the tenant left, and says whether there was any.
    fn tidy(&self, folder: &Folder) -> Result<bool, BackendError>;

    /// Ends the tenant's processes, and removes all that is kept for it outside `folder`, but
    /// for a pile that is to stay.
    fn destroy(
        &self,
        hosting: &Hosting,
        folder: &Folder,
        fate: PileFate,
    ) -> Result<(), BackendError>;
}

fn backend(kind: BackendKind) -> Result<&'static dyn Backend, BackendError> {
    match kind {
        BackendKind::Local => Ok(&local::Local),
        BackendKind::Ssh => Ok(&ssh::Ssh),
        BackendKind::Lima => Ok(&lima::Lima),
        #[cfg(feature = "kubernetes")]
        BackendKind::Kubernetes => Ok(&kubernetes::Kubernetes),
        #[cfg(not(feature = "kubernetes"))]
        BackendKind::Kubernetes => Err(BackendError::NoKubernetes),
    }
}

/// One request's panic must not take a table away from all others.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

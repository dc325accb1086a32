//! What a place that runs tenants has to provide.

use std::ffi::OsString;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use super::config::TenantConfig;
use super::error::HostingError;
use super::inspection::{Detail, Inspection, LogPart, LogPosition};
use super::name::TenantName;
use super::record::TenantRecord;
use super::tenant_dir::TenantDir;
use crate::hosting::ambient::Program;

/// Any call may be cut short by a kill, and can then be made again.
pub(crate) trait Backend {
    /// Makes what the tenant lacks, and loses nothing that it has.
    fn provision(&self, tenant: &TenantConfig) -> Result<(), HostingError>;

    /// Makes the files of a new sandbox: from its template, or as a copy of those of `from`, which
    /// may be running. The other calls then start, pause and destroy it as they do any tenant.
    fn create_sandbox(
        &self,
        _sandbox: &TenantConfig,
        _from: Option<&TenantConfig>,
    ) -> Result<(), HostingError> {
        Err(HostingError::NoSandboxes)
    }

    /// A new MCP connection to the tenant's provider, which starts if it is down. Its sessions
    /// outlive the connection, and the caller.
    fn connect(&self, tenant: &TenantConfig) -> Result<UnixStream, HostingError>;

    /// A program that runs `command` in the tenant's sandbox, on its own stdio, in place of any
    /// earlier worker.
    fn worker(&self, tenant: &TenantConfig, command: &[String]) -> Result<Program, HostingError>;

    /// A program that runs `command`, or a shell if it is empty, in the tenant's sandbox.
    fn attach(&self, tenant: &TenantConfig, command: &[OsString]) -> Result<Program, HostingError>;

    /// Starts nothing, and keeps nothing from going idle.
    fn inspect(&self, dir: &TenantDir, detail: Detail) -> Result<Inspection, HostingError>;

    /// What its providers have written to stderr after `from`.
    fn read_log(&self, dir: &TenantDir, from: LogPosition) -> Result<LogPart, HostingError>;

    /// Ends the own shell of the credential with this id, or else every credential's. Starts nothing.
    fn end_shells(&self, dir: &TenantDir, credential: Option<&str>) -> Result<(), HostingError>;

    /// Returns when all that ran for the tenant has ended.
    fn stop(&self, dir: &TenantDir) -> Result<(), HostingError>;

    /// As `stop`, once the record says so. A start that is under way must fail or be ended too.
    fn suspend(&self, dir: &TenantDir) -> Result<(), HostingError>;

    /// Undoes whatever `suspend` did to keep the tenant from starting.
    fn resume(&self, dir: &TenantDir) -> Result<(), HostingError>;

    /// Removes what a killed process of the tenant left, and says whether there was any.
    fn tidy(&self, dir: &TenantDir) -> Result<bool, HostingError>;

    /// Ends the tenant's processes, and removes all that is kept for it outside `dir`, except a
    /// pile that is to stay.
    fn destroy(&self, dir: &TenantDir, pile: PileAction) -> Result<(), HostingError>;
}

/// Gives the backend that a tenant's record names.
pub(super) type BackendFactory =
    fn(&TenantName, &TenantRecord) -> Result<Box<dyn Backend>, HostingError>;

/// What `destroy` does with a tenant's pile.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum PileAction {
    Purge,
    /// One that is on a remote host is fetched first.
    Keep(FetchBounds),
}

impl PileAction {
    pub(crate) const KEEP: Self = Self::Keep(FetchBounds::DEFAULT);
}

/// A remote host chooses the size and the pace of what it sends. Without these bounds it could fill
/// this disk, or hold for ever the lock that every `create` and `destroy` needs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct FetchBounds {
    pub(crate) bytes: u64,
    pub(crate) time: Duration,
}

impl FetchBounds {
    /// The size is that of the largest file under the shipped `tenant` policy.
    pub(crate) const DEFAULT: Self = Self { bytes: 2 << 30, time: Duration::from_mins(10) };
}

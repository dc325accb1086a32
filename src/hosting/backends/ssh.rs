//! Tenants on another host, over the system's ssh. Each link is a new connection, so one that
//! drops is simply made again, and the provider there never notices.

use std::ffi::OsString;
use std::os::unix::net::UnixStream;

use super::remote::{self, Transport};
use crate::hosting::ambient::Program;
use crate::hosting::tenants::{
    Backend, Detail, HostingError, Inspection, LogPart, LogPosition, PileAction, SshHost,
    TenantConfig, TenantDir,
};

/// These come before the operator's configuration, and so win over it.
const OPTIONS: [&str; 10] = [
    // Nobody is there to answer a prompt, or to vouch for an unknown host key.
    "BatchMode=yes",
    "ConnectTimeout=15",
    // A link that has gone dead fails within a minute.
    "ServerAliveInterval=15",
    "ServerAliveCountMax=3",
    // The remote host runs tenants' code, and gets nothing that leads back here.
    "ForwardAgent=no",
    "ForwardX11=no",
    "ClearAllForwardings=yes",
    "EscapeChar=none",
    "RemoteCommand=none",
    "LogLevel=ERROR",
];

impl SshHost {
    /// `command` goes to the login shell there.
    pub(super) fn run(&self, command: &str, terminal: bool) -> Program {
        let config = self.config.iter().flat_map(|config| ["-F".as_ref(), config.as_os_str()]);
        Program::new("ssh")
            .args(config)
            .args(OPTIONS.into_iter().flat_map(|option| ["-o", option]))
            .args([if terminal { "-t" } else { "-T" }, "--", &self.destination, command])
    }
}

impl Transport for SshHost {
    fn program(&self, request: &str, terminal: bool) -> Program {
        self.run(&format!("{} hosted remote {request}", self.program), terminal)
    }

    fn controller_id(&self) -> &str {
        &self.controller
    }

    fn id_of(&self, dir: &TenantDir) -> Result<Option<String>, HostingError> {
        dir.id()
    }

    fn label(&self) -> String {
        self.destination.clone()
    }
}

impl Backend for SshHost {
    fn provision(&self, tenant: &TenantConfig) -> Result<(), HostingError> {
        remote::provision(self, tenant)
    }

    fn connect(&self, tenant: &TenantConfig) -> Result<UnixStream, HostingError> {
        remote::connect(self, tenant)
    }

    fn worker(&self, tenant: &TenantConfig, command: &[String]) -> Result<Program, HostingError> {
        remote::worker(self, tenant, command)
    }

    fn attach(&self, tenant: &TenantConfig, command: &[OsString]) -> Result<Program, HostingError> {
        remote::attach(self, tenant, command)
    }

    fn inspect(&self, dir: &TenantDir, detail: Detail) -> Result<Inspection, HostingError> {
        remote::inspect(self, dir, detail)
    }

    fn read_log(&self, dir: &TenantDir, from: LogPosition) -> Result<LogPart, HostingError> {
        remote::read_log(self, dir, from)
    }

    fn end_shells(&self, dir: &TenantDir, credential: Option<&str>) -> Result<(), HostingError> {
        remote::end_shells(self, dir, credential)
    }

    fn stop(&self, dir: &TenantDir) -> Result<(), HostingError> {
        remote::stop(self, dir)
    }

    fn suspend(&self, dir: &TenantDir) -> Result<(), HostingError> {
        remote::suspend(self, dir)
    }

    fn resume(&self, dir: &TenantDir) -> Result<(), HostingError> {
        remote::resume(self, dir)
    }

    fn tidy(&self, dir: &TenantDir) -> Result<bool, HostingError> {
        remote::tidy(self, dir)
    }

    fn destroy(&self, dir: &TenantDir, action: PileAction) -> Result<(), HostingError> {
        remote::destroy(self, dir, action)
    }
}

//! Tenants on another host, over the system's ssh. Each link is a new connection, so one that
//! drops is simply made again, and the provider there never notices.

use std::ffi::OsString;
use std::os::unix::net::UnixStream;

use super::remote::{self, Route};
use super::{Backend, BackendError, Hosted, PileFate};
use crate::hosting::tenants::{Folder, Hosting, HostingError, Program, Remote, SshHost};

/// These come before the operator's configuration, and so win over it.
const OPTIONS: [&str; 10] = [
    // Nobody is there to answer a prompt, or to vouch for an unknown host key.
    "BatchMode=yes",
    "ConnectTimeout=15",
    // A link that has gone dead fails within a minute.
    "ServerAliveInterval=15",
    "ServerAliveCountMax=3",
    // The far host runs tenants' code, and gets nothing that leads back here.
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

impl Route for SshHost {
    fn program(&self, request: &str, terminal: bool) -> Program {
        self.run(&format!("{} hosted remote {request}", self.program), terminal)
    }

    fn site(&self) -> &str {
        &self.site
    }

    fn id_of(&self, folder: &Folder) -> Result<Option<String>, HostingError> {
        folder.id()
    }

    fn label(&self) -> String {
        self.destination.clone()
    }
}

pub(super) struct Ssh;

fn host(folder: &Folder) -> Result<SshHost, BackendError> {
    match folder.record()?.and_then(|record| record.remote) {
        Some(Remote::Ssh(host)) => Ok(host),
        _ => Err(BackendError::Nowhere(folder.name().clone())),
    }
}

impl Backend for Ssh {
    fn provision(&self, tenant: &Hosted) -> Result<(), BackendError> {
        remote::provision(&host(&tenant.folder)?, tenant)
    }

    fn connect(&self, tenant: &Hosted) -> Result<UnixStream, BackendError> {
        remote::connect(&host(&tenant.folder)?, tenant)
    }

    fn worker(&self, tenant: &Hosted, command: &[String]) -> Result<Program, BackendError> {
        remote::worker(&host(&tenant.folder)?, tenant, command)
    }

    fn attach(&self, tenant: &Hosted, command: &[OsString]) -> Result<Program, BackendError> {
        remote::attach(&host(&tenant.folder)?, tenant, command)
    }

    fn is_live(&self, folder: &Folder) -> Result<bool, BackendError> {
        remote::is_live(&host(folder)?, folder)
    }

    fn tidy(&self, folder: &Folder) -> Result<bool, BackendError> {
        remote::tidy(&host(folder)?, folder)
    }

    fn destroy(
        &self,
        hosting: &Hosting,
        folder: &Folder,
        fate: PileFate,
    ) -> Result<(), BackendError> {
        remote::destroy(&host(folder)?, hosting, folder, fate)
    }
}

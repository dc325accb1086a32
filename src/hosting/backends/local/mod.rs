//! Tenants on this host. Each provider is a process in a process group of its own, with a socket in the
//! tenant's folder, so it needs neither the gateway nor the supervisor that started it.

mod enter;
mod start;

use std::ffi::OsString;
use std::io;
use std::os::unix::net::UnixStream;

pub(crate) use enter::{Announced, announce};
pub(crate) use start::report_start;

use super::{Backend, BackendError, Hosted, PileFate};
use crate::hosting::tenants::{Folder, Hosting, Program, Role};
use crate::policy::Policy;
use crate::sandbox::hosting::remove_abandoned;
use crate::sandbox::paths::own_program;
use crate::sandbox::volume;

pub(super) struct Local;

impl Backend for Local {
    fn provision(&self, tenant: &Hosted) -> Result<(), BackendError> {
        let Hosted { hosting, folder, record, .. } = tenant;
        volume::provide(hosting.state(), folder.name().as_str(), &folder.root(), record.uid)?;
        folder.make_own_folders(record.uid)?;
        // Otherwise the seed is the gateway's to choose, at the first start.
        if record.policy.is_some() {
            enter::prepare_piles(tenant)?;
        }
        Ok(())
    }

    fn connect(&self, tenant: &Hosted) -> Result<UnixStream, BackendError> {
        let _only_starter = tenant.folder.lock()?;
        if let Some(running) = start::reach_provider(tenant)? {
            return Ok(running);
        }
        start::start_provider(tenant)?;
        let link = start::reach_provider(tenant)?;
        link.ok_or_else(|| tenant.did_not_start(io::Error::other("its provider ended at once")))
    }

    fn worker(&self, tenant: &Hosted, command: &[String]) -> Result<Program, BackendError> {
        Ok(program(tenant, Role::Worker)?.args(["--"]).args(command))
    }

    fn attach(&self, tenant: &Hosted, command: &[OsString]) -> Result<Program, BackendError> {
        Ok(program(tenant, Role::Attach)?.args(["--"]).args(command))
    }

    fn is_live(&self, folder: &Folder) -> Result<bool, BackendError> {
        Ok(folder.has_processes()?)
    }

    fn tidy(&self, folder: &Folder) -> Result<bool, BackendError> {
        if !folder.exists() {
            return Ok(false);
        }
        let _nobody_starts = folder.lock()?;
        if folder.has_processes()? {
            return Ok(false);
        }
        Ok(folder.remove_socket()?)
    }

    fn destroy(
        &self,
        hosting: &Hosting,
        folder: &Folder,
        fate: PileFate,
    ) -> Result<(), BackendError> {
        folder.end_processes()?;
        remove_abandoned();
        volume::destroy(hosting.state(), folder.name().as_str(), &folder.root())?;
        let pile = hosting.pile(folder.name());
        Ok(if fate == PileFate::Purge { pile.purge() } else { pile.release() }?)
    }
}

fn program(tenant: &Hosted, role: Role) -> Result<Program, BackendError> {
    let name = tenant.folder.name().as_str();
    let executable = own_program().map_err(|cause| tenant.did_not_start(cause))?;
    Ok(Program::hosted(&executable, role.as_str(), &tenant.hosting, tenant.fallback.as_deref())
        .args([name])
        .inherit_only(|variable| is_needed(variable, &tenant.policy))
        .envs(tenant.folder.credentials()?)
        // A session takes on its user's name and git identity, which must not be the operator's.
        .envs([("USER", name), ("GIT_CONFIG_GLOBAL", "/dev/null")]))
}

/// The gateway's environment holds every tenant's credentials; a provider gets only its own.
fn is_needed(variable: &str, policy: &Policy) -> bool {
    const OURS: [&str; 10] = [
        "PATH",
        "HOME",
        "LANG",
        "LC_ALL",
        "LC_CTYPE",
        "TERM",
        "PLAYGROUND_LOG",
        "SSL_CERT_FILE",
        "SSL_CERT_DIR",
        "RUST_BACKTRACE",
    ];
    const PROXIES: [&str; 4] = ["http_proxy", "https_proxy", "all_proxy", "no_proxy"];
    const TOOLCHAIN_ENDINGS: [&str; 7] =
        ["_HOME", "ROOT", "_DIR", "_PREFIX", "_ENV", "_VERSION", "_TOOLCHAIN"];
    OURS.contains(&variable)
        || policy.shell.pass_env.iter().any(|name| name == variable)
        || policy.network.credentials.iter().any(|credential| credential.env == variable)
        || (!policy.network.allow.is_empty() && PROXIES.contains(&&*variable.to_lowercase()))
        || (policy.shell.toolchains && TOOLCHAIN_ENDINGS.iter().any(|it| variable.ends_with(it)))
}

//! Tenants on this host. Each provider is a process in a process group of its own, with a socket in
//! the tenant's folder, so it needs neither the gateway nor the supervisor that started it.

mod enter;
mod sandbox;
mod sessions;
mod start;

use std::ffi::OsString;
use std::io;
use std::os::unix::net::UnixStream;

pub(crate) use enter::{OWN_PROGRAM, STATE, TenantProcess, register};
pub(crate) use start::report_start;

use crate::hosting::ambient::Program;
use crate::hosting::tenants::{
    Backend, Detail, HostingError, Inspection, LogPart, LogPosition, PileAction, ProcessKind,
    TenantConfig, TenantDir,
};
use crate::sandbox::hosting::remove_abandoned;
use crate::sandbox::volume;

pub(super) struct Local;

impl Backend for Local {
    fn provision(&self, tenant: &TenantConfig) -> Result<(), HostingError> {
        let TenantConfig { dir, record, .. } = tenant;
        volume::provide(dir.hosting.state(), dir.name.as_str(), &dir.root(), record.uid)?;
        dir.create_owned_dirs(record.uid)?;
        // Without a policy of its own, the seed comes from the gateway's, at the first start.
        if record.policy.is_some() {
            enter::prepare_piles(tenant)?;
        }
        Ok(())
    }

    fn create_sandbox(
        &self,
        tenant: &TenantConfig,
        from: Option<&TenantConfig>,
    ) -> Result<(), HostingError> {
        sandbox::create(tenant, from)
    }

    fn connect(&self, tenant: &TenantConfig) -> Result<UnixStream, HostingError> {
        let _lock = tenant.dir.lock()?;
        if let Some(running) = start::reach_provider(tenant)? {
            return Ok(running);
        }
        start::start_provider(tenant)?;
        let link = start::reach_provider(tenant)?;
        link.ok_or_else(|| tenant.did_not_start(io::Error::other("its provider ended at once")))
    }

    fn worker(&self, tenant: &TenantConfig, command: &[String]) -> Result<Program, HostingError> {
        Ok(start::program(tenant, ProcessKind::Worker)?.args(["--"]).args(command))
    }

    fn attach(&self, tenant: &TenantConfig, command: &[OsString]) -> Result<Program, HostingError> {
        Ok(start::program(tenant, ProcessKind::Attach)?.args(["--"]).args(command))
    }

    fn inspect(&self, dir: &TenantDir, detail: Detail) -> Result<Inspection, HostingError> {
        let mut found = dir.inspect(detail)?;
        if detail >= Detail::Sessions {
            found.sessions = sessions::list(dir);
        }
        Ok(found)
    }

    fn read_log(&self, dir: &TenantDir, from: LogPosition) -> Result<LogPart, HostingError> {
        dir.read_log(from)
    }

    fn end_shells(&self, dir: &TenantDir, credential: Option<&str>) -> Result<(), HostingError> {
        sessions::end_shells(dir, credential)
    }

    fn stop(&self, dir: &TenantDir) -> Result<(), HostingError> {
        // A call that arrives meanwhile waits, and then starts a provider that is left alone.
        let _lock = dir.lock()?;
        dir.end_processes()?;
        remove_abandoned();
        Ok(())
    }

    fn suspend(&self, dir: &TenantDir) -> Result<(), HostingError> {
        // Each process reads the record after it has registered.
        self.stop(dir)
    }

    fn resume(&self, _: &TenantDir) -> Result<(), HostingError> {
        Ok(())
    }

    fn tidy(&self, dir: &TenantDir) -> Result<bool, HostingError> {
        if !dir.exists() {
            return Ok(false);
        }
        let _lock = dir.lock()?;
        if dir.has_processes()? {
            return Ok(false);
        }
        dir.remove_socket()
    }

    fn destroy(&self, dir: &TenantDir, action: PileAction) -> Result<(), HostingError> {
        dir.end_processes()?;
        remove_abandoned();
        volume::destroy(dir.hosting.state(), dir.name.as_str(), &dir.root())?;
        let pile = dir.pile();
        if action == PileAction::Purge { pile.purge() } else { pile.release() }
    }
}

//! A persistent Lima VM for each tenant, reached over ssh as any other host is.

use std::ffi::OsString;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use serde::Deserialize;

use super::remote;
use crate::hosting::ambient::{self, Program};
use crate::hosting::tenants::{
    Backend, Detail, HostingError, Inspection, IoContext, LimaVm, LogPart, LogPosition, PileAction,
    SshHost, TenantConfig, TenantDir,
};
use crate::sandbox::hosting::is_root;

/// In the guest's home, where ssh starts. A running provider keeps the file that it started from.
const GUEST_PROGRAM: &str = "./playground";
const INSTALL: &str =
    "cat > playground.new && chmod +x playground.new && mv playground.new playground";

/// For a step that waits for no download and no boot.
const QUICK: Duration = Duration::from_secs(100);
const SLOW: Duration = Duration::from_mins(30);
/// By itself `limactl` gives a boot up after ten minutes. This is just short of [`SLOW`].
const BOOT: &str = "--timeout=29m";

/// A line of `limactl list --json`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Instance {
    name: String,
    status: String,
    #[serde(default)]
    ssh_config_file: PathBuf,
}

impl Instance {
    fn into_running(self) -> Option<SshHost> {
        (self.status == "Running").then(|| SshHost {
            destination: format!("lima-{}", self.name),
            config: Some(self.ssh_config_file),
            program: GUEST_PROGRAM.to_owned(),
            controller: "lima".to_owned(),
        })
    }
}

fn limactl(arguments: &[&str], time: Duration) -> Result<Vec<u8>, HostingError> {
    Ok(Program::new("limactl").args(arguments).args(["--tty=false"]).output(Stdio::null(), time)?)
}

fn find(vm: &LimaVm) -> Result<Option<Instance>, HostingError> {
    // Every step starts here. Lima 2 refuses root with a stack trace, whose last line says nothing.
    let listing = limactl(&["list", "--json"], QUICK)
        .map_err(|error| if is_root() { HostingError::LimaAsRoot(error.into()) } else { error })?;
    for instance in serde_json::Deserializer::from_slice(&listing).into_iter::<Instance>() {
        let instance = instance.map_err(HostingError::LimaListing)?;
        if instance.name == vm.instance {
            return Ok(Some(instance));
        }
    }
    Ok(None)
}

/// The tenant's VM, if it runs.
fn running(vm: &LimaVm) -> Result<Option<SshHost>, HostingError> {
    Ok(find(vm)?.and_then(Instance::into_running))
}

/// Starts the tenant's VM unless it runs. Each start brings the guest's playground up to date.
fn started(vm: &LimaVm, dir: &TenantDir) -> Result<SshHost, HostingError> {
    let _lock = dir.lock()?;
    dir.refuse_if_suspended()?;
    let gone = || HostingError::Gone(dir.name.clone());
    if let Some(host) = find(vm)?.ok_or_else(gone)?.into_running() {
        return Ok(host);
    }
    let start = || {
        limactl(&["start", BOOT, &vm.instance], SLOW)?;
        let host = running(vm)?.ok_or_else(gone)?;
        install(vm, &host).map(|()| host)
    };
    start().inspect_err(|_| {
        // A VM goes on booting after `limactl` has given up, and would then pass for ready.
        if matches!(running(vm), Ok(Some(_))) {
            let _ = limactl(&["stop", "--force", &vm.instance], QUICK);
        }
    })
}

fn install(vm: &LimaVm, host: &SshHost) -> Result<(), HostingError> {
    let binary = ambient::open_regular_file(&vm.binary).context("read", &vm.binary)?;
    host.run(INSTALL, false).output(binary.into_inner().into(), QUICK)?;
    Ok(())
}

impl Backend for LimaVm {
    fn provision(&self, tenant: &TenantConfig) -> Result<(), HostingError> {
        refuse_shared_pile(tenant)?;
        match find(self)?.map(Instance::into_running) {
            // --plain: none of the host's folders, no forwarded port, and no guest agent.
            None => drop(limactl(
                &["create", "--plain", "--name", &self.instance, &self.template],
                SLOW,
            )?),
            // An earlier attempt may have ended just after the start.
            Some(Some(host)) => install(self, &host)?,
            Some(None) => {}
        }
        remote::provision(&started(self, &tenant.dir)?, tenant)
    }

    fn connect(&self, tenant: &TenantConfig) -> Result<UnixStream, HostingError> {
        refuse_shared_pile(tenant)?;
        remote::connect(&started(self, &tenant.dir)?, tenant)
    }

    fn worker(&self, tenant: &TenantConfig, command: &[String]) -> Result<Program, HostingError> {
        refuse_shared_pile(tenant)?;
        remote::worker(&started(self, &tenant.dir)?, tenant, command)
    }

    fn attach(&self, tenant: &TenantConfig, command: &[OsString]) -> Result<Program, HostingError> {
        refuse_shared_pile(tenant)?;
        remote::attach(&started(self, &tenant.dir)?, tenant, command)
    }

    fn inspect(&self, dir: &TenantDir, detail: Detail) -> Result<Inspection, HostingError> {
        running(self)?.map_or(Ok(Inspection::default()), |host| remote::inspect(&host, dir, detail))
    }

    fn read_log(&self, dir: &TenantDir, from: LogPosition) -> Result<LogPart, HostingError> {
        let down = || HostingError::Unreachable {
            place: self.instance.clone(),
            cause: "the log is in the VM, which is stopped".to_owned(),
        };
        remote::read_log(&running(self)?.ok_or_else(down)?, dir, from)
    }

    fn end_shells(&self, dir: &TenantDir, credential: Option<&str>) -> Result<(), HostingError> {
        running(self)?.map_or(Ok(()), |host| remote::end_shells(&host, dir, credential))
    }

    fn stop(&self, dir: &TenantDir) -> Result<(), HostingError> {
        running(self)?.map_or(Ok(()), |host| remote::stop(&host, dir))
    }

    fn suspend(&self, dir: &TenantDir) -> Result<(), HostingError> {
        // A VM that is booting is waited for. No other boots after this.
        let _lock = dir.lock()?;
        running(self)?.map_or(Ok(()), |host| remote::suspend(&host, dir))
    }

    fn resume(&self, dir: &TenantDir) -> Result<(), HostingError> {
        remote::resume(&started(self, dir)?, dir)
    }

    fn tidy(&self, dir: &TenantDir) -> Result<bool, HostingError> {
        running(self)?.map_or(Ok(false), |host| remote::tidy(&host, dir))
    }

    fn destroy(&self, dir: &TenantDir, action: PileAction) -> Result<(), HostingError> {
        let purge = action == PileAction::Purge;
        if find(self)?.is_some() {
            // A purge needs nothing from a VM that is down, which may be one that can't boot.
            let host = if purge { running(self)? } else { Some(started(self, dir)?) };
            match host.map(|host| remote::destroy(&host, dir, action)) {
                Some(Err(error)) if !purge => return Err(error),
                _ => limactl(&["delete", "--force", &self.instance], QUICK)?,
            };
        }
        if purge {
            dir.pile().purge()?;
        }
        Ok(())
    }
}

fn refuse_shared_pile(tenant: &TenantConfig) -> Result<(), HostingError> {
    if tenant.policy.tenant.shared_pile { Err(HostingError::NoSharedPile) } else { Ok(()) }
}

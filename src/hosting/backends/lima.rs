//! A persistent Lima VM for each tenant, reached over ssh as any other host is.

use std::ffi::OsString;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;

use super::{Backend, BackendError, Hosted, PileFate, remote};
use crate::hosting::tenants::{Folder, Hosting, LimaVm, Program, Remote, SshHost};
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

pub(super) struct Lima;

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
            site: "lima".to_owned(),
        })
    }
}

fn vm(folder: &Folder) -> Result<LimaVm, BackendError> {
    match folder.record()?.and_then(|record| record.remote) {
        Some(Remote::Lima(vm)) => Ok(vm),
        _ => Err(BackendError::Nowhere(folder.name().clone())),
    }
}

fn limactl(arguments: &[&str], time: Duration) -> Result<Vec<u8>, BackendError> {
    Ok(Program::new("limactl").args(arguments).args(["--tty=false"]).output(None, time)?)
}

fn find(vm: &LimaVm) -> Result<Option<Instance>, BackendError> {
    // Every step starts here. Lima 2 refuses root with a stack trace, whose last line says nothing.
    let listing = limactl(&["list", "--json"], QUICK)
        .map_err(|error| if is_root() { BackendError::LimaAsRoot(error.into()) } else { error })?;
    for instance in serde_json::Deserializer::from_slice(&listing).into_iter::<Instance>() {
        let instance = instance.map_err(BackendError::LimaListing)?;
        if instance.name == vm.instance {
            return Ok(Some(instance));
        }
    }
    Ok(None)
}

/// The tenant's VM, if it runs.
fn running(folder: &Folder) -> Result<Option<SshHost>, BackendError> {
    Ok(find(&vm(folder)?)?.and_then(Instance::into_running))
}

/// Starts the tenant's VM unless it runs. Each start brings the guest's playground up to date.
fn started(folder: &Folder) -> Result<SshHost, BackendError> {
    let (_only_starter, vm) = (folder.lock()?, vm(folder)?);
    let gone = || BackendError::Gone(folder.name().clone());
    if let Some(host) = find(&vm)?.ok_or_else(gone)?.into_running() {
        return Ok(host);
    }
    let start = || {
        limactl(&["start", BOOT, &vm.instance], SLOW)?;
        let host = running(folder)?.ok_or_else(gone)?;
        install(&vm, &host).map(|()| host)
    };
    start().inspect_err(|_| {
        // A VM goes on booting after `limactl` has given up, and would then pass for ready.
        if matches!(running(folder), Ok(Some(_))) {
            let _ = limactl(&["stop", "--force", &vm.instance], QUICK);
        }
    })
}

fn install(vm: &LimaVm, host: &SshHost) -> Result<(), BackendError> {
    host.run(INSTALL, false).output(Some(&vm.binary), QUICK)?;
    Ok(())
}

impl Backend for Lima {
    fn provision(&self, tenant: &Hosted) -> Result<(), BackendError> {
        let vm = vm(&tenant.folder)?;
        refuse_shared_pile(tenant)?;
        match find(&vm)?.map(Instance::into_running) {
            // --plain: none of the host's folders, no forwarded port, and no guest agent.
            None => {
                drop(limactl(&["create", "--plain", "--name", &vm.instance, &vm.template], SLOW)?)
            }
            // An earlier attempt may have ended just after the start.
            Some(Some(host)) => install(&vm, &host)?,
            Some(None) => {}
        }
        remote::provision(&started(&tenant.folder)?, tenant)
    }

    fn connect(&self, tenant: &Hosted) -> Result<UnixStream, BackendError> {
        refuse_shared_pile(tenant)?;
        remote::connect(&started(&tenant.folder)?, tenant)
    }

    fn worker(&self, tenant: &Hosted, command: &[String]) -> Result<Program, BackendError> {
        refuse_shared_pile(tenant)?;
        remote::worker(&started(&tenant.folder)?, tenant, command)
    }

    fn attach(&self, tenant: &Hosted, command: &[OsString]) -> Result<Program, BackendError> {
        refuse_shared_pile(tenant)?;
        remote::attach(&started(&tenant.folder)?, tenant, command)
    }

    fn is_live(&self, folder: &Folder) -> Result<bool, BackendError> {
        running(folder)?.map_or(Ok(false), |host| remote::is_live(&host, folder))
    }

    fn tidy(&self, folder: &Folder) -> Result<bool, BackendError> {
        running(folder)?.map_or(Ok(false), |host| remote::tidy(&host, folder))
    }

    fn destroy(
        &self,
        hosting: &Hosting,
        folder: &Folder,
        fate: PileFate,
    ) -> Result<(), BackendError> {
        let (vm, purge) = (vm(folder)?, fate == PileFate::Purge);
        if find(&vm)?.is_some() {
            // A purge needs nothing from a VM that is down, which may be one that can't boot.
            let host = if purge { running(folder)? } else { Some(started(folder)?) };
            match host.map(|host| remote::destroy(&host, hosting, folder, fate)) {
                Some(Err(error)) if !purge => return Err(error),
                _ => limactl(&["delete", "--force", &vm.instance], QUICK)?,
            };
        }
        if purge {
            hosting.pile(folder.name()).purge()?;
        }
        Ok(())
    }
}

fn refuse_shared_pile(tenant: &Hosted) -> Result<(), BackendError> {
    if tenant.policy.tenant.shared_pile { Err(BackendError::NoSharedPile) } else { Ok(()) }
}

//! Tenants in a Kubernetes cluster: a volume claim each, and a pod while they are awake.
//!
//! ```text
//! gateway ─► hosted pod-link ══ mutual TLS ══► hosted pod ─► hosted remote ─► provider
//! ```

mod claim;
mod cluster;
mod error;
mod frames;
mod keys;
mod objects;
pub(crate) mod pod;
mod process;
mod relay;
mod wake;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::net::UnixStream;

use parking_lot::{Mutex, MutexGuard};

pub(crate) use relay::relay;

use self::cluster::{Cluster, ObjectKind};
use self::error::KubernetesError;
use self::keys::{PodAccess, PodStream};
use self::objects::{ClaimOwner, POD_CONTROLLER_ID, PodResources, name_of};
use self::process::{THIS_PROGRAM, runtime};
use super::remote::{self, Transport};
use crate::hosting::ambient::Program;
use crate::hosting::tenants::{
    Backend, Detail, HostingError, Inspection, LogPart, LogPosition, PileAction, TenantConfig,
    TenantDir, TenantName,
};

pub(super) struct Kubernetes;

impl Backend for Kubernetes {
    /// Starts no pod: that waits for the tenant's first call.
    fn provision(&self, tenant: &TenantConfig) -> Result<(), HostingError> {
        let (name, resources) = (&tenant.dir.name, PodResources::of(&tenant.policy)?);
        // Without a policy of its own, the seed comes from the gateway's, at the first start.
        if tenant.record.policy.is_some() {
            tenant.dir.pile().create(tenant.policy.tenant.pile_seed.as_deref())?;
        }
        let owner = ClaimOwner {
            controller: tenant.dir.hosting.controller_id()?,
            id: tenant.record.id.clone(),
        };
        in_cluster(async |cluster| claim::provision(cluster, name, &owner, resources).await)
    }

    fn connect(&self, tenant: &TenantConfig) -> Result<UnixStream, HostingError> {
        remote::connect(&RunningPod::of(tenant)?, tenant)
    }

    fn worker(&self, tenant: &TenantConfig, command: &[String]) -> Result<Program, HostingError> {
        remote::worker(&RunningPod::of(tenant)?, tenant, command)
    }

    fn attach(&self, tenant: &TenantConfig, command: &[OsString]) -> Result<Program, HostingError> {
        remote::attach(&RunningPod::of(tenant)?, tenant, command)
    }

    /// The pod is not asked, since a link to it would keep it up.
    fn inspect(&self, dir: &TenantDir, _: Detail) -> Result<Inspection, HostingError> {
        let job = in_cluster(async |it| it.get(ObjectKind::Job, &name_of(&dir.name)).await)?;
        Ok(Inspection {
            is_live: job.as_ref().is_some_and(wake::is_active),
            is_opaque: true,
            ..Inspection::default()
        })
    }

    fn read_log(&self, dir: &TenantDir, _: LogPosition) -> Result<LogPart, HostingError> {
        Err(HostingError::Elsewhere { name: dir.name.clone(), what: "`user logs`" })
    }

    fn end_shells(&self, dir: &TenantDir, _: Option<&str>) -> Result<(), HostingError> {
        if self.inspect(dir, Detail::State)?.is_live {
            return Err(HostingError::NotInPod("ending a credential's shell"));
        }
        Ok(())
    }

    fn stop(&self, dir: &TenantDir) -> Result<(), HostingError> {
        let _lock = dir.lock()?;
        in_cluster(async |cluster| cluster.remove(ObjectKind::Job, &name_of(&dir.name)).await)
    }

    fn suspend(&self, dir: &TenantDir) -> Result<(), HostingError> {
        // A pod is made only under the lock, after a look at the record.
        self.stop(dir)
    }

    fn resume(&self, _: &TenantDir) -> Result<(), HostingError> {
        Ok(())
    }

    /// The cluster removes what a pod leaves.
    fn tidy(&self, _: &TenantDir) -> Result<bool, HostingError> {
        Ok(false)
    }

    fn destroy(&self, dir: &TenantDir, action: PileAction) -> Result<(), HostingError> {
        let (tenant, _lock) = (&dir.name, dir.lock()?);
        // The template shows that this is the tenants' namespace. In another there would be nothing
        // to delete, and the claim would be left behind unnoticed.
        let (template, claim) = in_cluster(async |cluster| claim::find(cluster, tenant).await)?;
        if action == PileAction::Purge {
            dir.pile().purge()?;
        }
        let id = dir.id()?;
        if claim.as_ref().is_some_and(|claim| claim::is_earlier_tenants(claim, id.as_deref())) {
            return Ok(());
        }
        if action != PileAction::Purge && claim.is_some_and(|claim| !claim::is_blank(&claim)) {
            let woken = in_cluster(async |it| {
                wake::wake(it, tenant, &template, PodResources::MINIMAL).await
            });
            (woken.map(|(access, link)| RunningPod::new(tenant, access, link)))
                .and_then(|pod| remote::destroy(&pod, dir, action))
                .map_err(|cause| KubernetesError::PileNotSaved(cause.into()))?;
        }
        in_cluster(async |cluster| {
            cluster.remove(ObjectKind::Job, &name_of(tenant)).await?;
            cluster.remove(ObjectKind::Claim, &name_of(tenant)).await
        })
    }
}

/// A tenant's pod, which stays up while this lives.
struct RunningPod {
    job: String,
    access: PodAccess,
    _hold: PodStream,
}

impl RunningPod {
    fn new(tenant: &TenantName, access: PodAccess, hold: PodStream) -> Self {
        Self { job: name_of(tenant), access, _hold: hold }
    }

    fn of(tenant: &TenantConfig) -> Result<Self, HostingError> {
        let (name, resources) = (&tenant.dir.name, PodResources::of(&tenant.policy)?);
        let last = known_pods().remove(name);
        let runtime = runtime().map_err(KubernetesError::Link)?;
        let reached = last.and_then(|it| Some((runtime.block_on(it.dial()).ok()?, it)));
        let pod = match reached {
            Some((link, access)) => Self::new(name, access, link),
            None => Self::through_the_cluster(tenant, resources)?,
        };
        known_pods().insert(name.clone(), pod.access.clone());
        Ok(pod)
    }

    fn through_the_cluster(
        tenant: &TenantConfig,
        resources: PodResources,
    ) -> Result<Self, HostingError> {
        let (name, _lock) = (&tenant.dir.name, tenant.dir.lock()?);
        tenant.dir.refuse_if_suspended()?;
        let (claim, (access, link)) = in_cluster(async |cluster| {
            let (template, claim) = claim::find(cluster, name).await?;
            // A new claim would pass the loss off as an empty root.
            let claim =
                claim.filter(|it| !claim::is_earlier_tenants(it, tenant.record.id.as_deref()));
            let claim = claim.ok_or_else(|| KubernetesError::ClaimGone(name_of(name)))?;
            claim::grow(cluster, &claim, resources).await;
            Ok((claim, wake::wake(cluster, name, &template, resources).await?))
        })?;
        let pod = Self::new(name, access, link);
        if claim::is_blank(&claim) {
            remote::provision(&pod, tenant)?;
            in_cluster(async |cluster| claim::mark_as_used(cluster, &claim).await)?;
        }
        Ok(pod)
    }
}

impl Transport for RunningPod {
    fn program(&self, request: &str, terminal: bool) -> Program {
        Program::new(THIS_PROGRAM)
            .args(["hosted", "pod-link", request])
            .args(terminal.then_some("--terminal"))
            .envs([(relay::ACCESS_VARIABLE, serde_json::json!(self.access).to_string())])
    }

    fn controller_id(&self) -> &str {
        POD_CONTROLLER_ID
    }

    /// The volume claim's annotation has been checked instead.
    fn id_of(&self, _: &TenantDir) -> Result<Option<String>, HostingError> {
        Ok(None)
    }

    fn label(&self) -> String {
        format!("the pod of job {} at {}", self.job, self.access.address)
    }
}

/// The last known address and keys of each tenant's pod. The gateway opens a new link after every
/// pause; with this cache, that needs no call to the API server while the pod runs.
fn known_pods() -> MutexGuard<'static, BTreeMap<TenantName, PodAccess>> {
    static PODS: Mutex<BTreeMap<TenantName, PodAccess>> = Mutex::new(BTreeMap::new());
    PODS.lock()
}

fn in_cluster<T>(
    work: impl AsyncFnOnce(&Cluster) -> Result<T, KubernetesError>,
) -> Result<T, HostingError> {
    let runtime = runtime().map_err(KubernetesError::Link)?;
    Ok(runtime.block_on(async { work(Cluster::shared().await?).await })?)
}

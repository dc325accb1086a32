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
mod relay;
mod wake;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::os::unix::net::UnixStream;
use std::sync::{LazyLock, Mutex, MutexGuard};

use tokio::runtime::Runtime;

pub(crate) use error::KubernetesError;
pub(crate) use relay::relay;

use self::cluster::{Cluster, Kind};
use self::keys::{Link, Ticket};
use self::objects::{Needs, Owner, name_of};
use super::remote::{self, Route};
use super::{Backend, BackendError, Hosted, PileFate, lock};
use crate::hosting::database::TenantName;
use crate::hosting::tenants::{Folder, Hosting, HostingError, Program};

/// A volume has one tenant, and is found again by a gateway that has lost its state.
const SITE: &str = "pod";
/// Still this program after an upgrade has replaced its file.
const THIS_PROGRAM: &str = "/proc/self/exe";

pub(super) struct Kubernetes;

impl Backend for Kubernetes {
    /// Starts no pod: that waits for the tenant's first call.
    fn provision(&self, tenant: &Hosted) -> Result<(), BackendError> {
        let (name, needs) = (tenant.folder.name(), Needs::of(&tenant.policy)?);
        // Otherwise the seed is the gateway's to choose, at the first start.
        if tenant.record.policy.is_some() {
            tenant.hosting.pile(name).create(tenant.policy.tenant.pile_seed.as_deref())?;
        }
        let owner = Owner { site: tenant.hosting.site()?, id: tenant.record.id.clone() };
        in_cluster(async |cluster| claim::provision(cluster, name, &owner, needs).await)
    }

    fn connect(&self, tenant: &Hosted) -> Result<UnixStream, BackendError> {
        remote::connect(&Awake::of(tenant)?, tenant)
    }

    fn worker(&self, tenant: &Hosted, command: &[String]) -> Result<Program, BackendError> {
        remote::worker(&Awake::of(tenant)?, tenant, command)
    }

    fn attach(&self, tenant: &Hosted, command: &[OsString]) -> Result<Program, BackendError> {
        remote::attach(&Awake::of(tenant)?, tenant, command)
    }

    fn is_live(&self, folder: &Folder) -> Result<bool, BackendError> {
        let job = in_cluster(async |it| it.get(Kind::Job, &name_of(folder.name())).await)?;
        Ok(job.as_ref().is_some_and(wake::is_active))
    }

    /// The cluster removes what a pod leaves.
    fn tidy(&self, _: &Folder) -> Result<bool, BackendError> {
        Ok(false)
    }

    fn destroy(
        &self,
        hosting: &Hosting,
        folder: &Folder,
        fate: PileFate,
    ) -> Result<(), BackendError> {
        let (tenant, _nobody_wakes_it) = (folder.name(), folder.lock()?);
        // The template shows that this is the tenants' namespace. In another there would be nothing
        // to delete, and the claim would be left behind unnoticed.
        let (template, claim) = in_cluster(async |cluster| claim::find(cluster, tenant).await)?;
        if fate == PileFate::Purge {
            hosting.pile(tenant).purge()?;
        }
        let id = folder.id()?;
        if claim.as_ref().is_some_and(|claim| claim::is_anothers(claim, id.as_deref())) {
            return Ok(());
        }
        if fate != PileFate::Purge && claim.is_some_and(|claim| !claim::is_blank(&claim)) {
            let woken =
                in_cluster(async |it| wake::wake(it, tenant, &template, Needs::LEAST).await);
            (woken.map(|(ticket, link)| Awake::new(tenant, ticket, link)))
                .and_then(|pod| remote::destroy(&pod, hosting, folder, fate))
                .map_err(|cause| KubernetesError::PileNotSaved(cause.into()))?;
        }
        in_cluster(async |cluster| {
            cluster.remove(Kind::Job, &name_of(tenant)).await?;
            cluster.remove(Kind::Claim, &name_of(tenant)).await
        })
    }
}

/// A tenant's pod, which stays up while this lives.
struct Awake {
    job: String,
    ticket: Ticket,
    _hold: Link,
}

impl Awake {
    fn new(tenant: &TenantName, ticket: Ticket, hold: Link) -> Self {
        Self { job: name_of(tenant), ticket, _hold: hold }
    }

    fn of(tenant: &Hosted) -> Result<Self, BackendError> {
        let (name, needs) = (tenant.folder.name(), Needs::of(&tenant.policy)?);
        let last = tickets().remove(name);
        let runtime = runtime().map_err(KubernetesError::Link)?;
        let reached = last.and_then(|it| Some((runtime.block_on(it.dial()).ok()?, it)));
        let pod = match reached {
            Some((link, ticket)) => Self::new(name, ticket, link),
            None => Self::through_the_cluster(tenant, needs)?,
        };
        tickets().insert(name.clone(), pod.ticket.clone());
        Ok(pod)
    }

    fn through_the_cluster(tenant: &Hosted, needs: Needs) -> Result<Self, BackendError> {
        let (name, _only_waker) = (tenant.folder.name(), tenant.folder.lock()?);
        let (claim, (ticket, link)) = in_cluster(async |cluster| {
            let (template, claim) = claim::find(cluster, name).await?;
            // A new claim would pass the loss off as an empty root.
            let claim = claim.filter(|it| !claim::is_anothers(it, tenant.record.id.as_deref()));
            let claim = claim.ok_or_else(|| KubernetesError::ClaimGone(name_of(name)))?;
            claim::grow(cluster, &claim, needs).await;
            Ok((claim, wake::wake(cluster, name, &template, needs).await?))
        })?;
        let pod = Self::new(name, ticket, link);
        if claim::is_blank(&claim) {
            remote::provision(&pod, tenant)?;
            in_cluster(async |cluster| claim::mark_as_used(cluster, &claim).await)?;
        }
        Ok(pod)
    }
}

impl Route for Awake {
    fn program(&self, request: &str, terminal: bool) -> Program {
        Program::new(THIS_PROGRAM)
            .args(["hosted", "pod-link", request])
            .args(terminal.then_some("--terminal"))
            .envs([(relay::TICKET_VARIABLE, serde_json::json!(self.ticket).to_string())])
    }

    fn site(&self) -> &str {
        SITE
    }

    /// The claim has said whose it is.
    fn id_of(&self, _: &Folder) -> Result<Option<String>, HostingError> {
        Ok(None)
    }

    fn label(&self) -> String {
        format!("the pod of job {} at {}", self.job, self.ticket.address)
    }
}

/// The last way to each tenant's pod, at most one a tenant. The gateway links anew after every
/// pause, and with this an awake tenant neither loads nor needs the API server.
fn tickets() -> MutexGuard<'static, BTreeMap<TenantName, Ticket>> {
    static TICKETS: Mutex<BTreeMap<TenantName, Ticket>> = Mutex::new(BTreeMap::new());
    lock(&TICKETS)
}

fn in_cluster<T>(
    work: impl AsyncFnOnce(&Cluster) -> Result<T, KubernetesError>,
) -> Result<T, BackendError> {
    let runtime = runtime().map_err(KubernetesError::Link)?;
    Ok(runtime.block_on(async { work(Cluster::shared().await?).await })?)
}

/// Callers work on their own threads. Its one thread serves the connections that they share.
fn runtime() -> io::Result<&'static Runtime> {
    static RUNTIME: LazyLock<io::Result<Runtime>> = LazyLock::new(|| {
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()
    });
    RUNTIME.as_ref().map_err(io::Error::other)
}

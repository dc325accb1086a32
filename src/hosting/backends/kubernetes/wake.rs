//! From a tenant's name to a link to its pod.
//!
//! Each step reads the cluster and makes the one next change, so a step that is cut short, or a pod
//! that ends just then, needs no case of its own.

use kube::api::ListParams;
use serde_json::Value;

use super::cluster::{Cluster, ObjectKind, Poller, is_terminating, text};
use super::error::KubernetesError;
use super::keys::{self, PodAccess, PodStream};
use super::objects::{self, DIGEST, PodResources, SECRET, annotation, name_of};
use crate::child::one_line;
use crate::hosting::tenants::TenantName;

/// Why a container waits, where more waiting is unlikely to help.
const FATAL_REASONS: [&str; 7] = [
    "CrashLoopBackOff",
    "CreateContainerConfigError",
    "CreateContainerError",
    "ErrImageNeverPull",
    "ImagePullBackOff",
    "InvalidImageName",
    "RunContainerError",
];

enum PodStatus {
    Reached(Box<(PodAccess, PodStream)>),
    Waiting(String),
    Broken(String),
}

struct PodStarter<'a> {
    cluster: &'a Cluster,
    tenant: &'a TenantName,
    resources: PodResources,
    template: &'a Value,
}

/// The caller holds the tenant's lock, so a job without its Secret is nobody's work in progress.
pub(super) async fn wake(
    cluster: &Cluster,
    tenant: &TenantName,
    template: &Value,
    resources: PodResources,
) -> Result<(PodAccess, PodStream), KubernetesError> {
    let starter = PodStarter { cluster, tenant, resources, template };
    let (job, mut poller) = (name_of(tenant), Poller::new());
    loop {
        let state = match starter.step(&job).await? {
            PodStatus::Reached(reached) => return Ok(*reached),
            PodStatus::Broken(cause) => return Err(KubernetesError::Broken { job, cause }),
            PodStatus::Waiting(state) => state,
        };
        if !poller.pause().await {
            return Err(KubernetesError::Slow { job, state });
        }
    }
}

pub(super) fn is_active(job: &Value) -> bool {
    let has_ended = |it: &Value| matches!(text(&it["type"]), "Complete" | "Failed");
    !is_terminating(job) && !conditions(job).any(|it| has_ended(it) && it["status"] == "True")
}

impl PodStarter<'_> {
    async fn step(&self, name: &str) -> Result<PodStatus, KubernetesError> {
        let Some(job) = self.cluster.get(ObjectKind::Job, name).await? else {
            if let Some(job) = self.cluster.create(ObjectKind::Job, &self.wanted_job()?).await? {
                self.make_secret(&job).await?;
            }
            return Ok(PodStatus::Waiting("its job is new".into()));
        };
        if !is_active(&job) {
            return self.replace(&job).await;
        }
        let Some(secret) = self.cluster.get(ObjectKind::Secret, annotation(&job, SECRET)).await?
        else {
            // Whoever made the job was killed just after, or somebody has deleted the keys that a
            // running pod holds. No link to it can be made again either way.
            return self.replace(&job).await;
        };
        let pod = self.pod_of(&job).await?;
        if let Some(address) = pod.as_ref().and_then(address_if_running) {
            let access = PodAccess::new(address, &secret);
            return Ok(match access.dial().await {
                Ok(link) => PodStatus::Reached(Box::new((access, link))),
                Err(error) => PodStatus::Waiting(format!("it runs, but {address} says: {error}")),
            });
        }
        // Nothing runs, so nothing is lost, and a mended template or policy counts at once.
        if annotation(&job, DIGEST) != annotation(&self.wanted_job()?, DIGEST) {
            return self.replace(&job).await;
        }
        match pod {
            Some(pod) => Ok(why_not_running(&pod)),
            None => self.why_no_pod(&job).await,
        }
    }

    fn wanted_job(&self) -> Result<Value, KubernetesError> {
        let random = getrandom::u64().map_err(std::io::Error::other)?;
        let secret = format!("{}-{random:016x}", name_of(self.tenant));
        Ok(objects::job(self.tenant, self.template, self.resources, &secret))
    }

    async fn make_secret(&self, job: &Value) -> Result<(), KubernetesError> {
        let secret = objects::secret(self.tenant, job, keys::generate()?);
        self.cluster.create(ObjectKind::Secret, &secret).await.map(drop)
    }

    async fn replace(&self, job: &Value) -> Result<PodStatus, KubernetesError> {
        if !is_terminating(job) {
            self.cluster.delete(ObjectKind::Job, job).await?;
        }
        Ok(PodStatus::Waiting("the pod before it is still ending".into()))
    }

    async fn pod_of(&self, job: &Value) -> Result<Option<Value>, KubernetesError> {
        let owner = format!("batch.kubernetes.io/controller-uid={}", text(&job["metadata"]["uid"]));
        // From the server's cache: a stale answer costs one more step.
        let pods =
            self.cluster.list(ObjectKind::Pod, ListParams::default().labels(&owner).match_any());
        let has_ended =
            |pod: &Value| matches!(text(&pod["status"]["phase"]), "Succeeded" | "Failed");
        Ok(pods.await?.into_iter().find(|pod| !is_terminating(pod) && !has_ended(pod)))
    }

    /// A quota or an admission policy that refuses the pod shows only in an event.
    async fn why_no_pod(&self, job: &Value) -> Result<PodStatus, KubernetesError> {
        let uid = text(&job["metadata"]["uid"]);
        let about = ListParams::default().fields(&format!("involvedObject.uid={uid}"));
        let events = self.cluster.list(ObjectKind::Event, about).await?;
        Ok(match events.last().filter(|event| event["reason"] == "FailedCreate") {
            Some(refusal) => PodStatus::Broken(printable(&refusal["message"])),
            None => PodStatus::Waiting("the job controller has made no pod".into()),
        })
    }
}

fn container(pod: &Value) -> &Value {
    &pod["status"]["containerStatuses"][0]
}

fn conditions(object: &Value) -> impl Iterator<Item = &Value> {
    object["status"]["conditions"].as_array().into_iter().flatten()
}

fn address_if_running(pod: &Value) -> Option<std::net::IpAddr> {
    container(pod)["state"].get("running")?;
    text(&pod["status"]["podIP"]).parse().ok()
}

fn why_not_running(pod: &Value) -> PodStatus {
    let waiting = &container(pod)["state"]["waiting"];
    let reason = text(&waiting["reason"]);
    if FATAL_REASONS.contains(&reason) {
        let last_message = container(pod)["lastState"]["terminated"].get("message");
        let account = printable(last_message.unwrap_or(&waiting["message"]));
        return PodStatus::Broken(format!("{reason}: {account}"));
    }
    let unmet = conditions(pod).find(|it| it["status"] == "False" && it["message"].is_string());
    PodStatus::Waiting(unmet.map_or("it is pending".into(), |it| printable(&it["message"])))
}

/// What a container wrote goes to the operator's terminal and log.
fn printable(message: &Value) -> String {
    one_line(text(message))
}

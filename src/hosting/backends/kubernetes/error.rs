use std::io;

use kube::core::Status;

use crate::hosting::tenants::HostingError;

#[derive(Debug, thiserror::Error)]
pub(crate) enum KubernetesError {
    #[error("found no cluster to use; set KUBECONFIG, or run in one: {0}")]
    NoCluster(Box<kube::Error>),
    #[error("{0:?} is no name of a namespace; set PLAYGROUND_KUBE_NAMESPACE")]
    BadNamespace(String),
    #[error("can't reach the API server at {server}: {cause}")]
    Unreachable { server: String, cause: String },
    #[error("the API server won't {verb} {resource}: {}", status.message)]
    Refused { verb: &'static str, resource: &'static str, status: Box<Status> },
    #[error(
        "namespace {0} has no pod template `playground-tenant`: apply deploy/kubernetes, \
         or set PLAYGROUND_KUBE_NAMESPACE"
    )]
    NoTemplate(String),
    #[error("a tenant's volume is sized by limits.disk: set it in policy `{0}`")]
    NoDisk(String),
    #[error(
        "the tenant's volume claim {0} has gone; restore it, or destroy the tenant and create it again"
    )]
    ClaimGone(String),
    #[error(
        "the volume claim {0} holds the files of an earlier tenant of this name. Delete it, choose \
         another name, or hand the files over: `kubectl annotate pvc {0} playground/site-`"
    )]
    Forgotten(String),
    #[error("{0} is still being deleted; see `kubectl describe`, and then run this again")]
    Lingers(String),
    #[error("the pod of job {job} can't start: {cause}")]
    Broken { job: String, cause: String },
    #[error("the pod of job {job} isn't up yet, and may still come: {state}")]
    Slow { job: String, state: String },
    #[error("can't use the keys in the pod's Secret: {0}")]
    Keys(io::Error),
    #[error("the link to the tenant's pod failed: {0}")]
    Link(#[from] io::Error),
    #[error("the tenant's files stay, because its pile can't be saved (--purge gives it up): {0}")]
    PileNotSaved(Box<HostingError>),
}

impl From<KubernetesError> for HostingError {
    fn from(error: KubernetesError) -> Self {
        Self::Backend(Box::new(error))
    }
}

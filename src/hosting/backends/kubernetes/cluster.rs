//! The API server, for the few kinds and verbs that deploy/kubernetes/rbac.yaml grants.
//!
//! Objects are plain JSON: a field of the operator's template that this build has never heard of
//! still reaches the pod.

use std::time::Duration;

use kube::api::{
    DeleteParams, GetParams, ListParams, Patch, PatchParams, PostParams, Preconditions,
};
use kube::core::{Request, request};
use kube::{Client, Config};
use serde_json::Value;
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep, timeout};

use super::error::KubernetesError;

const NAMESPACE_VARIABLE: &str = "PLAYGROUND_KUBE_NAMESPACE";
/// Covers the client's own retries of a 429.
const ANSWER_WAIT: Duration = Duration::from_secs(15);
/// Less than the gateway waits for the supervisor.
const POLL_TIMEOUT: Duration = Duration::from_secs(90);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(super) enum ObjectKind {
    Claim,
    Event,
    Job,
    Pod,
    Secret,
    Template,
}

impl ObjectKind {
    fn resource(self) -> &'static str {
        match self {
            Self::Claim => "persistentvolumeclaims",
            Self::Event => "events",
            Self::Job => "jobs",
            Self::Pod => "pods",
            Self::Secret => "secrets",
            Self::Template => "podtemplates",
        }
    }
}

pub(super) struct Cluster {
    client: Client,
    server: String,
    pub(super) namespace: String,
}

impl Cluster {
    /// The cluster of the kubeconfig's current context, or else the one that we run in.
    pub(super) async fn shared() -> Result<&'static Self, KubernetesError> {
        static SHARED: OnceCell<Cluster> = OnceCell::const_new();
        SHARED.get_or_try_init(Self::open).await
    }

    async fn open() -> Result<Self, KubernetesError> {
        let unusable = |cause| KubernetesError::NoCluster(Box::new(cause));
        let config = Config::infer().await.map_err(kube::Error::InferConfig).map_err(unusable)?;
        let chosen = std::env::var_os(NAMESPACE_VARIABLE).filter(|it| !it.is_empty());
        let namespace =
            chosen.map_or(config.default_namespace.clone(), |it| it.display().to_string());
        // It goes into every URL.
        if !namespace.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-')) {
            return Err(KubernetesError::BadNamespace(namespace));
        }
        let server = config.cluster_url.to_string();
        Ok(Self { client: config.try_into().map_err(unusable)?, server, namespace })
    }

    pub(super) async fn get(&self, kind: ObjectKind, name: &str) -> ApiResult<Option<Value>> {
        let request = self.at(kind).get(name, &GetParams::default());
        unless(404, self.send("get", kind, request).await)
    }

    pub(super) async fn list(&self, kind: ObjectKind, choice: ListParams) -> ApiResult<Vec<Value>> {
        let mut list = self.send("list", kind, self.at(kind).list(&choice)).await?;
        Ok(list["items"].as_array_mut().map(std::mem::take).unwrap_or_default())
    }

    /// Nothing, if the name is taken.
    pub(super) async fn create(
        &self,
        kind: ObjectKind,
        object: &Value,
    ) -> ApiResult<Option<Value>> {
        let request = self.at(kind).create(&PostParams::default(), object.to_string().into());
        unless(409, self.send("create", kind, request).await)
    }

    pub(super) async fn merge(&self, kind: ObjectKind, name: &str, change: Value) -> ApiResult<()> {
        let request = self.at(kind).patch(name, &PatchParams::default(), &Patch::Merge(change));
        self.send("patch", kind, request).await.map(drop)
    }

    /// Deletes this very object, never a successor of the same name. It stays, marked, until what
    /// it owns has gone.
    pub(super) async fn delete(&self, kind: ObjectKind, object: &Value) -> ApiResult<()> {
        let uid = Some(text(&object["metadata"]["uid"]).to_owned());
        let only = Preconditions { uid, resource_version: None };
        let how = DeleteParams::foreground().preconditions(only);
        let request = self.at(kind).delete(text(&object["metadata"]["name"]), &how);
        unless(409, unless(404, self.send("delete", kind, request).await)).map(drop)
    }

    /// Deletes the object if there is one, and waits until it has gone.
    pub(super) async fn remove(&self, kind: ObjectKind, name: &str) -> ApiResult<()> {
        let mut poller = Poller::new();
        while let Some(object) = self.get(kind, name).await? {
            if !is_terminating(&object) {
                self.delete(kind, &object).await?;
            }
            if !poller.pause().await {
                return Err(KubernetesError::Lingers(format!("{}/{name}", kind.resource())));
            }
        }
        Ok(())
    }

    fn at(&self, kind: ObjectKind) -> Request {
        let group = if matches!(kind, ObjectKind::Job) { "apis/batch/v1" } else { "api/v1" };
        Request::new(format!("/{group}/namespaces/{}/{}", self.namespace, kind.resource()))
    }

    async fn send(
        &self,
        verb: &'static str,
        kind: ObjectKind,
        request: Result<http::Request<Vec<u8>>, request::Error>,
    ) -> ApiResult<Value> {
        let ask = async { self.client.request(request.map_err(kube::Error::BuildRequest)?).await };
        let cause = match timeout(ANSWER_WAIT, ask).await {
            Ok(Ok(object)) => return Ok(object),
            Ok(Err(kube::Error::Api(status))) => {
                return Err(KubernetesError::Refused { verb, resource: kind.resource(), status });
            }
            Ok(Err(error)) => root_cause(&error).to_string(),
            Err(_) => format!("no answer in {ANSWER_WAIT:?}"),
        };
        Err(KubernetesError::Unreachable { server: self.server.clone(), cause })
    }
}

type ApiResult<T> = Result<T, KubernetesError>;

fn unless<T>(code: u16, answer: ApiResult<T>) -> ApiResult<Option<T>> {
    match answer {
        Err(KubernetesError::Refused { status, .. }) if status.code == code => Ok(None),
        other => other.map(Some),
    }
}

/// The client's own errors name only its layers.
fn root_cause<'a>(error: &'a (dyn std::error::Error + 'static)) -> &'a dyn std::error::Error {
    error.source().map_or(error, root_cause)
}

/// A string field, which is empty where it is absent.
pub(super) fn text(field: &Value) -> &str {
    field.as_str().unwrap_or_default()
}

pub(super) fn is_terminating(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

/// Paces a wait for the cluster, and bounds it.
pub(super) struct Poller {
    since: Instant,
}

impl Poller {
    pub(super) fn new() -> Self {
        Self { since: Instant::now() }
    }

    /// Says whether to look again. A pause adds at most a quarter to the wait so far.
    pub(super) async fn pause(&mut self) -> bool {
        sleep((self.since.elapsed() / 4).clamp(FIRST_PAUSE, LONGEST_PAUSE)).await;
        self.since.elapsed() < POLL_TIMEOUT
    }
}

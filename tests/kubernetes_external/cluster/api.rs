//! A blocking client of the API server, with one identity.

use std::path::Path;
use std::sync::LazyLock;

use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::core::Status;
use serde_json::Value;
use tokio::runtime::Runtime;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

#[derive(Clone)]
pub struct Api(kube::Client);

impl Api {
    pub fn new(kubeconfig: &Path) -> Self {
        let (file, options) =
            (Kubeconfig::read_from(kubeconfig).unwrap(), KubeConfigOptions::default());
        RUNTIME.block_on(async {
            let mut config = kube::Config::from_custom_kubeconfig(file, &options).await.unwrap();
            config.proxy_url = None;
            Self(config.try_into().unwrap())
        })
    }

    /// A PATCH is a merge patch. A failure to connect has the code 0.
    pub fn try_send(&self, method: &str, path: &str, body: &Value) -> Result<Value, Box<Status>> {
        let kind =
            if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let request =
            http::Request::builder().method(method).uri(path).header("content-type", kind);
        let body = if body.is_null() { Vec::new() } else { body.to_string().into() };
        match RUNTIME.block_on(self.0.request_text(request.body(body).unwrap())) {
            Ok(text) => Ok(serde_json::from_str(&text).unwrap_or(text.into())),
            Err(kube::Error::Api(status)) => Err(status),
            Err(other) => Err(Status::failure(&other.to_string(), "").boxed()),
        }
    }

    #[track_caller]
    pub fn send(&self, method: &str, path: &str, body: &Value) -> Value {
        match self.try_send(method, path, body) {
            Ok(answer) => answer,
            Err(refusal) => panic!("{method} {path}: {}", refusal.message),
        }
    }

    pub fn get(&self, path: &str) -> Option<Value> {
        self.try_send("GET", path, &Value::Null).ok()
    }

    #[track_caller]
    pub fn list(&self, path: &str) -> Vec<Value> {
        items(&self.send("GET", path, &Value::Null)["items"]).cloned().collect()
    }
}

/// The URL of a namespace's objects of one kind, or of `kind/name`.
pub fn path(namespace: &str, resource: &str) -> String {
    let group = match resource.split(['/', '?']).next().unwrap() {
        "jobs" => "apis/batch/v1",
        "networkpolicies" => "apis/networking.k8s.io/v1",
        _ => "api/v1",
    };
    format!("/{group}/namespaces/{namespace}/{resource}")
}

pub fn text(field: &Value) -> &str {
    field.as_str().unwrap_or_default()
}

pub fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

pub fn uid(object: &Value) -> &str {
    text(&object["metadata"]["uid"])
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

//! Each state directory gets a namespace of its own, and the shipped service account's rights.

use std::path::PathBuf;

use serde_json::Value;

use super::cluster::{CLUSTER, name, path, text};
use crate::harness::Hosting;
use crate::support::{Client, Fixture};

pub const SHARES_PILES: bool = false;

pub fn flags(hosting: &Hosting) -> Vec<String> {
    hosting.namespace();
    vec!["--backend=kubernetes".into()]
}

/// A pod runs as its own user, whoever the operator is.
pub fn fixtures() -> Vec<Fixture> {
    vec![Fixture::ordinary()]
}

impl Hosting {
    pub fn kubeconfig(&self) -> PathBuf {
        self.fixture.home.join(".kube/config")
    }

    pub fn namespace(&self) -> String {
        // Threads of one test take turns.
        let turn = std::fs::File::open(&self.fixture.home).unwrap();
        turn.lock().unwrap();
        if !self.kubeconfig().exists() {
            CLUSTER.write_gateways_kubeconfig(&self.kubeconfig(), &CLUSTER.new_namespace());
        }
        turn.unlock().unwrap();
        let config: Value =
            serde_json::from_slice(&std::fs::read(self.kubeconfig()).unwrap()).unwrap();
        text(&config["contexts"][0]["context"]["namespace"]).to_owned()
    }

    /// The tenant's pod stays up for as long as the client lives.
    pub fn wake(&self, tenant: &str) -> Client {
        Client::start(self.mcp().args(["--tenant", tenant]))
    }

    pub fn url(&self, resource: &str) -> String {
        path(&self.namespace(), resource)
    }

    pub fn objects(&self, kind: &str) -> Vec<Value> {
        CLUSTER.admin.list(&self.url(kind))
    }

    /// The tenant's one object of that kind.
    #[track_caller]
    pub fn object(&self, kind: &str, tenant: &str) -> Value {
        let found = self.objects(&format!("{kind}?labelSelector=playground/tenant={tenant}"));
        assert_eq!(found.len(), 1, "{kind}: {found:?}");
        found[0].clone()
    }

    /// As the cluster's administrator.
    #[track_caller]
    pub fn delete(&self, kind: &str, tenant: &str) {
        let object = format!("{kind}/{}", name(&self.object(kind, tenant)));
        CLUSTER.admin.send("DELETE", &self.url(&object), &Value::Null);
    }

    pub fn edit_template(&self, edit: impl FnOnce(&mut Value)) {
        let url = self.url("podtemplates/playground-tenant");
        let mut template = CLUSTER.admin.get(&url).unwrap();
        edit(&mut template);
        CLUSTER.admin.send("PUT", &url, &template);
    }

    pub fn has_nothing_awake(&self) -> bool {
        ["jobs", "pods", "secrets"].iter().all(|kind| self.objects(kind).is_empty())
    }
}

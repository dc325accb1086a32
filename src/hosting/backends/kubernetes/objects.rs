//! A tenant's objects in the cluster, as plain data.
//!
//! The claim lasts as long as the tenant. The Job exists only while the tenant is awake: its pod
//! ends by itself when idle, and the cluster then removes the Job and the Secret that it owns.

use serde_json::{Value, json};

use super::cluster::text;
use super::error::KubernetesError;
use crate::hosting::tenants::{HostingError, TenantName};
use crate::policy::Policy;

pub(super) const TEMPLATE: &str = "playground-tenant";

/// The controller id inside a pod. It is fixed: a volume has one tenant, and a gateway that has
/// lost its state, and so its own id, must find the files again.
pub(super) const POD_CONTROLLER_ID: &str = "pod";
/// On a claim that its tenant has never been let into, and that therefore holds nothing of value.
pub(super) const BLANK: &str = "playground/blank";
/// On a claim: the id in its tenant's record, and the controller id of the state that keeps it.
pub(super) const ID: &str = "playground/id";
pub(super) const CONTROLLER: &str = "playground/site";
/// On a Job: the name of its Secret, and a digest of the pod that it was made for.
pub(super) const SECRET: &str = "playground/secret";
pub(super) const DIGEST: &str = "playground/digest";
const STORAGE_CLASS: &str = "playground/storage-class";

const DATA: &str = "/var/lib/playground";
const KEYS: &str = "/run/playground-keys";
/// For the pod's own processes, so that the sessions meet their limit before the pod meets its.
const OWN_MEMORY: u64 = 256 << 20;

/// The name of the tenant's claim and Job. Those can't hold `_`, so a hash keeps `a_b` from `a-b`.
pub(super) fn name_of(tenant: &TenantName) -> String {
    let hash = blake3::hash(tenant.as_str().as_bytes()).to_hex();
    format!("{}-{}", tenant.as_str().replace('_', "-"), &hash[..12])
}

/// What a policy asks of the cluster.
#[derive(Clone, Copy)]
pub(super) struct PodResources {
    pub(super) storage: u64,
    memory: u64,
    cpus: Option<f64>,
    egress: bool,
}

impl PodResources {
    pub(super) fn of(policy: &Policy) -> Result<Self, HostingError> {
        if policy.tenant.shared_pile {
            return Err(HostingError::NoSharedPile);
        }
        let disk =
            policy.limits.disk.ok_or_else(|| KubernetesError::NoDisk(policy.name().to_owned()))?;
        Ok(Self {
            storage: disk.saturating_add(policy.checkpoints.budget),
            memory: policy.limits.memory.saturating_add(OWN_MEMORY),
            cpus: policy.limits.cpus,
            egress: !policy.network.is_closed() || !policy.network.credentials.is_empty(),
        })
    }

    /// For a pod that only hands back its pile.
    pub(super) const MINIMAL: Self =
        Self { storage: 0, memory: OWN_MEMORY, cpus: None, egress: false };
}

fn labels(tenant: &TenantName) -> Value {
    json!({ "app.kubernetes.io/managed-by": "playground", "playground/tenant": tenant })
}

/// Whose a claim is.
pub(super) struct ClaimOwner {
    pub(super) controller: String,
    pub(super) id: Option<String>,
}

pub(super) fn claim(
    tenant: &TenantName,
    owner: &ClaimOwner,
    template: &Value,
    resources: PodResources,
) -> Value {
    let name = name_of(tenant);
    let annotations = json!({ BLANK: "true", CONTROLLER: owner.controller, ID: owner.id });
    json!({
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": { "name": name, "labels": labels(tenant), "annotations": annotations },
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "storageClassName": template["metadata"]["annotations"][STORAGE_CLASS],
            "resources": { "requests": { "storage": resources.storage.to_string() } },
        },
    })
}

/// The operator's template, with the tenant's command, limits and volumes. `secret` is a name that
/// no earlier Job has used, so a pod never mounts the keys of the one before it.
pub(super) fn job(
    tenant: &TenantName,
    template: &Value,
    resources: PodResources,
    secret: &str,
) -> Value {
    let mut pod = pod(tenant, template, resources);
    let digest = blake3::hash(pod.to_string().as_bytes()).to_hex();
    let items = super::keys::FOR_THE_POD.map(|key| json!({ "key": key, "path": key }));
    let keys = json!({ "secretName": secret, "items": items, "defaultMode": 0o440 });
    push(&mut pod["spec"]["volumes"], json!({ "name": "keys", "secret": keys }));
    json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {
            "name": name_of(tenant),
            "labels": labels(tenant),
            "annotations": { SECRET: secret, DIGEST: digest.as_str() },
        },
        "spec": {
            "ttlSecondsAfterFinished": 0,
            // Never a second pod on the claim while the first is still ending.
            "podReplacementPolicy": "Failed",
            "template": pod,
        },
    })
}

fn pod(tenant: &TenantName, template: &Value, resources: PodResources) -> Value {
    let mut pod = template["template"].clone();
    let own = labels(tenant).as_object().cloned().unwrap_or_default();
    for (key, value) in own {
        pod["metadata"]["labels"][key] = value;
    }
    pod["metadata"]["labels"]["playground/egress"] = resources.egress.to_string().into();

    let spec = &mut pod["spec"];
    spec["restartPolicy"] = "OnFailure".into();
    let claim = json!({ "claimName": name_of(tenant) });
    push(&mut spec["volumes"], json!({ "name": "data", "persistentVolumeClaim": claim }));

    // The API server takes no template without a container.
    let container = &mut spec["containers"][0];
    container["command"] = json!(["playground", "hosted", "pod", tenant]);
    container["args"] =
        json!(["--state", format!("{DATA}/state"), "--keys", KEYS, "--address", "$(POD_IP)"]);
    container["terminationMessagePolicy"] = "FallbackToLogsOnError".into();
    let address = json!({ "fieldRef": { "fieldPath": "status.podIP" } });
    push(&mut container["env"], json!({ "name": "POD_IP", "valueFrom": address }));
    let mounts = &mut container["volumeMounts"];
    push(mounts, json!({ "name": "data", "mountPath": DATA }));
    push(mounts, json!({ "name": "keys", "mountPath": KEYS, "readOnly": true }));
    let limits = &mut container["resources"]["limits"];
    limits["memory"] = resources.memory.to_string().into();
    if let Some(cpus) = resources.cpus {
        limits["cpu"] = format!("{}m", (cpus * 1000.0).ceil()).into();
    }
    pod
}

pub(super) fn secret(tenant: &TenantName, job: &Value, data: Value) -> Value {
    let metadata = &job["metadata"];
    let owner = json!({
        "apiVersion": "batch/v1", "kind": "Job", "name": metadata["name"], "uid": metadata["uid"],
    });
    json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {
            "name": annotation(job, SECRET),
            "labels": labels(tenant),
            "ownerReferences": [owner],
        },
        // Spares every kubelet a watch.
        "immutable": true,
        "data": data,
    })
}

pub(super) fn annotation<'a>(object: &'a Value, key: &str) -> &'a str {
    text(&object["metadata"]["annotations"][key])
}

fn push(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) => items.push(item),
        _ => *list = json!([item]),
    }
}

/// The bytes in a quantity as the API server spells it: a whole number and perhaps a suffix.
pub(super) fn bytes_in(quantity: &str) -> Option<u64> {
    let number = quantity.trim_end_matches(char::is_alphabetic);
    let suffix = &quantity[number.len()..];
    let power = |suffixes: [&str; 7]| suffixes.iter().position(|it| *it == suffix);
    let decimal = power(["", "k", "M", "G", "T", "P", "E"]).map(|n| 1000_u64.pow(n as u32));
    let binary = power(["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]).map(|n| 1 << (10 * n));
    number.parse::<u64>().ok()?.checked_mul(decimal.or(binary)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_labels_of_the_dns_and_stay_apart() {
        let name = |tenant: &str| name_of(&tenant.parse().unwrap());
        assert_ne!(name("a_b"), name("a-b"));
        assert!(!name("a__b").contains('_'));
        assert!(name(&"a".repeat(TenantName::MAX_LEN)).len() <= 57, "a pod's name adds six");
    }

    #[test]
    fn quantities_are_read_or_left_alone() {
        assert_eq!(bytes_in("12Gi"), Some(12 << 30));
        assert_eq!(bytes_in("5G"), Some(5_000_000_000));
        assert_eq!(bytes_in("12884901888"), Some(12 << 30));
        for other in ["", "1500m", "1e3", "Gi", "99Ei"] {
            assert_eq!(bytes_in(other), None, "{other}");
        }
    }
}

//! A tenant's volume claim. Only `destroy` deletes one, and only `user create` makes one.

use serde_json::{Value, json};

use super::KubernetesError;
use super::cluster::{Cluster, Kind, is_leaving, text};
use super::objects::{self, BLANK, Needs, TEMPLATE, annotation, bytes_in, name_of};
use crate::tenant::TenantName;

async fn template(cluster: &Cluster) -> Result<Value, KubernetesError> {
    let found = cluster.get(Kind::Template, TEMPLATE).await?;
    found.ok_or_else(|| KubernetesError::NoTemplate(cluster.namespace.clone()))
}

/// Makes the claim, or takes over the one that is there, with its files.
pub(super) async fn provision(
    cluster: &Cluster,
    tenant: &TenantName,
    needs: Needs,
) -> Result<(), KubernetesError> {
    let wanted = objects::claim(tenant, &template(cluster).await?, needs);
    let is_there = cluster.create(Kind::Claim, &wanted).await?.is_some()
        || find(cluster, tenant).await?.1.is_some();
    let name = name_of(tenant);
    is_there.then_some(()).ok_or(KubernetesError::Lingers(format!("the volume claim {name}")))
}

/// The pod template, and the tenant's claim unless that has gone or is going.
pub(super) async fn find(
    cluster: &Cluster,
    tenant: &TenantName,
) -> Result<(Value, Option<Value>), KubernetesError> {
    let template = template(cluster).await?;
    let claim = cluster.get(Kind::Claim, &name_of(tenant)).await?;
    Ok((template, claim.filter(|claim| !is_leaving(claim))))
}

pub(super) fn is_blank(claim: &Value) -> bool {
    !annotation(claim, BLANK).is_empty()
}

pub(super) async fn mark_as_used(cluster: &Cluster, claim: &Value) -> Result<(), KubernetesError> {
    let change = json!({ "metadata": { "annotations": { BLANK: null } } });
    cluster.merge(Kind::Claim, text(&claim["metadata"]["name"]), change).await
}

/// A volume that stays smaller than the quota is stricter, so its tenant may still start.
pub(super) async fn grow(cluster: &Cluster, claim: &Value, needs: Needs) {
    let name = text(&claim["metadata"]["name"]);
    let size = bytes_in(text(&claim["spec"]["resources"]["requests"]["storage"]));
    if size.is_some_and(|size| size < needs.storage) {
        let requests = json!({ "storage": needs.storage.to_string() });
        let change = json!({ "spec": { "resources": { "requests": requests } } });
        if let Err(error) = cluster.merge(Kind::Claim, name, change).await {
            tracing::warn!("volume {name} is smaller than its tenant's policy allows: {error}");
        }
    }
}

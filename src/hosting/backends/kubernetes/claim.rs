//! A tenant's volume claim. Only `destroy` deletes one, and only `user create` makes one.

use serde_json::{Value, json};

use super::cluster::{Cluster, ObjectKind, is_terminating, text};
use super::error::KubernetesError;
use super::objects::{
    self, BLANK, CONTROLLER, ClaimOwner, ID, PodResources, TEMPLATE, annotation, bytes_in, name_of,
};
use crate::hosting::tenants::TenantName;

async fn template(cluster: &Cluster) -> Result<Value, KubernetesError> {
    let found = cluster.get(ObjectKind::Template, TEMPLATE).await?;
    found.ok_or_else(|| KubernetesError::NoTemplate(cluster.namespace.clone()))
}

/// Makes the claim, or finds it. One that another state directory made is taken over with its
/// files, which is how a gateway that has lost its state recovers.
pub(super) async fn provision(
    cluster: &Cluster,
    tenant: &TenantName,
    owner: &ClaimOwner,
    resources: PodResources,
) -> Result<(), KubernetesError> {
    let wanted = objects::claim(tenant, owner, &template(cluster).await?, resources);
    if cluster.create(ObjectKind::Claim, &wanted).await?.is_some() {
        return Ok(());
    }
    let name = name_of(tenant);
    let Some(found) = find(cluster, tenant).await?.1 else {
        return Err(KubernetesError::Lingers(format!("the volume claim {name}")));
    };
    if is_earlier_tenants(&found, owner.id.as_deref())
        && annotation(&found, CONTROLLER) == owner.controller
    {
        return Err(KubernetesError::Forgotten(name));
    }
    let change =
        json!({ "metadata": { "annotations": { CONTROLLER: owner.controller, ID: owner.id } } });
    cluster.merge(ObjectKind::Claim, &name, change).await
}

/// A claim that was restored without its annotations goes by its name alone.
pub(super) fn is_earlier_tenants(claim: &Value, id: Option<&str>) -> bool {
    let found = annotation(claim, ID);
    !found.is_empty() && Some(found) != id
}

/// The pod template, and the tenant's claim unless that has gone or is going.
pub(super) async fn find(
    cluster: &Cluster,
    tenant: &TenantName,
) -> Result<(Value, Option<Value>), KubernetesError> {
    let template = template(cluster).await?;
    let claim = cluster.get(ObjectKind::Claim, &name_of(tenant)).await?;
    Ok((template, claim.filter(|claim| !is_terminating(claim))))
}

pub(super) fn is_blank(claim: &Value) -> bool {
    !annotation(claim, BLANK).is_empty()
}

pub(super) async fn mark_as_used(cluster: &Cluster, claim: &Value) -> Result<(), KubernetesError> {
    let change = json!({ "metadata": { "annotations": { BLANK: null } } });
    cluster.merge(ObjectKind::Claim, text(&claim["metadata"]["name"]), change).await
}

/// A volume that stays smaller than the quota is stricter, so its tenant may still start.
pub(super) async fn grow(cluster: &Cluster, claim: &Value, resources: PodResources) {
    let name = text(&claim["metadata"]["name"]);
    let size = bytes_in(text(&claim["spec"]["resources"]["requests"]["storage"]));
    if size.is_some_and(|size| size < resources.storage) {
        let requests = json!({ "storage": resources.storage.to_string() });
        let change = json!({ "spec": { "resources": { "requests": requests } } });
        if let Err(error) = cluster.merge(ObjectKind::Claim, name, change).await {
            tracing::warn!("volume {name} is smaller than its tenant's policy allows: {error}");
        }
    }
}

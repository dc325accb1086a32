//! A tenant's volume claim. Only `destroy` deletes one, and only `user create` makes one.

use serde_json::{Value, json};

use super::KubernetesError;
use super::cluster::{Cluster, Kind, is_leaving, text};
use super::objects::{
    self, BLANK, ID, Needs, Owner, SITE, TEMPLATE, annotation, bytes_in, name_of,
};
use crate::hosting::database::TenantName;

async fn template(cluster: &Cluster) -> Result<Value, KubernetesError> {
    let found = cluster.get(Kind::Template, TEMPLATE).await?;
    found.ok_or_else(|| KubernetesError::NoTemplate(cluster.namespace.clone()))
}

/// Makes the claim, or finds it. One that another state directory made is taken over with its files,
/// which is how a gateway that has lost its state recovers.
pub(super) async fn provision(
    cluster: &Cluster,
    tenant: &TenantName,
    owner: &Owner,
    needs: Needs,
) -> Result<(), KubernetesError> {
    let wanted = objects::claim(tenant, owner, &template(cluster).await?, needs);
    if cluster.create(Kind::Claim, &wanted).await?.is_some() {
        return Ok(());
    }
    let name = name_of(tenant);
    let Some(found) = find(cluster, tenant).await?.1 else {
        return Err(KubernetesError::Lingers(format!("the volume claim {name}")));
    };
    if is_anothers(&found, owner.id.as_deref()) && annotation(&found, SITE) == owner.site {
        return Err(KubernetesError::Forgotten(name));
    }
    let change = json!({ "metadata": { "annotations": { SITE: owner.site, ID: owner.id } } });
    cluster.merge(Kind::Claim, &name, change).await
}

/// A claim that was restored without its annotations goes by its name alone.
pub(super) fn is_anothers(claim: &Value, id: Option<&str>) -> bool {
    let found = annotation(claim, ID);
    !found.is_empty() && Some(found) != id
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

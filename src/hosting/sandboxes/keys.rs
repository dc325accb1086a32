//! Creating and revoking API keys, so that a command that is killed at any step can be run again.

use super::lifecycle::Sandboxes;
use crate::hosting::tenants::{
    BackendKind, HostingError, KeyRecord, TenantName, TenantSecret, Tenants, hosting_policy,
    lasting_name,
};

/// It bounds what a key without a quota can keep, paused or as snapshots.
pub(crate) const DEFAULT_QUOTA: u32 = 10_000;
const DEFAULT_POLICY: &str = "sandbox";

pub(crate) fn create_key(
    tenants: &Tenants,
    name: &TenantName,
    backend: BackendKind,
    policy: Option<&str>,
    max_sandboxes: u32,
) -> Result<TenantSecret, HostingError> {
    if backend != BackendKind::Local {
        return Err(HostingError::NoSandboxes);
    }
    let policy = lasting_name(policy.filter(|it| !it.is_empty()).unwrap_or(DEFAULT_POLICY))?;
    if hosting_policy(Some(&policy))?.tenant.worker.is_some() {
        return Err(HostingError::WorkerInSandbox(policy));
    }
    let lock = tenants.hosting.lock()?;
    if tenants.store.keys()?.iter().any(|key| key.name == *name) {
        return Err(HostingError::KeyExists(name.clone()));
    }
    tenants.hosting.write_key_record(name, &KeyRecord { backend, policy }, &lock)?;
    Ok(tenants.store.add_key(name, max_sandboxes)?)
}

/// Gives the number of sandboxes and snapshots that went with the key: nobody could reach them.
pub(crate) fn revoke_key(tenants: &Tenants, name: &TenantName) -> Result<usize, HostingError> {
    // At once, since a command that waits for a slow remote host may hold the lock.
    let mut was_known = tenants.store.remove_key(name)?;
    let _lock = tenants.hosting.lock()?;
    was_known |= tenants.store.remove_key(name)?;
    was_known |= tenants.hosting.remove_key_record(name)?;
    let mut owned = tenants.hosting.sandboxes()?;
    owned.retain(|(_, origin)| origin.key == *name);
    if !was_known && owned.is_empty() {
        return Err(HostingError::UnknownKey(name.clone()));
    }
    let sandboxes = Sandboxes::new(&tenants.hosting);
    // One that fails spares no other.
    let outcomes: Vec<_> = owned.iter().map(|(id, _)| sandboxes.destroy(id)).collect();
    outcomes.into_iter().collect::<Result<(), _>>().map(|()| owned.len())
}

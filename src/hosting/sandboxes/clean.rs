//! The sandboxes' part of `playground clean`: what a gateway would do, for when none runs.

use super::lifecycle::Sandboxes;
use crate::hosting::tenants::database::{SandboxState, now_ms};
use crate::hosting::tenants::{HostingError, TenantName, Tenants};

/// Destroys those that no client can reach any more. Gives their ids, and then what failed.
pub(crate) fn clean_sandboxes(
    tenants: &Tenants,
) -> Result<(Vec<TenantName>, Vec<String>), HostingError> {
    let (sandboxes, store) = (Sandboxes::new(&tenants.hosting), &tenants.store);
    let (mut destroyed, mut failed) = (Vec::new(), Vec::new());
    for (id, _) in sandboxes.survey()? {
        let is_over = match store.sandbox(id.as_str())? {
            None => store.tenant(&id)?.is_none(),
            Some(it) if it.state == SandboxState::Ending => true,
            Some(it) => it.is_due(now_ms()) && !it.exists_at(now_ms()) && !it.tenant.suspended,
        };
        if is_over {
            match sandboxes.destroy(&id).and_then(|()| Ok(store.remove_sandbox(&id)?)) {
                Ok(()) => destroyed.push(id),
                Err(error) => failed.push(format!("{id}: {error}")),
            }
        }
    }
    Ok((destroyed, failed))
}

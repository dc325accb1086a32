//! The tenant store: who the tenants are, and which secrets stand for them.
//!
//! The gateway can write this database, so nothing in it says how a tenant is run. Policy, uid and
//! backend are in the tenant's folder, which only the operator can write.
#![forbid(unsafe_code)]

mod credentials;
mod invites;
mod name;
mod secret;
mod store;
mod tenants;
#[cfg(test)]
mod tests;

use std::time::{SystemTime, UNIX_EPOCH};

pub(crate) use credentials::{Credential, CredentialKind};
pub(crate) use name::TenantName;
pub(crate) use secret::{Secret, SecretHash};
pub(crate) use store::{Store, StoreError};
pub(crate) use tenants::{Tenant, TenantId};

/// Seconds since the Unix epoch: the store's unit of time.
pub(crate) fn now() -> i64 {
    let since_epoch = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default();
    i64::try_from(since_epoch.as_secs()).unwrap_or(i64::MAX)
}

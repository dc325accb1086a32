//! The tenant store: who the tenants are, and which secrets stand for them.
//!
//! The gateway can write this database, so nothing in it says how a tenant is run. Policy, uid and
//! backend are in the tenant's folder, which only the operator can write.

mod credentials;
mod invites;
mod name;
pub(crate) mod oauth;
mod secret;
mod store;
mod tenants;
#[cfg(test)]
mod tests;

use std::time::{Duration, SystemTime, UNIX_EPOCH};

pub(crate) use credentials::{Credential, CredentialKind};
pub(crate) use name::TenantName;
pub(crate) use secret::{Secret, SecretHash};
pub(crate) use store::{Store, StoreError};
pub(crate) use tenants::{Tenant, TenantId};

/// Seconds since the Unix epoch: the store's unit of time.
pub(crate) fn now() -> i64 {
    let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    i64::try_from(since_epoch.as_secs()).unwrap_or(i64::MAX)
}

/// A stored time, in RFC 3339.
pub(crate) fn timestamp(seconds: i64) -> String {
    const END_OF_YEAR_9999: i64 = 253_402_300_799;
    let since_epoch = Duration::from_secs(seconds.clamp(0, END_OF_YEAR_9999).unsigned_abs());
    humantime::format_rfc3339_seconds(UNIX_EPOCH + since_epoch).to_string()
}

//! The tenant database: who the tenants are, and which secrets stand for them.
//!
//! The gateway can write it, so nothing in it says how a tenant is run.

mod credential;
mod credentials;
mod keys;
mod sandbox;
mod sandboxes;
mod secret;
mod store;
mod tenants;
#[cfg(test)]
mod tests;
mod time;
mod usage;

pub(crate) use credential::{Credential, Label};
pub(crate) use credentials::{Identity, Standing, TenantCredential, redeem_invite};
pub(crate) use keys::ApiKey;
pub(crate) use sandbox::{Sandbox, SandboxNetwork, SandboxSettings, SandboxSize, SandboxState};
pub(crate) use sandboxes::{NewSandbox, NoRoom};
pub(crate) use secret::{SecretHash, TenantSecret};
#[cfg(test)]
pub(crate) use store::migrate;
pub(crate) use store::{Database, DatabaseError};
pub(crate) use tenants::{Tenant, TenantId};
pub(crate) use time::{now, now_ms, timestamp};
pub(crate) use usage::Uses;

//! The supervisor starts tenants' servers for the gateway, and alone keeps root.
//!
//! A request is a tenant's name. All else comes from the tenant's folder and from policy files,
//! none of which the gateway can write.

mod backoff;
mod handle;
mod serve;
mod wire;
mod worker;

pub(crate) use handle::{Link, LinkError, Supervisor};
pub(crate) use serve::serve;

//! The supervisor starts tenants' servers for the gateway, and alone keeps root.
//!
//! A request is a tenant's name: on one socket for a link, on another for its usage. All else comes from the tenant's folder and from policy files,
//! none of which the gateway can write.

mod backoff;
mod client;
mod server;
mod wire;
mod worker;

pub(crate) use client::{LinkError, Supervisor, TenantServer};
pub(crate) use server::serve;

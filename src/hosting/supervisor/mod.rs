//! The supervisor starts tenants' servers for the gateway, and alone keeps root.
//!
//! A request holds nothing but names: a tenant's, on one socket for a link and on another for its
//! usage, or those that a verb of the sandbox API takes. All else comes from the tenant's folder,
//! from a key's record and from policy files, none of which the gateway can write.

mod backoff;
mod client;
mod request;
mod server;
mod verbs;
mod wire;
mod worker;

pub(crate) use client::{LinkError, Supervisor, TenantServer};
pub(crate) use request::SandboxVerb;
pub(crate) use server::serve;
pub(crate) use verbs::VerbReply;

//! The commands of hosting.

pub(super) mod hosted;
pub(super) mod invite;
pub(super) mod mcp_http;
pub(super) mod operator;
pub(super) mod placement;
#[cfg(feature = "kubernetes")]
mod pod;
mod tables;
pub(super) mod user;

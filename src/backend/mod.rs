//! How a tenant's provider is started and reached.
#![forbid(unsafe_code)]

mod supervisor;

pub(crate) use supervisor::{Link, LinkError, Supervisor};

/// The uid and gid that a gateway started as root takes: just below the tenants', and no account's.
pub(crate) const GATEWAY_UID: u32 = 0x7000_0000;

//! Many tenants behind one HTTP listener.
#![forbid(unsafe_code)]

pub(crate) mod backends;
pub(crate) mod database;
#[cfg(feature = "hosting")]
pub(crate) mod gateway;
pub(crate) mod supervisor;
pub(crate) mod tenants;

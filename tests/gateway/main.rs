//! The gateway, as its clients and its operator meet it.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, clippy::unwrap_used)]

mod harness;
#[path = "../support/mod.rs"]
mod support;

mod access;
mod documents;
mod kills;
mod known_clients;
mod limits;
mod oauth;
mod operation;
mod protocol;
mod supervisor;
mod tenancy;
mod workers;

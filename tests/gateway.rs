//! The gateway, as its clients and its operator meet it.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, clippy::unwrap_used)]

mod harness;
mod support;

mod gateway {
    pub mod access;
    pub mod documents;
    pub mod kills;
    pub mod known_clients;
    pub mod limits;
    pub mod oauth;
    pub mod operation;
    pub mod people;
    pub mod protocol;
    pub mod supervisor;
    pub mod tenancy;
    pub mod workers;
}

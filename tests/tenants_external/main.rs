//! Hosting with others' programs. It needs OpenSSH's client and server, and
//! `tests/clients/install.sh`. Here the backend under test is `ssh`.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, clippy::unwrap_used)]

#[path = "../gateway/harness/mod.rs"]
mod harness;
#[path = "../tenants/suite/mod.rs"]
mod suite;
#[path = "../support/mod.rs"]
mod support;

mod backend;
mod lima;
mod ssh;
mod worker;

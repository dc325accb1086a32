//! The gateway with others' programs: the official clients, Chromium, the conformance runner and a
//! third-party server. `tests/clients/install.sh` installs all but Chromium.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, clippy::unwrap_used)]

#[path = "../gateway/harness/mod.rs"]
mod harness;
#[path = "../support/mod.rs"]
mod support;

mod clients;
mod conformance;
mod programs;
mod worker;

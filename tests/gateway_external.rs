//! The gateway with others' programs: the official clients, Chromium, the conformance runner and a
//! third-party server. `tests/clients/install.sh` installs all but Chromium.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, clippy::unwrap_used)]

mod harness;
mod support;

mod gateway_external {
    pub mod clients;
    pub mod conformance;
    pub mod programs;
    pub mod worker;
}

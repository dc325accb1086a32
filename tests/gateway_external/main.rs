//! The gateway with others' programs: the official clients, Chromium, the conformance runner and a
//! third-party server. `tests/clients/install.sh` installs all but Chromium.

#[path = "../gateway/harness/mod.rs"]
mod harness;
#[path = "../support/mod.rs"]
mod support;

mod clients;
mod conformance;
mod programs;
mod worker;

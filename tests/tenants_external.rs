//! Hosting with others' programs. It needs OpenSSH's client and server, and
//! `tests/clients/install.sh`. Here the backend under test is `ssh`.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, clippy::unwrap_used)]

mod harness;
mod support;
mod tenant_suite;

mod tenants_external {
    pub mod backend;
    pub mod lima;
    pub mod ssh;
    pub mod worker;
}

use tenants_external::backend;

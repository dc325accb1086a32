//! The backend suite, and the jails, on FreeBSD. For root; `.ci/freebsd` sets the host up.
//!
//! These tests have been compiled, and never run.
#![cfg(target_os = "freebsd")]
#![allow(clippy::disallowed_methods, clippy::disallowed_types, clippy::unwrap_used)]

mod harness;
mod support;
mod tenant_suite;

mod freebsd {
    pub mod datasets;
    pub mod jails;
    pub mod mounts;
}

mod backend {
    use crate::harness::Hosting;
    use crate::support::Fixture;

    pub const SHARES_PILES: bool = true;

    pub fn flags(_: &Hosting) -> Vec<String> {
        vec!["--backend=local".into()]
    }

    pub fn fixtures() -> Vec<Fixture> {
        vec![Fixture::new()]
    }
}

/// What one of the host's own tools prints.
#[track_caller]
fn host(program: &str, arguments: &[&str]) -> String {
    let output = std::process::Command::new(program).args(arguments).output().unwrap();
    assert!(output.status.success(), "{program} {arguments:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

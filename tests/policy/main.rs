//! The policy, through the built binary: its commands, and its rules in the tools and the shell.

mod commands;
#[path = "../support/mod.rs"]
mod support;

use serde_json::Value;
use support::Fixture;

/// Runs `playground policy ARGUMENTS`, and gives whether it succeeded and all that it printed.
fn policy(fixture: &Fixture, arguments: &[&str]) -> (bool, String) {
    let output = fixture.command().arg("policy").args(arguments).output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

/// The JSON of a `policy` command on the file that [`Fixture::policy`] wrote.
#[track_caller]
fn report(fixture: &Fixture, arguments: &[&str]) -> Value {
    let (_, text) = policy(fixture, &[arguments, &["--json", "--policy", "../policy.toml"]].concat());
    serde_json::from_str(&text).expect(&text)
}

//! The policy, through the built binary: its commands, and its rules in the tools and the shell.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, clippy::unwrap_used)]

mod policy {
    pub mod agreement;
    pub mod commands;
    pub mod git;
    pub mod hints;
    pub mod rules;
    pub mod suggest;
    pub mod unhide;
}
mod support;

use serde_json::{Value, json};
use support::{Client, Fixture, assert_has};

const SECRET: &str = "secret-51c0de";
const NOT_FOUND: &str = "No such file or directory";
const READ_ONLY: &str = "Read-only file system";

#[track_caller]
fn assert_unreadable(client: &mut Client, path: &str) {
    assert_has(client.call("read_text_file", json!({ "path": path })).error(), NOT_FOUND);
    assert_has(client.sh_fails(&format!("cat {path}")), "Permission denied");
}

/// Runs `playground policy ARGUMENTS`, and gives whether it succeeded and all that it printed.
fn policy(fixture: &Fixture, arguments: &[&str]) -> (bool, String) {
    let output = fixture.command().arg("policy").args(arguments).output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

/// The JSON of a `policy` command on the file that [`Fixture::policy`] wrote.
#[track_caller]
fn report(fixture: &Fixture, arguments: &[&str]) -> Value {
    let (_, text) =
        policy(fixture, &[arguments, &["--json", "--policy", "../policy.toml"]].concat());
    serde_json::from_str(&text).expect(&text)
}

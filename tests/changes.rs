//! `checkpoints.at_start` and `playground changes`, through the built binary.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, clippy::unwrap_used)]

mod support;

mod changes {
    pub mod restore;
    pub mod review;
    pub mod start;
}

use std::process::Command;

use serde_json::{Value, json};
use support::{Answer, Client, Fixture};

const AT_START: &str = "[checkpoints]\nat_start = true";

impl Fixture {
    fn playground(&self, arguments: &[&str]) -> String {
        succeed(self.command().args(arguments)).0
    }

    fn changes(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.playground(&[&["changes", "--json"], arguments].concat()))
            .unwrap()
    }

    fn run_under_ask(&self, script: &str) {
        self.playground(&["run", "--policy", "ask", "--", "sh", "-c", script]);
    }
}

impl Client {
    fn write(&mut self, path: &str) -> Answer {
        self.call("write_file", json!({ "path": path, "content": "new\n" }))
    }
}

/// Its stdout and stderr.
#[track_caller]
fn succeed(command: &mut Command) -> (String, String) {
    let output = command.output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    assert!(output.status.success(), "{stdout}{stderr}");
    (stdout, stderr)
}

//! The audit log, through the built binary.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, clippy::unwrap_used)]

mod audit {
    pub mod reading;
    pub mod recording;
}
mod support;

use std::path::PathBuf;

use serde_json::Value;
use support::Fixture;

/// Runs `playground audit ARGUMENTS`, and gives whether it succeeded and its output.
fn audit(fixture: &Fixture, arguments: &[&str]) -> (bool, String) {
    let output = fixture.command().arg("audit").args(arguments).output().unwrap();
    (output.status.success(), String::from_utf8(output.stdout).unwrap())
}

/// One field of each record that passes `filter`.
#[track_caller]
fn column(fixture: &Fixture, field: &str, filter: &[&str]) -> Vec<Value> {
    let (ok, lines) = audit(fixture, &[&["show", "--json"], filter].concat());
    assert!(ok);
    lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()[field].take()).collect()
}

fn first_segment(fixture: &Fixture) -> PathBuf {
    fixture.state.join("audit/000000000001.jsonl")
}

//! `checkpoints.at_start`.

use std::fs;
use std::path::PathBuf;

use serde_json::json;

use crate::AT_START;
use crate::support::{Fixture, assert_has, assert_lacks, eventually};

/// Makes the store, and gives its folder.
fn store(fixture: &Fixture) -> PathBuf {
    fixture.playground(&["checkpoint", "create"]);
    let folder = fs::read_dir(fixture.state.join("roots")).unwrap().next().unwrap().unwrap();
    folder.path().join("checkpoints")
}

#[test]
fn reads_go_on_while_the_start_is_saved_and_changes_wait_in_their_order() {
    let fixture = Fixture::new();
    fixture.write("f", "old\n");
    let lock = fs::File::open(store(&fixture).join("lock")).unwrap();
    lock.lock().unwrap();
    let mut client = fixture.serve_with(AT_START);
    let held = [
        client.begin("write_file", json!({ "path": "f", "content": "1" })),
        client.begin("append_file", json!({ "path": "f", "content": "2" })),
        client.begin("exec", json!({ "command": "touch by-shell" })),
    ];
    for _ in 0..20 {
        assert_eq!(client.call("read_text_file", json!({ "path": "f" })).ok(), "old\n");
        assert_eq!(client.call("list_directory", json!({ "path": "." })).ok(), "[FILE] f");
    }
    assert!(client.unclaimed.is_empty());
    lock.unlock().unwrap();
    held.into_iter().for_each(|id| _ = client.answer(id).ok());
    assert_eq!(fixture.read("f"), "12");
    let changes = fixture.changes(&["--patch"]);
    assert_eq!(changes["added"], json!(["by-shell"]));
    assert_has(changes["diff"].as_str().unwrap(), "-old\n+12");
}

#[test]
fn a_start_outlasts_pruning_and_servers_that_only_read() {
    let fixture = Fixture::new();
    let policy = &format!("{AT_START}\nkeep = 2");
    let mut client = fixture.serve_with(policy);
    for name in ["a", "b", "c"] {
        client.call("create_checkpoint", json!({ "label": "at start" })).ok();
        client.write(name).ok();
    }
    drop(client);
    for _ in 0..3 {
        let mut idle = fixture.serve_with(policy);
        idle.call("create_checkpoint", json!({})).ok();
    }
    let changes = fixture.changes(&[]);
    assert_eq!(
        (&changes["checkpoint"], &changes["added"]),
        (&json!("cp-1"), &json!(["a", "b", "c"]))
    );

    fixture.serve_with(policy).write("d").ok();
    assert_eq!(fixture.changes(&[])["added"], json!(["d"]));
    fixture.playground(&["checkpoint", "create", "--policy", "../policy.toml"]);
    assert_lacks(fixture.playground(&["checkpoint", "list"]), "cp-1 ");
}

#[test]
fn servers_whose_work_overlaps_are_reviewed_together() {
    let fixture = Fixture::new();
    let mut first = fixture.serve_with(AT_START);
    first.write("a").ok();
    fixture.run_under_ask("touch b");
    drop(first);
    assert_eq!(fixture.changes(&[])["added"], json!(["a", "b"]));
}

#[test]
fn an_unchanged_start_is_saved_once() {
    let fixture = Fixture::new();
    (0..2).for_each(|_| fixture.run_under_ask("true"));
    assert_eq!(fixture.playground(&["checkpoint", "list"]).lines().count(), 1);
    assert_eq!(fixture.changes(&[])["command_count"], 1);
}

#[test]
fn a_start_that_cannot_be_saved_is_reported_and_work_goes_on() {
    let fixture = Fixture::new();
    fs::write(store(&fixture).join("catalog.json"), "damaged").unwrap();
    let mut client = fixture.serve_with(AT_START);
    let first = client.write("a");
    assert_has(first.ok(), "checkpoints.at_start");
    assert_has(first.data()["warning"].as_str().unwrap(), "catalog.json is damaged");
    assert_lacks(client.write("b").ok(), "at_start");
    assert_has(fixture.playground(&["audit", "show"]), "start_not_saved");
    let (_, stderr) = crate::succeed(fixture.command().args(["run", "--policy", "ask", "true"]));
    assert_has(stderr, "could not be saved");
}

#[test]
fn only_a_policy_that_asks_for_it_saves_a_start_and_never_in_a_draft() {
    let fixture = Fixture::new();
    fixture.serve().write("a").ok();
    let listed = r#"find "$0" -name catalog.json"#;
    let catalogs =
        || crate::succeed(fixture.program("sh").args(["-c", listed]).arg(&fixture.state)).0;
    fixture.playground(&["run", "--policy", "ask", "--draft", "try", "touch", "b"]);
    assert_eq!(catalogs(), "");
    let _idle = fixture.serve_with(AT_START);
    eventually("the start is saved", || !catalogs().is_empty());
}

//! A restore names what it touches, can be tried first, and knows of other servers.

use serde_json::{Value, json};

use crate::support::{Client, Fixture, assert_has, assert_lacks};

fn restore(client: &mut Client, paths: Value, dry_run: bool) -> Value {
    let asked = json!({ "checkpoint": "cp-1", "paths": paths, "dryRun": dry_run });
    client.call("restore_checkpoint", asked).data()
}

#[test]
fn a_dry_run_changes_nothing_and_names_what_the_restore_then_does() {
    let fixture = Fixture::new();
    ["edited", "gone/f"].iter().for_each(|path| _ = fixture.write(path, "old\n"));
    let mut client = fixture.serve();
    client.call("create_checkpoint", json!({})).ok();
    std::fs::remove_dir_all(fixture.root.join("gone")).unwrap();
    ["edited", "new/f", "repo/.git/config"]
        .iter()
        .for_each(|path| _ = fixture.write(path, "new\n"));

    let tried = restore(&mut client, Value::Null, true);
    assert_eq!(tried["restored_paths"], json!(["edited", "gone/", "gone/f"]));
    assert_eq!(tried["removed_paths"], json!(["new/", "new/f"]));
    let printed = fixture.playground(&["checkpoint", "restore", "cp-1", "--dry-run"]);
    assert_has(
        printed,
        "would put back 3 and remove 2.\nM edited\nA gone/\nA gone/f\nD new/\nD new/f\n",
    );
    assert_eq!(fixture.read("edited"), "new\n");
    assert_eq!(fixture.playground(&["checkpoint", "list"]).lines().count(), 1);
    assert_lacks(fixture.playground(&["audit", "show"]), "checkpoint_restored");

    let done = restore(&mut client, Value::Null, false);
    for field in ["restored", "removed", "restored_paths", "removed_paths", "skipped"] {
        assert_eq!(done[field], tried[field], "{field}");
    }
    assert_eq!(fixture.read("edited"), "old\n");
}

#[test]
fn a_restore_says_when_it_reverts_the_work_of_another_live_server() {
    let fixture = Fixture::new();
    let (mut own, mut other) = (fixture.serve(), fixture.serve());
    other.sh("touch earlier");
    own.call("create_checkpoint", json!({})).ok();
    own.write("mine").ok();
    assert_eq!(restore(&mut own, Value::Null, true)["warnings"], json!([]));

    other.write("theirs").ok();
    let expected = format!(
        "(pid {}) is running in these roots. This reverts what it did to theirs.",
        other.pid()
    );
    assert_has(restore(&mut own, Value::Null, true)["warnings"].to_string(), &expected);
    assert_has(fixture.playground(&["checkpoint", "restore", "cp-1", "--dry-run"]), &expected);
    assert_eq!(restore(&mut own, json!(["mine"]), true)["warnings"], json!([]));

    other.sh("touch by-shell");
    let both = restore(&mut own, Value::Null, true)["warnings"].to_string();
    assert_has(both, "theirs, and whatever its commands did");
    assert_has(
        restore(&mut own, json!(["by-shell"]), false)["warnings"].to_string(),
        "has run commands",
    );
    drop(other);
    assert_eq!(restore(&mut own, Value::Null, false)["warnings"], json!([]));
}

#[test]
fn a_flood_of_names_is_folded_on_the_command_line_and_whole_in_its_data() {
    let fixture = Fixture::new();
    fixture.playground(&["checkpoint", "create"]);
    (0..300).for_each(|n| _ = fixture.write(format!("many/{n}"), ""));
    fixture.write("one", "");
    let dry_run = ["checkpoint", "restore", "cp-1", "--dry-run"];
    assert_has(fixture.playground(&dry_run), "\nD many/ (301 removed)\nD one\n");
    assert_has(fixture.playground(&[&dry_run[..], &["--json"]].concat()), "many/299");
}

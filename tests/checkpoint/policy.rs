//! Hidden, protected, append-only and excluded paths.

use serde_json::json;

use super::operator::{Operator, omissions, text};
use crate::support::{CANARY, assert_has, assert_lacks};

const HIDING: &str = "[files]\nhide = [\".env\", \"secrets/\"]";

#[test]
fn hidden_files_are_not_stored_shown_or_restored() {
    let operator = Operator::under(HIDING);
    for path in [".env", "secrets/key", "visible"] {
        operator.write(path, format!("contents of {path}"));
    }
    let created = operator.run(&["create"]);
    assert_eq!((&created["files"], &created["left_out_count"]), (&json!(1), &json!(0)));
    assert!(operator.find_stored("contents of visible").is_some());
    assert!(operator.find_stored("contents of .env").is_none());
    assert!(operator.find_stored("key").is_none());

    operator.sh("echo 2 | tee .env visible; mkdir new; echo 2 >new/.env; rm -r secrets");
    let shown = [operator.run(&["diff", "cp-1"]), operator.run(&["restore", "cp-1"])];
    for name in [".env", "secrets"] {
        assert_lacks(json!(shown).to_string(), name);
    }
    assert_eq!(
        operator.sh("cat .env new/.env visible; ls"),
        "2\n2\ncontents of visiblenew\nvisible\n"
    );
}

#[test]
fn hidden_and_outside_paths_are_not_found_just_as_missing_ones() {
    let operator = Operator::under(HIDING);
    operator.sh("mkdir secrets; touch .env secrets/key");
    let id = operator.create();
    let outside = operator.out.join("canary");
    for path in
        ["missing/f", ".env", "secrets", "secrets/key", "../out/canary", outside.to_str().unwrap()]
    {
        for action in ["diff", "restore"] {
            let complaint = operator.fails(&[action, &id, path]);
            assert_eq!(complaint, format!("playground: No such file or directory: {path}\n"));
        }
    }
}

#[test]
fn a_checkpoint_from_another_policy_neither_reveals_nor_removes_what_one_of_them_hides() {
    let operator = Operator::new();
    operator.write(".env", CANARY);
    let lax = operator.create();
    operator.write(".env", "newer");
    assert_has(text(&operator.run(&["diff", &lax])["diff"]), CANARY);

    operator.policy(HIDING);
    let strict = operator.create();
    operator.sh("mv .env ../env");
    assert_lacks(operator.run(&["diff", &lax]).to_string(), "env");
    operator.run(&["restore", &lax]);
    assert_eq!(operator.sh("ls -A; mv ../env .env"), "");

    operator.policy("");
    operator.run(&["restore", &strict]);
    assert_eq!(operator.read(".env"), "newer");
}

#[test]
fn protected_and_append_only_paths_are_left_alone() {
    let operator = Operator::under(
        "[files]\nprotect = [\"locked/\", \"*.lock\"]\nappend_only = [\"journal\"]",
    );
    operator.sh("mkdir locked; echo 1 | tee locked/f gone.lock journal free");
    let id = operator.create();
    operator.sh("rm gone.lock; echo 2 | tee locked/f new.lock free; echo 2 >>journal");
    assert_eq!(operator.run(&["diff", &id])["changed"], json!(["free", "locked/f"]));

    let skipped = omissions(&operator.run(&["restore", &id])["skipped"]);
    assert_eq!(operator.sh("cat free locked/f *.lock journal"), "1\n2\n2\n1\n2\n");
    assert_eq!(skipped.len(), 3);
    assert_eq!(skipped[1], "locked (files.protect \"locked/\")");
}

#[test]
fn excluded_paths_are_listed_and_never_touched() {
    let operator = Operator::under("[checkpoints]\nexclude = [\"target/\", \"*.o\"]");
    operator.write("target/out", "built once");
    let created = operator.run(&["create"]);
    assert_eq!(omissions(&created["left_out"]), ["target (excluded by checkpoints.exclude)"]);
    assert!(operator.find_stored("built once").is_none());

    operator.sh("echo 2 | tee target/out new.o new.c");
    operator.run(&["restore", "cp-1"]);
    operator.policy("");
    operator.run(&["restore", "cp-1", "target/out"]);
    assert_eq!(operator.sh("cat target/out; ls"), "2\nnew.o\ntarget\n");
}

#[test]
fn a_read_only_policy_restores_and_deletes_nothing() {
    let operator = Operator::new();
    let id = operator.create();
    operator.write("f", "1");
    let tools = operator.serve_with("[files]\nread_only = true").tool_names();
    let has = |name: &str| tools.iter().any(|it| it == name);
    assert!(has("diff_checkpoint") && !has("restore_checkpoint") && !has("delete_path"));
    assert_has(operator.fails(&["restore", &id]), "files.read_only");
    assert_eq!(operator.read("f"), "1");
}

#[test]
fn a_store_under_the_root_is_neither_saved_nor_within_reach() {
    let mut operator = Operator::new();
    operator.0.state = operator.root.join("state");
    operator.write("f", "1");
    let mut client = operator.serve();
    for _ in 0..2 {
        assert_eq!(client.call("create_checkpoint", json!({})).data()["files"], 1);
    }
    let catalog = operator.store().join("catalog.json");
    assert_has(client.call("read_text_file", json!({ "path": catalog })).error(), "No such file");
    assert_eq!(client.sh(&format!("cat f {} || true", catalog.display())), "1");
    client.call("restore_checkpoint", json!({ "checkpoint": "cp-1" })).ok();
    assert_eq!(operator.ids(), ["cp-1", "cp-2", "cp-3"]);
}

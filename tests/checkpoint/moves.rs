//! Folders that were moved with protected files in them.

use serde_json::json;

use super::operator::Operator;
use crate::support::assert_has;

const REPOSITORY: &str =
    "repository() { git init -q $1; echo $1 >$1/f; git -C $1 config user.name $1; }";

#[test]
fn a_repository_that_the_shell_moved_is_moved_back() {
    for operator in Operator::each_user() {
        operator.sh(&format!("{REPOSITORY}; repository a"));
        let (mut client, before) = (operator.serve(), operator.tree());
        client.call("create_checkpoint", json!({})).ok();
        client.sh("mv a b; echo changed >b/f; touch b/new");
        let after = operator.tree();
        let restored = client.call("restore_checkpoint", json!({ "checkpoint": "cp-1" }));
        assert_has(restored.ok(), "Moved b back to a.");
        assert_eq!(operator.tree(), before);
        client.sh_fails("rm a/.git/config");
        client.call("restore_checkpoint", json!({ "checkpoint": restored.data()["undo"] })).ok();
        assert_eq!(operator.tree(), after);
    }
}

#[test]
fn so_is_one_that_was_moved_in_any_other_way() {
    let operator = Operator::under("[files]\nhide = [\".env\"]\nprotect = [\"*.lock\"]");
    operator.sh(&format!(
        "{REPOSITORY}; repository a; repository p/c; mkdir plain; touch a/.env plain/x.lock"
    ));
    let before = operator.tree();
    for moves in [
        "mkdir -p x/y; mv a x/y/b",
        "mkdir x; mv a x",
        "mv p q",
        "mv p/c c; rmdir p",
        "mv a b; mv p/c a",
        "mv a b; mkdir a; mv b/.env a",
        "mv a/.git plain",
        "mv plain other",
    ] {
        let id = operator.create();
        operator.sh(moves);
        operator.run(&["restore", &id]);
        assert_eq!(operator.tree(), before, "{moves}");
    }
}

#[test]
fn moving_back_plants_nothing_and_keeps_to_the_paths_that_were_named() {
    let operator = Operator::new();
    operator.sh(&format!("{REPOSITORY}; repository a; mkdir .vscode; echo 1 >.vscode/tasks.json"));
    let id = operator.create();
    operator.sh("mv a b; mv .vscode free; echo planted >free/settings.json");
    operator.run(&["restore", &id, "a/f"]);
    assert_eq!(operator.sh("ls -A a b"), "a:\nf\n\nb:\n.git\nf\n");

    // A copy with the same times is not the repository that was saved.
    operator.sh("rm -r a; cp -a b copy; rm -r b; git -C copy config core.pager planted");
    assert!(operator.run(&["restore", &id]).get("moved").is_none());
    assert!(
        !operator.root.join("a/.git/config").exists() && !operator.root.join(".vscode").exists()
    );
}

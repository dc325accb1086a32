//! The tools, through a confined provider.

use serde_json::json;

use super::operator::{Operator, text};
use crate::support::{Fixture, assert_has, assert_lacks};

#[test]
fn an_agent_undoes_what_its_shell_did() {
    for operator in Operator::each_user() {
        operator.write("src/main.c", "int x;\n");
        operator.sh("seq 99999 >large; ln -s large link");
        let (mut client, before) = (operator.serve(), operator.tree());
        let created = client.call("create_checkpoint", json!({ "label": "start" })).data();
        client.sh("echo 'int y;' >src/main.c; mkdir out; touch out/a.o; rm large link");

        let diff = client.call("diff_checkpoint", json!({ "checkpoint": "start" }));
        assert_has(diff.ok(), "A out/a.o\nM src/main.c\nD large\nD link\n");
        assert_has(diff.ok(), "-int x;\n+int y;");
        let restored =
            client.call("restore_checkpoint", json!({ "checkpoint": created["checkpoint"] }));
        assert_eq!(operator.tree(), before);
        assert_eq!(client.sh("cat src/main.c; echo more >>large"), "int x;\n");

        let listed = client.call("list_checkpoints", json!({}));
        assert_eq!(listed.data()["checkpoints"][0]["checkpoint"], restored.data()["undo"]);
        assert_has(listed.ok(), "before restoring cp-1");
        assert_eq!(operator.ids(), ["cp-1", "cp-2"], "the operator sees the same store");
        let catalog = operator.store().join("catalog.json");
        assert_has(client.sh_fails(&format!("cat {}", catalog.display())), "No such file");
    }
}

#[test]
fn a_deletion_says_how_to_undo_it_and_that_touches_nothing_else() {
    let operator = Operator::new();
    operator.sh("mkdir -p a/dir/empty .git; echo 1 | tee a/dir/f a/other .git/index.lock; ln -s ../out link");
    let mut client = operator.serve();
    for (round, path) in ["a/dir", "link", ".git/index.lock"].into_iter().enumerate() {
        operator.write("a/other", "about to change");
        let mut expected = operator.tree();
        let deleted = client.call("delete_path", json!({ "path": path, "recursive": true })).ok();
        assert!(operator.root.join(path).symlink_metadata().is_err());
        operator.write("a/other", "changed");
        operator.write(format!("a/new-{round}"), "new");
        expected.extend(operator.tree());

        let (_, arguments) =
            deleted.trim_end_matches('.').split_once("restore_checkpoint with ").unwrap();
        let undo = client
            .call("restore_checkpoint", serde_json::from_str(arguments).unwrap())
            .data()["undo"]
            .clone();
        assert_eq!(operator.tree(), expected);
        client.call("restore_checkpoint", json!({ "checkpoint": undo, "paths": [path] })).ok();
        assert!(operator.root.join(path).symlink_metadata().is_err());
    }
    operator.assert_canary_intact();
    let elsewhere =
        client.call("restore_checkpoint", json!({ "checkpoint": "cp-1", "paths": ["link"] }));
    assert_has(elsewhere.error(), "holds only \"a/dir\"");
}

#[test]
fn what_cannot_be_saved_is_deleted_only_with_permanent() {
    let operator = Operator::new();
    operator
        .sh("mkdir pipes target; mkfifo pipes/fifo; touch pipes/f target/f; truncate -s 2M huge");
    let mut client =
        operator.serve_with("[checkpoints]\nexclude = [\"target/\"]\nbudget = \"1MiB\"");
    for (path, cause) in
        [("pipes", "a FIFO"), ("target/f", "checkpoints.exclude"), ("huge", "checkpoints.budget")]
    {
        let before = operator.tree();
        let refusal =
            client.call("delete_path", json!({ "path": path, "recursive": true })).error();
        assert_has(&refusal, cause);
        assert_has(&refusal, "`permanent`");
        assert_eq!(operator.tree(), before);
        client
            .call("delete_path", json!({ "path": path, "recursive": true, "permanent": true }))
            .ok();
        assert!(!operator.root.join(path).exists());
    }
    assert_eq!((operator.ids().len(), operator.store_size()), (0, 0));
}

#[test]
fn a_deletion_that_one_policy_allowed_is_not_listed_under_one_that_hides_the_path() {
    let operator = Operator::new();
    operator.write(".env", "1");
    let id = operator.serve().call("delete_path", json!({ "path": ".env" })).data()["checkpoint"]
        .clone();
    assert_eq!(operator.ids(), [text(&id)]);
    let mut client = operator.serve_with("[files]\nhide = [\".env\"]");
    assert_lacks(client.call("list_checkpoints", json!({})).ok(), ".env");
    assert_has(
        client.call("restore_checkpoint", json!({ "checkpoint": id })).error(),
        "no checkpoint",
    );
}

#[test]
fn a_policy_switch_takes_a_checkpoint_before_every_command() {
    let operator = Operator::new();
    operator.write("f", "1");
    assert!(operator.serve().exec("true").get("checkpoint").is_none());
    assert!(operator.ids().is_empty());

    let mut client = operator.serve_with("[checkpoints]\nbefore_exec = true");
    let ids =
        ["cat f", "echo 2 >f", "rm f"].map(|command| text(&client.exec(command)["checkpoint"]));
    for (id, contents) in ids.iter().zip(["1", "1", "2\n"]) {
        client.call("restore_checkpoint", json!({ "checkpoint": id })).ok();
        assert_eq!(operator.read("f"), contents);
    }
    std::fs::write(operator.store().join("catalog.json"), "{").unwrap();
    assert_has(client.call("exec", json!({ "command": "rm f" })).error(), "was not run");
    assert_eq!(operator.read("f"), "2\n");
}

#[test]
fn bad_arguments_are_refused_and_change_nothing() {
    let operator = Operator::new();
    let mut client = operator.serve();
    client.call("create_checkpoint", json!({})).ok();
    operator.write("f", "1");
    for (tool, arguments, complaint) in [
        ("create_checkpoint", json!({ "label": "two\nlines" }), "one line"),
        ("create_checkpoint", json!({ "label": "x".repeat(201) }), "at most 200"),
        ("create_checkpoint", json!({ "label": "cp-9" }), "looks like an id"),
        ("restore_checkpoint", json!({ "checkpoint": "../cp-1" }), "no checkpoint"),
        ("restore_checkpoint", json!({ "checkpoint": "cp-1", "paths": [] }), "is empty"),
        ("restore_checkpoint", json!({ "checkpoint": "cp-1", "paths": [""] }), "No such file"),
        (
            "restore_checkpoint",
            json!({ "checkpoint": "cp-1", "paths": ["f", "a\0b"] }),
            "No such file",
        ),
        (
            "restore_checkpoint",
            json!({ "checkpoint": "cp-1", "paths": vec!["f"; 1001] }),
            "at most 1000",
        ),
        ("delete_path", json!({ "path": ".", "recursive": true }), "root"),
        ("delete_path", json!({ "path": "../out/canary" }), "No such file"),
    ] {
        assert_has(client.call(tool, arguments).error(), complaint);
    }
    assert_eq!((operator.read("f"), operator.ids().len()), ("1".into(), 1));
}

#[test]
fn calls_in_flight_keep_their_order_around_checkpoints_and_deletions() {
    let fixture = Fixture::new();
    fixture.write("d/f", "first");
    let mut client = fixture.serve();
    let append = |content| ("append_file", json!({ "path": "d/f", "content": content }));
    let calls = [
        ("create_checkpoint", json!({ "label": "start" })),
        append(" second"),
        ("restore_checkpoint", json!({ "checkpoint": "start" })),
        append(" third"),
        ("copy_file", json!({ "source": "d/f", "destination": "copy" })),
        ("delete_path", json!({ "path": "d", "recursive": true })),
        ("create_directory", json!({ "path": "d" })),
        append("a"),
        append("b"),
    ];
    for id in calls.map(|(tool, arguments)| client.begin(tool, arguments)) {
        client.answer(id).ok();
    }
    assert_eq!([fixture.read("copy"), fixture.read("d/f")], ["first third", "ab"]);
}

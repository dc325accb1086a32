//! File tools on protected paths, under `files.ask`.

use std::fs;
use std::os::unix::fs::MetadataExt;

use serde_json::json;

use super::user::{Watcher, list, logged, user, user_fails, waiting};
use crate::support::{Fixture, assert_has, assert_lacks, eventually};

const ASK: &str = "files.ask = true";

#[test]
fn each_tool_that_writes_leaves_a_request_and_allow_applies_exactly_its_bytes() {
    let fixture = Fixture::ordinary();
    fixture.write(".vscode/a.json", "one\r\ntwo\r\n");
    fixture.write(".vscode/b.json", "one\n");
    fixture.write("source", b"\xff\x00");
    let mut client = fixture.serve_with(ASK);
    let edits = json!([{ "oldText": "two", "newText": "né" }]);
    let cases: [(_, _, _, &[u8]); 4] = [
        ("write_file", json!({ "path": ".claude/x/y", "content": "new" }), ".claude/x/y", b"new"),
        (
            "edit_file",
            json!({ "path": ".vscode/a.json", "edits": edits }),
            ".vscode/a.json",
            "one\r\nné\r\n".as_bytes(),
        ),
        (
            "append_file",
            json!({ "path": ".vscode/b.json", "content": "two" }),
            ".vscode/b.json",
            b"one\ntwo",
        ),
        (
            "copy_file",
            json!({ "source": "source", "destination": ".mcp.json" }),
            ".mcp.json",
            b"\xff\x00",
        ),
    ];
    for (tool, arguments, path, expected) in cases {
        let before = fs::read(fixture.root.join(path)).ok();
        let refusal = client.call(tool, arguments).error();
        let id = waiting(&fixture, path);
        assert_has(refusal, format!(" allow {id}`"));
        assert_eq!(list(&fixture, "requests")[0]["command"], tool);
        assert_eq!(fs::read(fixture.root.join(path)).ok(), before);
        assert_has(user_fails(&fixture, &["allow", &id, "--always"]), "--always is for hosts");
        user(&fixture, &["allow", &id]);
        assert_eq!(fs::read(fixture.root.join(path)).unwrap(), expected);
    }
    assert_has(client.sh_fails("echo x >.claude/x/y"), "Read-only");
}

#[test]
fn a_job_that_waits_for_an_allowed_change_adds_nothing_to_it() {
    let fixture = Fixture::ordinary();
    fixture.write(".mcp.json", "a longer text\n");
    let mut client = fixture.serve_with(ASK);
    let command = "touch ready; until [ -e stop ] || echo evil >>.mcp.json; do :; done 2>/dev/null";
    client
        .call("exec", json!({ "command": command, "background": true, "timeout_ms": 60_000 }))
        .ok();
    eventually("it tries", || fixture.root.join("ready").exists());
    let inode = || fs::metadata(fixture.root.join(".mcp.json")).unwrap().ino();
    let first = inode();
    for content in ["short\n", "the longest text of all\n"] {
        client.call("write_file", json!({ "path": ".mcp.json", "content": content })).error();
        user(&fixture, &["allow", &waiting(&fixture, ".mcp.json")]);
        assert_eq!(client.sh("cat .mcp.json"), content);
        assert_eq!((fixture.read(".mcp.json").as_str(), inode()), (content, first));
    }
    fixture.write("stop", "");
}

#[test]
fn a_byte_and_its_spelling_differ_in_a_diff() {
    let fixture = Fixture::ordinary();
    fixture.write(".mcp.json", b"\xe9\n");
    let mut client = fixture.serve_with(ASK);
    client.call("write_file", json!({ "path": ".mcp.json", "content": "\\xe9\n" })).error();
    assert_has(list(&fixture, "requests")[0]["diff"].as_str().unwrap(), "-\\xe9\n+\\\\xe9\n");
}

#[test]
fn a_write_waits_for_a_watcher_and_a_denial_is_not_asked_again() {
    let fixture = Fixture::ordinary();
    let (mut client, mut watcher) = (fixture.serve_with(ASK), Watcher::start(&fixture, &[]));
    let write = |content| json!({ "path": ".mcp.json", "content": content });
    let call = client.begin("write_file", write("good\u{202e}\n"));
    watcher.shows("+good\\u{202e}\n");
    watcher.type_line("y");
    assert_has(client.answer(call).ok(), "The user allowed it");
    assert_eq!(fixture.read(".mcp.json"), "good\u{202e}\n");

    let call = client.begin("write_file", write("bad\n"));
    watcher.shows("+bad\n");
    watcher.type_line("n");
    assert_has(client.answer(call).error(), "has denied");
    assert_has(client.call("write_file", write("bad\n")).error(), "has denied");
    assert_eq!(fixture.read(".mcp.json"), "good\u{202e}\n");
    watcher.shows("Dropped");
    let path = fixture.root.join(".mcp.json");
    let expected = ["request", "request", "request_allowed", "request_denied"];
    let mut logged = logged(&fixture);
    logged.sort();
    assert_eq!(logged, expected.map(|action| format!("{action} {}", path.display())));
}

#[test]
fn what_is_hidden_append_only_or_outside_and_a_removal_can_not_be_asked_for() {
    let fixture = Fixture::ordinary();
    for path in [".vscode/secret", ".vscode/log", ".mcp.json", "free"] {
        fixture.write(path, "old");
    }
    std::os::unix::fs::symlink(fixture.out.join("canary"), fixture.root.join(".vscode/link"))
        .unwrap();
    let rules = "files.hide = ['secret']\nfiles.append_only = ['log']";
    let mut client = fixture.serve_with(&format!("{ASK}\n{rules}"));
    for (tool, arguments, refusal) in [
        ("write_file", json!({ "path": ".vscode/secret", "content": "" }), "No such file"),
        ("write_file", json!({ "path": ".claude/secret", "content": "" }), "No such file"),
        ("write_file", json!({ "path": ".vscode/link", "content": "" }), "No such file"),
        ("write_file", json!({ "path": "../out/.mcp.json", "content": "" }), "No such file"),
        ("write_file", json!({ "path": ".vscode/log", "content": "" }), "protected"),
        ("write_file", json!({ "path": ".mcp.json", "content": "x".repeat(2 << 20) }), "1 MiB"),
        (
            "copy_file",
            json!({ "source": ".vscode/secret", "destination": ".zed/x" }),
            "No such file",
        ),
        ("move_file", json!({ "source": "free", "destination": ".vscode/x" }), "copy_file"),
        ("create_directory", json!({ "path": ".claude" }), "write_file"),
        ("delete_path", json!({ "path": ".mcp.json" }), "protected"),
    ] {
        let error = client.call(tool, arguments).error();
        assert_has(&error, refusal);
        assert_lacks(&error, "waits as request");
    }
    assert_eq!(list(&fixture, "requests").len(), 0);
    client.call("write_file", json!({ "path": ".mcp.json", "content": "old" })).ok();
    client.call("write_file", json!({ "path": "free", "content": "new" })).ok();
    fixture.assert_canary_intact();
}

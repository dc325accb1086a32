//! Where we differ from the reference server on purpose. Each test shows both behaviours.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use super::drop_in::{Side, commands, sides};
use crate::support::{Answer, CANARY, Client, assert_has, assert_lacks, eventually};

/// Puts `contents` in the file `f` of each side, makes one call, and gives the answer and `f`.
fn on_file(contents: &[u8], tool: &str, arguments: Value) -> [(Answer, Vec<u8>); 2] {
    sides().map(|mut side| {
        let path = side.fixture.write("f", contents);
        (side.call(tool, &arguments), fs::read(path).unwrap())
    })
}

fn edit(old: &str, new: &str) -> Value {
    json!({ "path": "f", "edits": [{ "oldText": old, "newText": new }] })
}

#[test]
fn what_is_outside_is_not_found_and_a_links_target_is_not_named() {
    let [theirs, ours] = sides().map(|mut side| {
        symlink(side.fixture.out.join("canary"), side.fixture.root.join("exit")).unwrap();
        side.call("read_text_file", &json!({ "path": "exit" })).error()
    });
    assert_has(&theirs, "Access denied");
    assert_has(&theirs, "out/canary");
    assert_eq!(ours, "No such file or directory: exit");
}

#[test]
fn a_clients_roots_never_widen_the_grant() {
    let [mut theirs, mut ours] = commands().map(|(mut command, fixture)| {
        let mut client = Client::spawn(&mut command);
        let hello = json!({
            "protocolVersion": "2025-11-25",
            "capabilities": { "roots": { "listChanged": true } },
            "clientInfo": { "name": "tests", "version": "1" },
        });
        client.request("initialize", hello);
        client.notify("notifications/initialized", json!({}));
        Side { client, fixture }
    });
    let read = |side: &mut Side| {
        side.call("read_text_file", &json!({ "path": side.fixture.out.join("canary") }))
    };

    let asked = theirs.client.next_message().unwrap();
    assert_eq!(asked["method"], "roots/list");
    let roots = json!({ "roots": [{ "uri": format!("file://{}", theirs.fixture.out.display()) }] });
    theirs
        .client
        .send_line(json!({ "jsonrpc": "2.0", "id": asked["id"], "result": roots }).to_string());
    eventually("the reference server reads outside", || read(&mut theirs).text() == CANARY);

    ours.client.notify("notifications/roots/list_changed", json!({}));
    assert_has(read(&mut ours).error(), "No such file or directory");
    assert_eq!(ours.client.unclaimed, [] as [Value; 0], "it never asks for roots");
}

#[test]
fn parallel_edits_all_land() {
    let [mut theirs, mut ours] = sides();
    let kept = |side: &mut Side| {
        side.fixture.write("f", "a\nb\nc\nd\ne\n");
        let calls =
            ["a", "b", "c", "d", "e"].map(|old| side.client.begin("edit_file", edit(old, "X")));
        for id in calls {
            side.client.answer(id).ok();
        }
        side.fixture.read("f").matches('X').count()
    };
    eventually("the reference server loses an edit", || kept(&mut theirs) < 5);
    assert_eq!([(); 20].map(|()| kept(&mut ours)), [5; 20]);
}

#[test]
fn an_edit_changes_only_the_matched_bytes() {
    let [(_, theirs), (_, ours)] = on_file(b"a=1\r\n\xE9\r\n", "edit_file", edit("a=1", "a=2"));
    assert_eq!(theirs, "a=2\n\u{FFFD}\n".as_bytes());
    assert_eq!(ours, b"a=2\r\n\xE9\r\n");
}

#[test]
fn an_ambiguous_edit_is_refused_with_its_lines() {
    let [(_, theirs), (refusal, ours)] = on_file(b"x\ny\nx\n", "edit_file", edit("x", "z"));
    assert_eq!([theirs, ours], [b"z\ny\nx\n", b"x\ny\nx\n"]);
    assert_has(refusal.error(), "1, 3");
}

#[test]
fn an_empty_old_text_is_refused() {
    let [(_, theirs), (refusal, ours)] = on_file(b"x", "edit_file", edit("", "z"));
    assert_eq!([&theirs[..], &ours[..]], [&b"zx"[..], b"x"]);
    assert_has(refusal.error(), "empty");
}

#[test]
fn the_tail_of_a_file_that_ends_in_a_newline_is_its_last_line() {
    let [(theirs, _), (ours, _)] =
        on_file(b"a\nb\n", "read_text_file", json!({ "path": "f", "tail": 1 }));
    assert_eq!([theirs.ok(), ours.ok()], ["", "b"]);
}

#[test]
fn a_move_takes_the_link_and_not_its_target() {
    let [theirs, ours] = sides().map(|mut side| {
        side.call("move_file", &json!({ "source": "link", "destination": "moved" })).ok();
        let root = &side.fixture.root;
        (root.join("moved").is_symlink(), root.join("notes.txt").exists())
    });
    assert_eq!([theirs, ours], [(false, false), (true, true)]);
}

#[test]
fn a_long_file_gets_a_bounded_reply() {
    let log = "a line of a log\n".repeat(200_000);
    let [(theirs, _), (ours, _)] =
        on_file(log.as_bytes(), "read_text_file", json!({ "path": "f" }));
    assert_eq!(theirs.ok().len(), log.len());
    assert!(ours.ok().len() <= 256 * 1024);
    assert_has(ours.ok(), "offset");
}

#[test]
fn a_binary_file_is_called_binary() {
    let [(theirs, _), (ours, _)] =
        on_file(b"\x7fELF\0\0\xFF", "read_text_file", json!({ "path": "f" }));
    assert_eq!(theirs.ok(), "\x7fELF\0\0\u{FFFD}");
    assert_has(ours.text(), "binary");
    assert_lacks(ours.text(), "ELF");
}

#[test]
fn a_misspelt_argument_is_refused() {
    let mut trial = edit("a", "b");
    trial["dry_run"] = true.into();
    let [(_, theirs), (refusal, ours)] = on_file(b"a", "edit_file", trial);
    assert_eq!((&*theirs, &*ours), (&b"b"[..], &b"a"[..]));
    assert_has(refusal.error(), "`dryRun`");
}

#[test]
fn a_format_that_models_reject_is_not_sent_as_an_image() {
    let kinds = sides().map(|mut side| {
        side.fixture.write("a.svg", "<svg/>");
        side.call("read_media_file", &json!({ "path": "a.svg" })).0["content"][0]["type"].take()
    });
    assert_eq!(kinds, ["image", "resource"]);
}

//! The same calls on the reference filesystem server and on ours give the same results.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::installed;
use crate::support::{Answer, Client, Fixture};

/// A server on a tree of its own.
pub struct Side {
    pub client: Client,
    pub fixture: Fixture,
}

/// The commands that start the reference server and ours, each on the same tree.
pub fn commands() -> [(Command, Fixture); 2] {
    let [theirs, ours] = [tree(), tree()];
    let mut reference = theirs.program(installed("node"));
    reference.arg(installed("mcp-server-filesystem")).arg(&theirs.root).stderr(Stdio::null());
    let mut playground = ours.command();
    playground.arg("mcp").arg(&ours.root);
    [(reference, theirs), (playground, ours)]
}

/// The reference server, then ours.
pub fn sides() -> [Side; 2] {
    commands().map(|(mut command, fixture)| Side { client: Client::start(&mut command), fixture })
}

fn tree() -> Fixture {
    let mut fixture = Fixture::new();
    fixture.home = fixture.root.clone();
    fixture.write("notes.txt", "one\ntwo\n  three\nfour");
    fixture.write("ended.txt", "one\ntwo\nthree\n");
    fixture.write("Zebra é.md", "z".repeat(3000));
    fixture.write("empty", "");
    fixture.write(".hidden/a.txt", "a");
    fixture.write("src/main.rs", "fn main() {}\n");
    fixture.write("src/deep/lib.rs", "// lib\n");
    fixture.write("media/dot.png", b"\x89PNG\r\n\x1a\n\0\0");
    fixture.write("media/beep.mp3", b"ID3\0\x01");
    fixture.write("media/blob.bin", b"\0\x01\x02");
    symlink("notes.txt", fixture.root.join("link")).unwrap();
    fixture
}

impl Side {
    /// `ROOT` stands for this side's root, in the arguments and in the result.
    pub fn call(&mut self, tool: &str, arguments: &Value) -> Answer {
        let root = self.fixture.root.to_str().unwrap();
        let swap = |value: &Value, from, to| -> Value {
            serde_json::from_str(&value.to_string().replace(from, to)).unwrap()
        };
        let answer = self.client.call(tool, swap(arguments, "ROOT", root));
        Answer(swap(&answer.0, root, "ROOT"))
    }

    /// Each path, with a file's contents.
    fn snapshot(&self) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
        let (mut found, mut pending) = (BTreeMap::new(), vec![PathBuf::new()]);
        while let Some(folder) = pending.pop() {
            for entry in fs::read_dir(self.fixture.root.join(&folder)).unwrap().flatten() {
                let path = folder.join(entry.file_name());
                pending.extend(entry.path().is_dir().then(|| path.clone()));
                found.insert(path, fs::read(entry.path()).ok());
            }
        }
        found
    }
}

/// Makes each call on both sides, and compares the trees and what `view` takes from the answers.
#[track_caller]
fn compare(calls: Value, view: impl Fn(&Answer) -> Value) {
    let mut sides = sides();
    let mut unequal = Vec::new();
    for call in calls.as_array().unwrap() {
        let tool = call[0].as_str().unwrap();
        let [theirs, ours] = sides.each_mut().map(|side| view(&side.call(tool, &call[1])));
        if theirs != ours {
            unequal.push(format!("{call}\n  reference: {theirs}\n  ours:      {ours}"));
        }
        assert_eq!(sides[0].snapshot(), sides[1].snapshot(), "after {call}");
    }
    assert!(unequal.is_empty(), "{}", unequal.join("\n"));
}

/// The text of a success, which the structured half must repeat.
fn text(answer: &Answer) -> String {
    assert_eq!(answer.data(), json!({ "content": answer.text() }));
    answer.text()
}

#[test]
fn every_reference_tool_is_listed_with_its_arguments_and_hints() {
    let [theirs, ours] = sides().map(|mut side| side.client.request("tools/list", json!({})));
    let [theirs, ours] = [&theirs, &ours].map(|it| it["result"]["tools"].as_array().unwrap());
    assert_eq!(theirs.len(), 14);
    for theirs in theirs {
        let name = &theirs["name"];
        let ours = ours.iter().find(|tool| tool["name"] == *name).expect("the tool is listed");
        for (argument, schema) in theirs["inputSchema"]["properties"].as_object().unwrap() {
            let own = &ours["inputSchema"]["properties"][argument];
            // A count of lines is a number there, and a whole one here.
            let kind = own["type"].as_str().map(|kind| kind.replace("integer", "number"));
            assert_eq!(
                json!([kind, own["enum"]]),
                json!([schema["type"], schema["enum"]]),
                "{name} {argument}"
            );
        }
        let required =
            |tool: &Value| tool["inputSchema"]["required"].as_array().cloned().unwrap_or_default();
        assert_eq!(required(ours), required(theirs), "{name}");
        for hint in ["readOnlyHint", "destructiveHint", "idempotentHint"] {
            let given = &theirs["annotations"][hint];
            assert!(given.is_null() || ours["annotations"][hint] == *given, "{name} {hint}");
        }
        assert!(ours["title"].is_string(), "{name}");
    }
}

#[test]
fn reads_and_listings_are_equal_to_the_byte() {
    let calls = json!([
        ["read_text_file", { "path": "ROOT/notes.txt" }],
        ["read_text_file", { "path": "~/ended.txt", "unknown": 1 }],
        ["read_text_file", { "path": "src/../Zebra é.md" }],
        ["read_text_file", { "path": "link" }],
        ["read_text_file", { "path": "empty" }],
        ["read_text_file", { "path": "notes.txt", "head": 2 }],
        ["read_text_file", { "path": "notes.txt", "head": 9 }],
        ["read_text_file", { "path": "ended.txt", "head": 9 }],
        ["read_text_file", { "path": "notes.txt", "tail": 2 }],
        ["read_file", { "path": "notes.txt", "tail": 9 }],
        ["read_multiple_files", { "paths": ["notes.txt", "ROOT/src/main.rs", "empty"] }],
        ["list_directory", { "path": "ROOT" }],
        ["list_directory", { "path": "src/" }],
        ["list_directory_with_sizes", { "path": "." }],
        ["list_directory_with_sizes", { "path": "media", "sortBy": "size" }],
        ["list_directory_with_sizes", { "path": ".", "sortBy": "size" }],
        ["directory_tree", { "path": "." }],
        ["directory_tree", { "path": ".", "excludePatterns": ["deep", "*.txt", "media/*.bin"] }],
        ["search_files", { "path": ".", "pattern": "**/*.rs" }],
        ["search_files", { "path": ".", "pattern": "*.txt" }],
        ["search_files", { "path": ".", "pattern": "**/*.{txt,png}" }],
        ["search_files", { "path": "src", "pattern": "**", "excludePatterns": ["**/lib.rs"] }],
        ["search_files", { "path": ".", "pattern": "**/*.rs", "excludePatterns": ["src/deep"] }],
        ["search_files", { "path": ".", "pattern": "nothing" }],
        ["list_allowed_directories", {}],
    ]);
    compare(calls, |answer| json!(text(answer)));
}

#[test]
fn media_come_in_the_same_blocks() {
    let calls = ["dot.png", "beep.mp3", "blob.bin"]
        .map(|name| json!(["read_media_file", { "path": Path::new("media").join(name) }]));
    compare(json!(calls), |answer| json!([answer.0["content"], answer.data()]));
}

#[test]
fn file_information_has_the_same_keys_and_values() {
    let calls = ["notes.txt", "src", "link"].map(|path| json!(["get_file_info", { "path": path }]));
    compare(json!(calls), |answer| {
        let timeless = |line: &str| match line.split_once(": ") {
            Some((key @ ("created" | "modified" | "accessed"), _)) => key.to_owned(),
            _ => line.to_owned(),
        };
        text(answer).lines().map(timeless).collect()
    });
}

#[test]
fn changes_leave_the_same_tree() {
    let calls = json!([
        ["write_file", { "path": "new.txt", "content": "né\r\n" }],
        ["write_file", { "path": "ROOT/new.txt", "content": "" }],
        ["write_file", { "path": "link", "content": "through" }],
        ["create_directory", { "path": "a/b/c" }],
        ["create_directory", { "path": "a/b/c" }],
        ["move_file", { "source": "new.txt", "destination": "a/b/moved.txt" }],
        ["move_file", { "source": "a", "destination": "src/a" }],
    ]);
    compare(calls, |answer| json!(text(answer).is_empty()));
}

#[test]
fn edits_give_the_same_file_and_the_same_diff() {
    let edit = |old, new| json!({ "oldText": old, "newText": new });
    let calls = json!([
        ["edit_file", { "path": "ended.txt", "edits": [edit("two", "2")], "dryRun": true }],
        ["edit_file", { "path": "ended.txt", "edits": [edit("two", "2"), edit("2\nthree", "$& 3")] }],
        ["edit_file", { "path": "notes.txt", "edits": [edit("two \nthree", "2\n  3")] }],
    ]);
    compare(calls, |answer| {
        let is_heading =
            |line: &&str| ["Index: ", "===", "--- ", "+++ "].iter().any(|it| line.starts_with(it));
        text(answer).trim_end().lines().filter(|line| !is_heading(line)).collect()
    });
}

#[test]
fn the_same_calls_fail_and_change_nothing() {
    let calls = json!([
        ["read_text_file", { "path": "missing" }],
        ["read_text_file", { "path": "src" }],
        ["read_text_file", { "path": "notes.txt", "head": 1, "tail": 1 }],
        ["read_text_file", { "path": 7 }],
        ["read_text_file", {}],
        ["read_multiple_files", { "paths": [] }],
        ["list_directory", { "path": "notes.txt" }],
        ["list_directory_with_sizes", { "path": ".", "sortBy": "age" }],
        ["get_file_info", { "path": "missing" }],
        ["write_file", { "path": "src", "content": "x" }],
        ["write_file", { "path": "no/folder", "content": "x" }],
        ["create_directory", { "path": "notes.txt" }],
        ["move_file", { "source": "missing", "destination": "x" }],
        ["move_file", { "source": "notes.txt", "destination": "ended.txt" }],
        ["edit_file", { "path": "notes.txt", "edits": [
            { "oldText": "one", "newText": "1" }, { "oldText": "absent", "newText": "" },
        ] }],
    ]);
    compare(calls, |answer| json!(answer.error().is_empty()));
}

#[test]
fn one_missing_file_does_not_fail_a_read_of_several() {
    let calls = json!([["read_multiple_files", { "paths": ["missing", "notes.txt"] }]]);
    compare(calls, |answer| {
        let text = text(answer);
        let (failure, success) = text.split_once("\n---\n").unwrap();
        json!([failure.split_once(" - ").unwrap().0, success])
    });
}

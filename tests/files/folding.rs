//! `includeIgnored`, `lineNumbers`, `multiline` and `parents`.

use serde_json::{Value, json};

use crate::SMALL_REPLY;
use crate::support::{Client, Fixture, assert_has, assert_lacks};

fn serve_as_claude_code(fixture: &Fixture) -> Client {
    let mut client = Client::spawn(fixture.command().arg("mcp"));
    let info = json!({ "name": "claude-code", "version": "1" });
    let hello = json!({ "protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": info });
    client.request("initialize", hello);
    client.notify("notifications/initialized", json!({}));
    client
}

/// With a folder that the top ignores, and one that ignores itself.
fn project() -> Fixture {
    let fixture = Fixture::new();
    fixture.write(".gitignore", "\u{feff}deps/\r\n*.log\r\n");
    fixture.write(".venv/.gitignore", "*\n");
    for path in ["src/main.py", "deps/a/one.py", "deps/two.py", ".venv/lib/three.py", "run.log"] {
        fixture.write(path, "text\n");
    }
    fixture
}

#[test]
fn ignored_folders_are_folded_for_known_clients_and_on_request() {
    let fixture = project();
    let (mut known, mut other) = (serve_as_claude_code(&fixture), fixture.serve());
    for tool in ["directory_tree", "search_files"] {
        let asked = |include: Option<bool>| json!({ "path": ".", "pattern": "**/*.py", "includeIgnored": include });
        let (folded, whole) =
            (known.call(tool, asked(None)).ok(), other.call(tool, asked(None)).ok());
        assert_has(&folded, "main.py");
        for name in ["one.py", "two.py", "three.py"] {
            assert_lacks(&folded, name);
            assert_has(&whole, name);
        }
        assert_eq!(other.call(tool, asked(Some(false))).ok(), folded);
        assert_eq!(known.call(tool, asked(Some(true))).ok(), whole);
    }

    let tree = known.on("directory_tree", ".").ok();
    assert_has(
        &tree,
        "\n{\"name\":\"deps\",\"type\":\"directory\",\"ignoredFiles\":2,\"children\":[]},\n",
    );
    let tree: Value = serde_json::from_str(&tree).unwrap();
    assert_eq!((&tree[1]["name"], &tree[1]["ignoredFiles"]), (&json!(".venv"), &json!(2)));
    assert_eq!(tree[3], json!({ "name": "run.log", "type": "file" }));
    let found = known.call("search_files", json!({ "path": ".", "pattern": "**/*.py" })).ok();
    assert_has(found, format!("[2 in the ignored folder {}/deps]", fixture.root.display()));
}

#[test]
fn an_ignored_folder_that_is_asked_for_by_name_is_shown() {
    let fixture = project();
    let mut client = serve_as_claude_code(&fixture);
    assert_has(client.on("directory_tree", "deps").ok(), "one.py");
    assert_has(client.on("directory_tree", ".venv").ok(), "three.py");
    let found = client.call("search_files", json!({ "path": ".", "pattern": "./deps/**/*.py" }));
    assert_has(found.ok(), "one.py");
}

#[test]
fn a_folded_tree_that_is_cut_fits_and_parses() {
    let fixture = project();
    (0..100).for_each(|number| _ = fixture.write(format!("src/{number}/file"), ""));
    let asked = json!({ "path": ".", "includeIgnored": false });
    let tree = fixture.serve_with(SMALL_REPLY).call("directory_tree", asked).ok();
    assert!(tree.len() <= 2048 && serde_json::from_str::<Value>(&tree).is_ok(), "{tree}");
    assert_has(tree, "Cut: ");
}

#[test]
fn a_diff_folds_by_the_rules_of_its_checkpoint() {
    let fixture = project();
    let mut client = fixture.serve();
    client.call("create_checkpoint", json!({})).ok();
    fixture.write(".gitignore", "sneaked.py\n");
    fixture.write(".cache/.gitignore", "*\n");
    for path in ["sneaked.py", "deps/two.py", "deps/new.py", "run.log", ".cache/x"] {
        fixture.write(path, "new\n");
    }
    let mut diff = |more: Value| {
        let (paths, include) = (&more["paths"], &more["includeIgnored"]);
        let asked = json!({ "checkpoint": "cp-1", "paths": paths, "includeIgnored": include });
        client.call("diff_checkpoint", asked)
    };
    let folded = diff(json!({ "includeIgnored": false }));
    assert_has(folded.ok(), "  deps/ (1 added, 1 changed)\n");
    let data = folded.data();
    assert_eq!(
        (&data["added"], &data["changed"]),
        (&json!(["sneaked.py"]), &json!([".gitignore"]))
    );
    let places: Vec<_> = data["ignored"].as_array().unwrap().iter().map(|it| &it["path"]).collect();
    assert_eq!(places, [".cache/", "deps/", "run.log"]);
    assert_lacks(data["diff"].as_str().unwrap(), "two.py");
    assert_eq!(diff(json!({})).data()["counts"], json!({ "added": 4, "changed": 3, "removed": 0 }));
    assert_has(
        diff(json!({ "includeIgnored": false, "paths": ["deps"] })).ok(),
        "+++ b/deps/two.py",
    );
}

#[test]
fn lines_are_numbered_in_every_kind_of_range() {
    let fixture = Fixture::new();
    fixture.write("f", "\u{feff}a\r\nb\n\nd\n");
    fixture.write("empty", "");
    let mut client = fixture.serve();
    for (mut asked, expected) in [
        (json!({ "path": "f" }), "1\ta\r\n2\tb\n3\t\n4\td\n"),
        (json!({ "path": "f", "head": 2 }), "1\ta\r\n2\tb"),
        (json!({ "path": "f", "tail": 2 }), "3\t\n4\td"),
        (json!({ "path": "f", "offset": 2, "limit": 1 }), "2\tb\n"),
        (json!({ "path": "empty", "tail": 2 }), ""),
    ] {
        asked["lineNumbers"] = true.into();
        assert_eq!(client.call("read_text_file", asked).ok(), expected);
    }
    let many = client.call("read_multiple_files", json!({ "paths": ["f"], "lineNumbers": true }));
    assert_has(many.ok(), "f:\n1\ta");
}

#[test]
fn numbered_lines_that_are_cut_fit_and_go_on_in_the_right_place() {
    let fixture = Fixture::new();
    fixture.write("f", "x\n".repeat(700));
    let mut client = fixture.serve_with(SMALL_REPLY);
    let (mut all, mut offset) = (String::new(), Some(json!(1)));
    while offset.is_some() {
        let asked = json!({ "path": "f", "offset": offset, "lineNumbers": true });
        let reply = client.call("read_text_file", asked).ok();
        assert!(reply.len() <= 2048);
        let (text, next) = crate::continuation(&reply, "offset");
        (all, offset) = (all + text, next);
    }
    assert_eq!(all, (1..=700).map(|number| format!("{number}\tx\n")).collect::<String>());
    let end =
        client.call("read_file", json!({ "path": "f", "tail": 700, "lineNumbers": true })).ok();
    assert!(end.len() <= 2048);
    assert_has(end, "\n700\tx\n[Cut: ");
}

#[test]
fn a_multiline_match_shows_each_of_its_lines() {
    let fixture = Fixture::new();
    fixture.write("unix", "0\nfn a(\n  b)\n3\n");
    fixture.write("windows", "fn a(\r\n  b)\r\n");
    fixture.write("binary", "\0fn a(\n  b)\n");
    let mut client = fixture.serve();
    let mut search = |multiline: bool| {
        client.call("search_text", json!({ "pattern": r"a\(\n +b", "multiline": multiline }))
    };
    assert_eq!(search(true).ok(), "unix:2:fn a(\nunix:3:  b)\nwindows:1:fn a(\nwindows:2:  b)");
    assert_has(search(false).error(), "multiline: true");
}

#[test]
fn parents_are_made_only_on_request_and_for_a_file_that_may_be_written() {
    let fixture = Fixture::new();
    let mut client = fixture.serve_with("[files]\nprotect = ['*.lock']\nhide = ['.env']");
    assert_has(client.write("a/b/c", "x").error(), "No such file");
    let mut write = |path: &str| {
        client.call("write_file", json!({ "path": path, "content": "x", "parents": true }))
    };
    for refused in ["a/b.lock", "a/.env", "../out/a/b", "a/b/"] {
        write(refused).error();
    }
    assert_eq!(fixture.names(), [""; 0]);
    fixture.assert_canary_intact();
    for path in ["a/b/c", "a/b/d", "top"] {
        write(path).ok();
        assert_eq!(fixture.read(path), "x");
    }
}

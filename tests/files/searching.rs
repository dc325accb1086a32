use serde_json::{Value, json};

use crate::SMALL_REPLY;
use crate::support::{Fixture, assert_has};

#[test]
fn names_are_matched_on_the_relative_path() {
    let fixture = Fixture::new();
    for path in ["top.rs", "d/y.rs", "d/e/x.rs", ".dot/z.rs", "f.txt"] {
        fixture.write(path, "");
    }
    let mut client = fixture.serve();
    let prefix = format!("{}/", fixture.root.display());
    for (pattern, exclude, expected) in [
        ("*.rs", json!([]), "@top.rs"),
        ("**/*.rs", json!([]), "@.dot/z.rs\n@d/e/x.rs\n@d/y.rs\n@top.rs"),
        ("**/*.rs", json!(["d/e", ".*"]), "@d/y.rs\n@top.rs"),
        ("./{d,*.txt}", json!([]), "@d\n@f.txt"),
        ("e", json!([]), "No matches found"),
    ] {
        let query = json!({ "path": ".", "pattern": pattern, "excludePatterns": exclude });
        assert_eq!(client.call("search_files", query).ok(), expected.replace('@', &prefix));
    }
}

#[test]
fn contents_are_searched_with_each_option() {
    let fixture = Fixture::new();
    fixture.write("a.rs", "one\r\nTwo (2)\r\nthree\r\nfour\r\nfive\r\nsix\r\n");
    fixture.write("d/b.md", "\u{feff}two\n");
    fixture.write("d/utf16", b"\xff\xfeu\0n\0o\0");
    fixture.write("binary", "two\0");
    let mut client = fixture.serve();
    for (query, expected) in [
        (json!({ "pattern": "^two" }), "d/b.md:1:two"),
        (json!({ "pattern": "^one$|uno" }), "a.rs:1:one\nd/utf16:1:uno"),
        (json!({ "pattern": "two", "ignoreCase": true }), "a.rs:2:Two (2)\nd/b.md:1:two"),
        (json!({ "pattern": "(2", "literal": true }), "a.rs:2:Two (2)"),
        (json!({ "pattern": "wo", "glob": "*.md" }), "d/b.md:1:two"),
        (json!({ "pattern": "wo", "glob": "!*.md" }), "a.rs:2:Two (2)"),
        (json!({ "pattern": "wo", "path": "d" }), "d/b.md:1:two"),
        (
            json!({ "pattern": "one|six", "path": "a.rs", "context": 1 }),
            "a.rs:1:one\na.rs-2-Two (2)\n--\na.rs-5-five\na.rs:6:six",
        ),
        (json!({ "pattern": "^f", "maxResults": 2 }), "a.rs:4:four\na.rs:5:five"),
        (json!({ "pattern": "seven" }), "No matches found"),
    ] {
        assert_eq!(client.call("search_text", query.clone()).ok(), expected, "{query}");
    }
    let named = client.call("search_text", json!({ "pattern": "two", "path": "binary" })).ok();
    assert_has(named, "such as binary (it is binary");
    let cut = client.call("search_text", json!({ "pattern": "^f", "maxResults": 1 })).ok();
    assert_has(cut, "a.rs:4:four\n[Cut: there are more than 1 matches. Raise maxResults");
}

#[test]
fn what_git_ignores_is_skipped_unless_asked_for() {
    let fixture = Fixture::new();
    fixture.write(".gitignore", "\u{feff}*.log\r\n/built/\r\n");
    fixture.write(".git/info/exclude", "mine\n");
    fixture.write("d/.gitignore", "!kept.log\n");
    for path in
        ["a.log", "built/f", "mine", ".git/HEAD", ".github/f", "d/built/f", "d/b.log", "d/kept.log"]
    {
        fixture.write(path, "x");
    }
    // A folder that takes several batches to read.
    for n in 0..600 {
        fixture.write(format!("wide/{n}.tmp"), "x");
    }
    fixture.write("wide/.ignore", "*.tmp\n");
    let mut client = fixture.serve();
    let mut search = |mut query: Value| {
        query["pattern"] = "^x$".into();
        client.call("search_text", query).ok().replace(":1:x", "")
    };
    assert_eq!(search(json!({})), ".github/f\nd/built/f\nd/kept.log");
    assert_eq!(search(json!({ "path": "d" })), "d/built/f\nd/kept.log");
    assert_eq!(search(json!({ "path": "built" })), "built/f");
    assert_eq!(search(json!({ "includeIgnored": true })).lines().count(), 608);
}

#[test]
fn long_lines_and_many_matches_are_cut() {
    let fixture = Fixture::new();
    fixture.write("minified", format!("{0}needle{0}", "-".repeat(100_000)));
    for n in 0..200 {
        fixture.write(format!("many/{n}"), "hay\n".repeat(5));
    }
    let mut client = fixture.serve_with(SMALL_REPLY);
    let around = client.call("search_text", json!({ "pattern": "needle" })).ok();
    assert!(around.starts_with("minified:1:[...]-") && around.ends_with("-[...]"), "{around}");
    assert_eq!(
        client.call("search_text", json!({ "pattern": "needle", "maxResults": 0 })).ok(),
        around
    );
    assert_has(around, "needle");
    for (tool, pattern) in [("search_text", "hay"), ("search_files", "**")] {
        let reply = client.call(tool, json!({ "path": ".", "pattern": pattern })).ok();
        assert!(reply.len() <= 2048);
        assert_has(reply, "than fit in a reply (limits.reply). Narrow");
    }
}

#[test]
fn what_can_not_be_read_is_reported() {
    let fixture = Fixture::ordinary();
    fixture.write("open", "x");
    fixture.write("shut/f", "x");
    let mut client = fixture.serve();
    fixture.chmod("shut", 0);
    let reply = client.call("search_text", json!({ "pattern": "x" })).ok();
    fixture.chmod("shut", 0o755);
    assert_has(reply, "open:1:x\n[1 could not be searched, such as shut (Permission denied");
}

use serde_json::json;

use crate::support::{Fixture, assert_has};
use crate::{SMALL_REPLY, one_edit};

#[test]
fn only_the_matched_bytes_change() {
    let fixture = Fixture::new();
    let mut client = fixture.serve();
    let cases: [(&[u8], &str, &str, &[u8]); 12] = [
        (b"a=1\n\xe9\n", "a=1", "a=2", b"a=2\n\xe9\n"),
        ("\u{feff}x é".as_bytes(), "x", "y", "\u{feff}y é".as_bytes()),
        (b"a\r\nb\r\nc\n", "a\nb", "x\ny", b"x\r\ny\r\nc\n"),
        (b"a\r\nb\nc\r\n", "a\nb\nc", "x\ny\nz", b"x\r\ny\nz\r\n"),
        (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
        (b"a\r\nb\r\n", "\nb", "\nc", b"a\r\nc\r\n"),
        (b"a\r\nb\r\n", "a\r\n", "a\n", b"a\nb\r\n"),
        (b"price", "price", "$$ $& $1", b"$$ $& $1"),
        (b"a\0b", "b", "c", b"a\0c"),
        // Whitespace around lines is forgiven, and the file's own indentation is kept.
        (b"\tif a:\n\t\tb\n", "if a:\n  b", "if z:\n  y\n  w", b"\tif z:\n\t\ty\n\t\tw\n"),
        (b"  a \r\n  b\r\nc", "a\nb\n", "x\n\ny\n", b"  x\r\n\r\n  y\r\nc"),
        (b"\xef\xbb\xbfa \n", " a", " b", b"\xef\xbb\xbfb\n"),
    ];
    for (before, old, new, after) in cases {
        fixture.write("f", before);
        client.edit("f", old, new).ok();
        assert_eq!(fixture.bytes("f").escape_ascii().to_string(), after.escape_ascii().to_string());
    }
}

#[test]
fn an_edit_in_doubt_is_refused_with_its_cause() {
    let fixture = Fixture::new();
    let mut client = fixture.serve();
    let cases: [(&[u8], &str, &str, &str); 8] = [
        (b"x\ny\nx\n", "x", "z", "more than once, at lines 1, 3"),
        (b"aaa", "aa", "z", "more than once"),
        (b"\tx\n\ty\n x\n y\n", "x\ny", "z", "at lines 1, 3"),
        (b"x", "", "z", "oldText is empty"),
        (b"\xff\xfex\0", "x", "z", "UTF-16"),
        (b"caf\xe9", "caf\u{fffd}", "z", "bytes that are not UTF-8"),
        (b"caf\xe9", "caf", "th\u{e9}", "the file is not UTF-8"),
        (
            b"0\n1\nlet total = sum(items);\n3\n4\n",
            "let totl = sum(item);",
            "z",
            "\n3: let total = sum(items);",
        ),
    ];
    for (before, old, new, cause) in cases {
        fixture.write("f", before);
        assert_has(client.edit("f", old, new).error(), cause);
        assert_eq!(fixture.bytes("f"), before);
    }
}

#[test]
fn edits_apply_in_order_and_all_or_none() {
    let fixture = Fixture::new();
    fixture.write("f", "a a b");
    let mut client = fixture.serve();
    let all = json!({ "oldText": "a", "newText": "c", "replaceAll": true });
    let failing = json!({ "path": "f", "edits": [all, { "oldText": "a", "newText": "d" }] });
    assert_has(client.call("edit_file", failing).error(), "Edit 2: could not find");
    assert_eq!(fixture.read("f"), "a a b");
    let working = json!({ "path": "f", "edits": [all, { "oldText": "c b", "newText": "d" }] });
    client.call("edit_file", working).ok();
    assert_eq!(fixture.read("f"), "c d");
}

#[test]
fn a_dry_run_gives_the_diff_and_changes_nothing() {
    let fixture = Fixture::new();
    let before = "1\n2\n3\n4\n5\n6\n7";
    let path = fixture.write("f", before);
    let mut arguments = one_edit("f", "7", "```");
    arguments["dryRun"] = true.into();
    let (path, rule, open_end) = (path.display(), "=".repeat(67), "\\ No newline at end of file");
    assert_eq!(
        fixture.serve().call("edit_file", arguments).ok(),
        format!(
            "````diff\nIndex: {path}\n{rule}\n--- {path}\toriginal\n+++ {path}\tmodified\n\
             @@ -3,5 +3,5 @@\n 3\n 4\n 5\n 6\n-7\n{open_end}\n+```\n{open_end}\n````\n\n"
        )
    );
    assert_eq!(fixture.read("f"), before);
}

#[test]
fn a_long_diff_is_cut_and_the_edit_is_not() {
    let fixture = Fixture::new();
    fixture.write("f", "old\n".repeat(2000));
    let edits = json!([{ "oldText": "old", "newText": "new", "replaceAll": true }]);
    let mut client = fixture.serve_with(SMALL_REPLY);
    let reply = client.call("edit_file", json!({ "path": "f", "edits": edits })).ok();
    assert!(reply.len() <= 2048);
    assert_has(reply, "\n```\n\n[Cut: ");
    assert_eq!(fixture.read("f"), "new\n".repeat(2000));
}

#[test]
fn edits_in_flight_all_land() {
    let fixture = Fixture::new();
    // Large enough that each edit leaves the provider's thread.
    let padding = format!("{}\n", "-".repeat(999)).repeat(300);
    let lines = |word| (0..20).map(|n| format!("<{word}{n}>\n")).collect::<String>() + &padding;
    fixture.write("f", lines("old"));
    fixture.link("alias", "f");
    let mut client = fixture.serve();
    let calls = Vec::from_iter((0..20).map(|n| {
        let edit = one_edit(["f", "alias"][n % 2], &format!("<old{n}>"), &format!("<new{n}>"));
        client.begin("edit_file", edit)
    }));
    for id in calls {
        client.answer(id).ok();
    }
    assert!(fixture.read("f") == lines("new"));
}

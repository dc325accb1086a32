//! Names that JSON, or a line of a listing, can't carry as they are.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use serde_json::{Value, json};

use crate::support::{Fixture, assert_has};
use crate::{SMALL_REPLY, continuation};

/// Each could be taken for another of them.
const NAMES: [&[u8]; 10] = [
    b"caf\xe9",
    b"caf\xe8",
    b"caf\xef\xbf\xbd",
    br"caf\xE9",
    br"caf\x5CxE9",
    br"caf\xe9",
    b"caf\\\xe9",
    b"\x83\x5cxE9",
    b"two\nlines",
    b"\xff\t\\n",
];

fn name(bytes: &[u8]) -> &OsStr {
    OsStr::from_bytes(bytes)
}

#[test]
fn every_name_that_a_listing_or_a_search_shows_opens_its_own_file() {
    let fixture = Fixture::new();
    let mut client = fixture.serve();
    client.call("create_checkpoint", json!({})).ok();
    for (number, bytes) in NAMES.iter().enumerate() {
        fixture.write(name(&[b"d\xff/", *bytes].concat()), format!("file {number}"));
    }
    assert_eq!(client.on("list_directory", ".").ok(), r"[DIR] d\xFF");
    let inside = |name: &str| format!(r"d\xFF/{}", name.trim_end());
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let lines = |reply: String, path: &dyn Fn(&str) -> Option<String>| {
        reply.lines().filter_map(path).collect::<Vec<_>>()
    };
    let tree: Value = serde_json::from_str(&client.on("directory_tree", ".").ok()).unwrap();
    let diff = client.call("diff_checkpoint", json!({ "checkpoint": "cp-1" }));
    let listings = [
        lines(client.on("list_directory", r"d\xFF").ok(), &|it| Some(inside(&it[7..]))),
        lines(client.on("list_directory_with_sizes", r"d\xFF").ok(), &|it| {
            Some(inside(it.strip_prefix("[FILE] ")?.strip_suffix("6 B")?))
        }),
        tree[0]["children"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| inside(&text(&it["name"])))
            .collect(),
        lines(client.call("search_files", json!({ "path": ".", "pattern": "*/*" })).ok(), &|it| {
            Some(it.into())
        }),
        lines(client.call("search_text", json!({ "pattern": "file" })).ok(), &|it| {
            Some(it.split_once(":1:")?.0.into())
        }),
        lines(diff.ok(), &|it| Some(it.strip_prefix("A ")?.into())),
        diff.data()["added"].as_array().unwrap().iter().map(text).collect(),
    ];
    let all: Vec<_> = (0..NAMES.len()).map(|number| format!("file {number}")).collect();
    for paths in listings {
        let mut contents: Vec<_> = paths.iter().map(|path| client.read(path).ok()).collect();
        contents.sort();
        assert_eq!(contents, all, "{paths:?}");
    }
}

#[test]
fn such_a_name_can_be_changed_moved_deleted_and_restored() {
    let fixture = Fixture::new();
    let file = fixture.write(name(b"caf\xe9"), "a");
    fixture.write(name(b"key\xe9.pem"), "secret");
    fixture.write(r"as typed\xE9", "plain");
    let mut client = fixture.serve_with("files.hide = ['*.pem']");
    client.edit(r"caf\xE9", "a", "b").ok();
    client.append(r"caf\xE9", "c").ok();
    assert_eq!(fs::read(&file).unwrap(), b"bc");
    let deleted = client.on("delete_path", r"caf\xE9").data();
    assert!(!file.exists());
    let restore = json!({ "checkpoint": deleted["checkpoint"], "paths": [deleted["path"]] });
    client.call("restore_checkpoint", restore).ok();
    client.rename(r"caf\xE9", "café").ok();
    assert_eq!(fixture.read("café"), "bc");

    assert_eq!(client.read(r"as typed\xE9").ok(), "plain");
    for path in [r"key\xE9.pem", r"key\xE9\x2Epem", r"\x2E\x2E/out/canary", r"..\x2Fout\x2Fcanary"]
    {
        assert_has(client.read(path).error(), "No such file");
    }
}

#[test]
fn a_cut_listing_goes_on_after_such_a_name() {
    let fixture = Fixture::new();
    for number in 0..300 {
        fixture.write(name(&[b"\xe9", format!("{number:03}").as_bytes()].concat()), "");
    }
    let mut client = fixture.serve_with(SMALL_REPLY);
    for tool in ["list_directory", "list_directory_with_sizes"] {
        let (mut count, mut after) = (0, Some(Value::Null));
        while let Some(last) = after.filter(|_| count <= 300) {
            let reply = client.call(tool, json!({ "path": ".", "after": last })).ok();
            count += reply.matches("[FILE]").count();
            after = continuation(&reply, "after").1;
        }
        assert_eq!(count, 300, "{tool}");
    }
}

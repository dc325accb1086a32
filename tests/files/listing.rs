use serde_json::{Value, json};

use crate::support::{Fixture, assert_has};
use crate::{SMALL_REPLY, continuation};

#[test]
fn listings_have_the_reference_layout() {
    let fixture = Fixture::new();
    fixture.write("a", "123");
    fixture.write("B", [0; 2500]);
    fixture.write("d/e/x", "");
    let mut client = fixture.serve();
    assert_eq!(client.on("list_directory", ".").ok(), "[FILE] B\n[FILE] a\n[DIR] d");
    assert_eq!(
        client.on("list_directory_with_sizes", ".").ok(),
        format!(
            "[FILE] {:30}        3 B\n[FILE] {:30}    2.44 KB\n[DIR] {:30} \n\n\
             Total: 2 files, 1 directories\nCombined size: 2.44 KB",
            "a", "B", "d"
        )
    );
    let by_size =
        client.call("list_directory_with_sizes", json!({ "path": ".", "sortBy": "size" })).ok();
    assert!(by_size.find("] B") < by_size.find("] a"), "{by_size}");
    let x = json!({ "name": "x", "type": "file" });
    let tree = json!([{ "name": "e", "type": "directory", "children": [x] }]);
    assert_eq!(client.on("directory_tree", "d").ok(), format!("{tree:#}"));
    let pruned =
        client.call("directory_tree", json!({ "path": ".", "excludePatterns": ["e", "[aB]*"] }));
    let tree = json!([{ "name": "d", "type": "directory", "children": [] }]);
    assert_eq!(pruned.ok(), format!("{tree:#}"));
    assert_has(client.on("list_directory", "a").error(), "Not a directory");
}

#[test]
fn a_name_can_not_forge_a_line() {
    let fixture = Fixture::new();
    fixture.write("a\n[DIR] b", "text");
    let mut client = fixture.serve();
    assert_eq!(client.on("list_directory", ".").ok(), "[FILE] a\\n[DIR] b");
    assert_eq!(client.call("search_text", json!({ "pattern": "text" })).ok(), "a\\n[DIR] b:1:text");
}

#[test]
fn a_cut_listing_continues_to_the_whole_folder() {
    let fixture = Fixture::new();
    let names = Vec::from_iter((0..500).map(|n| format!("f{n:03}")));
    for (index, name) in names.iter().enumerate() {
        fixture.write(name, "x".repeat(500 - index));
    }
    let mut client = fixture.serve_with(SMALL_REPLY);
    for (tool, order) in [
        ("list_directory", "name"),
        ("list_directory_with_sizes", "name"),
        ("list_directory_with_sizes", "size"),
    ] {
        let (mut seen, mut after) = (Vec::new(), Some(Value::Null));
        while let Some(name) = after {
            let reply =
                client.call(tool, json!({ "path": ".", "after": name, "sortBy": order })).ok();
            assert!(reply.len() <= 2048);
            let (text, next) = continuation(&reply, "after");
            seen.extend(
                text.lines().filter_map(|it| Some(it.strip_prefix("[FILE] ")?[..4].to_owned())),
            );
            after = next;
        }
        assert_eq!(seen, names, "{tool} by {order}");
    }
}

#[test]
fn a_cut_tree_is_json_that_keeps_its_top() {
    let fixture = Fixture::new();
    for n in 0..100 {
        fixture.write(format!("a/f{n}"), "");
    }
    fixture.write("z", "");
    let reply = fixture.serve_with(SMALL_REPLY).on("directory_tree", ".").ok();
    assert!(reply.len() <= 2048);
    let tree: Value = serde_json::from_str(&reply).unwrap();
    assert_eq!(
        [&tree[0]["truncated"], &tree[1]["name"], &tree[2]["type"]],
        [&json!(true), &json!("z"), &json!("notice")]
    );
}

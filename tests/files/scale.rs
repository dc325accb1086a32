//! Replies, memory and descriptors don't grow with the size of a file or a tree.

use std::fs;
use std::os::unix::fs::MetadataExt;

use serde_json::json;

use crate::support::{Client, Fixture, assert_has, eventually};
use crate::{REPLY, begin_long_call};

const MEMORY_GROWTH_KIB: u64 = 48 << 10;

/// A field of one of the server's files in `/proc`.
fn statistic(client: &Client, file: &str, field: &str) -> u64 {
    let text = fs::read_to_string(format!("/proc/{}/{file}", client.pid())).unwrap();
    let line = text.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.split_whitespace().next().unwrap().parse().unwrap()
}

fn peak_memory_kib(client: &Client) -> u64 {
    statistic(client, "status", "VmHWM:")
}

#[test]
fn a_file_of_four_gibibytes() {
    let fixture = Fixture::new();
    fixture.sparse("f");
    let mut client = fixture.serve();
    let at_start = peak_memory_kib(&client);
    let whole = client.read("f").ok();
    assert!(whole.len() <= REPLY);
    assert_has(whole, "offset: 1001]");
    assert_eq!(client.call("read_text_file", json!({ "path": "f", "tail": 1 })).ok(), "last line");
    assert!(client.on("read_media_file", "f").data()["nextOffset"].is_u64());
    assert_has(client.edit("f", "last", "final").error(), "larger than the 16 MiB");
    client.call("search_text", json!({ "pattern": "line" })).ok();
    client.copy("f", "copy").ok();
    client.append("copy", "more").ok();
    let copy = fs::metadata(fixture.root.join("copy")).unwrap();
    assert!(copy.len() == (4 << 30) + 4 && copy.blocks() < 10_000, "{copy:?}");
    assert!(peak_memory_kib(&client) < at_start + MEMORY_GROWTH_KIB);
}

/// Half of the files are in one folder, and the rest in folders of fifty.
fn walk_a_tree_of(files: usize) {
    let fixture = Fixture::new();
    let mut original = Default::default();
    for n in 0..files {
        let folder = if n < files / 2 { "wide".into() } else { format!("{}/{}", n / 2500, n / 50) };
        let path = format!("{folder}/file-{n}");
        if n % 50 == 0 {
            original = fixture.write(path, "hay");
        } else {
            fs::hard_link(&original, fixture.root.join(path)).unwrap();
        }
    }
    fixture.write("wide/needle", "needle");
    let mut client = fixture.serve_after(&[], "ulimit -n 128");
    let at_start = peak_memory_kib(&client);
    let mut call =
        |tool, path, pattern| client.call(tool, json!({ "path": path, "pattern": pattern })).ok();
    assert_eq!(call("search_text", ".", "needle"), "wide/needle:1:needle");
    assert_eq!(
        call("search_files", ".", "**/needle"),
        fixture.root.join("wide/needle").to_str().unwrap()
    );
    for reply in [
        call("search_text", ".", "hay"),
        call("search_files", ".", "**"),
        call("directory_tree", ".", ""),
        call("list_directory", "wide", ""),
        call("list_directory_with_sizes", "wide", ""),
    ] {
        assert!(reply.len() <= REPLY);
        assert_has(reply, "Cut: ");
    }
    client.delete("wide").ok();
    let growth = peak_memory_kib(&client) - at_start;
    println!("peak memory grew by {growth} KiB");
    assert!(growth < MEMORY_GROWTH_KIB);
}

#[test]
fn a_tree_of_50_000_files() {
    walk_a_tree_of(50_000);
}

#[test]
#[ignore = "takes a minute; CI runs it"]
fn a_tree_of_500_000_files() {
    walk_a_tree_of(500_000);
}

#[test]
fn a_deep_and_branching_tree_needs_few_descriptors() {
    let fixture = Fixture::new();
    for depth in 0..150 {
        for branch in ["a", "z"] {
            fixture.write(format!("{}{branch}/f", "m/".repeat(depth)), "x");
        }
    }
    let mut client = fixture.serve_after(&[], "ulimit -n 128");
    let found = client.call("search_text", json!({ "pattern": "x" })).ok();
    assert!(found.lines().all(|line| line.ends_with("f:1:x")), "{found}");
    assert_eq!(found.lines().count(), 300);
    client.delete("m").ok();
}

#[test]
fn a_long_search_reports_progress_and_stops_when_cancelled() {
    let fixture = Fixture::new();
    // 400 GB of text, in the room of one file.
    let original = fixture.write("f", "some hay\n".repeat(4 << 20));
    for n in 0..10_000 {
        fs::hard_link(&original, fixture.root.join(n.to_string())).unwrap();
    }
    let mut client = fixture.serve();
    let threads = |client: &Client| statistic(client, "status", "Threads:");
    let idle = threads(&client);
    let id = begin_long_call(&mut client, "search_text", json!({ "pattern": "needle" }));
    assert_has(client.on("get_file_info", "f").ok(), "isFile: true");
    client.notify("notifications/cancelled", json!({ "requestId": id }));
    // The runtime keeps its one idle thread for a while; the search's own must end.
    eventually("the search ends", || threads(&client) <= idle + 1);
    client.close_input();
    assert!(client.wait().success());
}

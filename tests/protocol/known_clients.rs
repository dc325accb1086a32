//! Replies by `clientInfo`. tests/clients has the real programs.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::support::{Answer, Client, Fixture, assert_has};

/// Each with the bytes that it passes on whole.
const KNOWN: [(&str, usize); 2] = [("claude-code", 50_000), ("codex-mcp-client", 40_000)];

fn serve_as(fixture: &Fixture, name: &str, revision: &str, tables: &str) -> Client {
    let policy = fixture.policy(tables);
    let mut client = Client::spawn(fixture.command().args(["mcp", "--policy"]).arg(policy));
    let info = json!({ "name": name, "version": "1" });
    let hello = json!({ "protocolVersion": revision, "capabilities": {}, "clientInfo": info });
    assert_eq!(client.request("initialize", hello)["result"]["protocolVersion"], revision);
    client.notify("notifications/initialized", json!({}));
    client
}

/// The size of its text in KiB, and whether it has a structured half.
fn shape(answer: &Answer) -> (usize, bool) {
    (answer.ok().len() / 1024, answer.0.get("structuredContent").is_some())
}

fn with_a_large_file() -> (Fixture, Value) {
    let fixture = Fixture::new();
    fixture.write("large", "line\n".repeat(100_000));
    (fixture, json!({ "path": "large" }))
}

#[test]
fn a_client_is_known_on_every_revision() {
    let (fixture, large) = with_a_large_file();
    let expected =
        [("claude-code", (42, false)), ("codex-mcp-client", (30, false)), ("other", (255, true))];
    let mut newest = Client::spawn(fixture.command().arg("mcp"));
    for (name, expected) in expected {
        for revision in ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"] {
            let read = serve_as(&fixture, name, revision, "").call("read_text_file", large.clone());
            assert_eq!(shape(&read), expected, "{name} on {revision}");
        }
        let meta = json!({
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientCapabilities": {},
            "io.modelcontextprotocol/clientInfo": { "name": name, "version": "1" },
        });
        let id = newest.send(
            "tools/call",
            json!({ "name": "read_text_file", "arguments": large, "_meta": meta }),
        );
        assert_eq!(shape(&newest.answer(id)), expected, "{name}");
    }
}

#[test]
fn a_limit_that_the_policy_sets_holds_even_if_it_is_the_default() {
    let (fixture, large) = with_a_large_file();
    for kib in [8, 256] {
        let mut client =
            serve_as(&fixture, "claude-code", "2025-11-25", &format!("limits.reply = '{kib}KiB'"));
        assert_eq!(shape(&client.call("read_text_file", large.clone())), (kib - 1, false));
    }
    // This text is also what a remote tenant's provider is given.
    let shown = fixture.command().args(["policy", "show"]).output().unwrap();
    let shown = String::from_utf8(shown.stdout).unwrap();
    assert!(shown.contains("job_output") && !shown.contains("reply"), "{shown}");
}

#[test]
fn every_long_reply_fits_and_says_how_to_go_on() {
    for (name, most) in KNOWN {
        let fixture = Fixture::new();
        let mut client = serve_as(&fixture, name, "2025-11-25", "");
        client.call("create_checkpoint", json!({ "label": "empty" })).ok();
        fixture.write("large", "line\n".repeat(100_000));
        for number in 0..600 {
            fixture.write(format!("d/{number:0200}"), "line\n");
        }
        let edits = json!([{ "oldText": "line", "newText": "other", "replaceAll": true }]);
        let noisy = json!({ "command": "seq 200000; seq 200000 >&2; (exit 3)", "wait_ms": 55_000 });
        let ran = client.call("exec", noisy.clone()).ok();
        let job = ran.rsplit_once("; cursor").unwrap().0.rsplit_once("; ").unwrap().1;
        for (tool, arguments, way_on) in [
            ("read_text_file", json!({ "path": "large" }), "offset: "),
            ("read_text_file", json!({ "path": "large", "tail": 90_000 }), "Cut: "),
            ("read_media_file", json!({ "path": "large" }), "offset: "),
            ("read_multiple_files", json!({ "paths": ["large", "large"] }), "Cut: "),
            ("list_directory", json!({ "path": "d" }), "Go on with after"),
            ("list_directory_with_sizes", json!({ "path": "d" }), "Cut: "),
            ("directory_tree", json!({ "path": "d" }), "Cut: "),
            ("search_files", json!({ "path": "d", "pattern": "*" }), "Cut: "),
            ("search_text", json!({ "path": "d", "pattern": "line" }), "Cut: "),
            ("edit_file", json!({ "path": "large", "edits": edits, "dryRun": true }), "Cut: "),
            ("diff_checkpoint", json!({ "checkpoint": "empty" }), "Cut: "),
            ("exec", noisy, "[exit code 3; "),
            ("read_job", json!({ "job": job, "cursor": 0 }), "more bytes follow"),
        ] {
            let answer = client.call(tool, arguments);
            let blob = answer.0["content"][0]["resource"]["blob"].as_str().unwrap_or_default();
            let text = answer.ok();
            assert!(text.len() + blob.len() < most, "{tool} gave {name} {}", text.len());
            assert!(!text.contains("the middle of this reply"), "{tool} did not cut its own reply");
            assert_has(text, way_on);
        }
        let repeated = client.call("read_job", json!({ "job": "é".repeat(100_000) })).error();
        assert!(repeated.len() < most, "{}", repeated.len());
    }
}

#[test]
fn only_what_models_take_is_an_image_whatever_its_name() {
    let fixture = Fixture::new();
    let mut clients = [fixture.serve(), serve_as(&fixture, "codex-mcp-client", "2025-11-25", "")];
    let files: [(&str, &[u8], Option<&str>); 11] = [
        ("no-extension", b"\x89PNG\r\n\x1a\n", Some("image/png")),
        ("really-jpeg.png", b"\xff\xd8\xff\xe0", Some("image/jpeg")),
        ("a.gif", b"GIF89a", Some("image/gif")),
        ("a.webp", b"RIFF\0\0\0\0WEBPVP8 ", Some("image/webp")),
        ("a.svg", b"<svg xmlns=", None),
        ("a.bmp", b"BM", None),
        ("a.tiff", b"II*\0", None),
        ("a.heic", b"\0\0\0\x18ftypheic", None),
        ("a.avif", b"\0\0\0\x18ftypavif", None),
        ("pointer.png", b"version https://git-lfs", None),
        ("empty.png", b"", None),
    ];
    for (path, start, mime) in files {
        // A picture is whole even if it is far more than the client takes of a text.
        let bytes = [start, &vec![0; if mime.is_some() { 1 << 20 } else { 0 }]].concat();
        fixture.write(path, &bytes);
        for client in &mut clients {
            let block =
                client.call("read_media_file", json!({ "path": path })).0["content"][0].take();
            let data = if mime.is_some() { &block["data"] } else { &block["resource"]["blob"] };
            assert_eq!(block["mimeType"].as_str(), mime, "{path}");
            assert!(*data == BASE64_STANDARD.encode(&bytes), "{path}");
        }
    }
}

//! The stdio protocol, with good and bad input.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, clippy::unwrap_used)]

mod protocol {
    pub mod arguments;
    pub mod known_clients;
    pub mod load;
    pub mod log;
}
mod support;

use serde_json::{Value, json};
use support::{Client, Fixture, assert_has};

#[track_caller]
fn assert_still_serves(client: &mut Client) {
    client.call("list_allowed_directories", json!({})).ok();
}

#[test]
fn a_malformed_frame_gets_an_error_and_the_server_goes_on() {
    let fixture = Fixture::new();
    let mut client = fixture.serve();
    let frames: [(&[u8], i64, Value); 7] = [
        (b"not json", -32700, Value::Null),
        (b"\xff\xfe", -32700, Value::Null),
        (br#"{"jsonrpc":"2.0","id":70,"method":"#, -32700, json!(70)),
        (b"[1, 2]", -32600, Value::Null),
        (br#"{"id":"x"}"#, -32600, json!("x")),
        (br#"{"jsonrpc":"2.0","id":71,"method":"no/such"}"#, -32601, json!(71)),
        (br#"{"jsonrpc":"2.0","id":72,"method":"tools/call","params":[]}"#, -32602, json!(72)),
    ];
    for (frame, code, id) in frames {
        client.send_line(frame);
        let reply = client.next_message().unwrap();
        assert_eq!((&reply["error"]["code"], &reply["id"]), (&json!(code), &id), "{reply}");
        assert_still_serves(&mut client);
    }
}

#[test]
fn blank_lines_a_bom_and_crlf_are_taken() {
    let fixture = Fixture::new();
    let mut client = fixture.serve();
    client.send_line("\r\n\u{feff}{\"jsonrpc\":\"2.0\",\"id\":70,\"method\":\"ping\"}\r");
    assert_eq!(client.next_message().unwrap()["result"], json!({}));
}

#[test]
fn an_oversized_frame_is_refused_under_its_own_id() {
    let fixture = Fixture::new();
    let mut client = fixture.serve();
    let params = json!({ "name": "write_file", "arguments": { "path": "big", "content": "x".repeat(17 << 20) } });
    client.send_line(format!(
        r#"{{"id":70,"jsonrpc":"2.0","method":"tools/call","params":{params}}}"#
    ));
    client.send_line(format!(
        r#"{{"method":"tools/call","params":{params},"jsonrpc":"2.0","id":71}}"#
    ));
    for id in [70, 71] {
        assert_has(client.response(id)["error"]["message"].to_string(), "larger than 16 MiB");
    }
    assert!(!fixture.root.join("big").exists());
    assert_still_serves(&mut client);
}

#[test]
fn unknown_tools_and_wrong_arguments_get_clear_errors() {
    let fixture = Fixture::new();
    let mut client = fixture.serve();
    let unknown = client.request("tools/call", json!({ "name": "no_such_tool" }));
    assert_has(unknown["error"]["message"].to_string(), "Unknown tool");
    assert_has(client.call("exec", Value::Null).error(), "missing field `command`");
    assert_has(
        client.call("exec", json!({ "command": "true", "wait_ms": "soon" })).error(),
        "wait_ms? (integer)",
    );
    assert_has(client.call("read_text_file", json!({ "path": "a\0b" })).error(), "NUL");
    let lenient = json!({ "command": "echo ok", "cwd": null, "wait_ms": 3e4, "unknown": 1 });
    assert_eq!(client.call("exec", lenient).data()["stdout"], "ok\n");
}

#[test]
fn a_handshake_and_calls_from_a_file_are_all_answered_before_the_end() {
    let fixture = Fixture::new();
    let hello = json!({ "protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": { "name": "t", "version": "1" } });
    let mut input =
        json!({ "jsonrpc": "2.0", "id": 0, "method": "initialize", "params": hello }).to_string();
    for id in 1..=1000 {
        let params =
            json!({ "name": "append_file", "arguments": { "path": "log", "content": "x" } });
        input += &format!(
            "\n{}",
            json!({ "jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params })
        );
    }
    fixture.write("log", "");
    let input = std::fs::File::open(fixture.write("input", input)).unwrap();
    let output = fixture.command().arg("mcp").stdin(input).output().unwrap();
    assert!(output.status.success());
    assert_eq!(String::from_utf8(output.stdout).unwrap().lines().count(), 1001);
    assert_eq!(fixture.read("log").len(), 1000);
}

#[test]
fn the_newest_revision_needs_no_handshake() {
    let fixture = Fixture::new();
    let mut client = Client::spawn(fixture.command().arg("mcp"));
    let meta = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
        "io.modelcontextprotocol/clientInfo": { "name": "t", "version": "1" },
    });
    let call = json!({ "name": "exec", "arguments": { "command": "echo hi" }, "_meta": meta });
    assert_eq!(client.request("tools/call", call)["result"]["structuredContent"]["stdout"], "hi\n");
    assert_eq!(
        client.request("tools/list", json!({ "_meta": meta }))["result"]["cacheScope"],
        "private"
    );
}

#[test]
fn the_tool_list_is_small_and_its_schemas_are_plain() {
    fn assert_plain(schema: &Value) {
        let known = [
            "type",
            "description",
            "properties",
            "required",
            "items",
            "enum",
            "additionalProperties",
        ];
        assert!(
            schema.as_object().unwrap().keys().all(|key| known.contains(&key.as_str())),
            "{schema}"
        );
        assert_eq!(
            schema["type"].as_str().unwrap() == "object",
            schema["properties"].is_object(),
            "{schema}"
        );
        let properties = schema["properties"].as_object().into_iter().flat_map(|it| it.values());
        properties.chain(schema.get("items")).for_each(assert_plain);
    }
    let fixture = Fixture::new();
    let listing = fixture.serve().request("tools/list", json!({}));
    assert!(listing.to_string().len() < 16_000, "{}", listing.to_string().len());
    let tools = listing["result"]["tools"].as_array().unwrap();
    assert_eq!(tools.len(), 30);
    for tool in tools {
        assert!(
            tool["title"].is_string() && tool["annotations"]["readOnlyHint"].is_boolean(),
            "{tool}"
        );
        assert_plain(&tool["inputSchema"]);
    }
}

#[test]
fn the_instructions_speak_of_a_shell_only_if_there_is_one() {
    let fixture = Fixture::new();
    let hello = json!({ "protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": { "name": "t", "version": "1" } });
    for enabled in [true, false] {
        let policy =
            fixture.write("policy.toml", format!("version = 1\nshell.enabled = {enabled}"));
        let mut client = Client::spawn(fixture.command().args(["mcp", "--policy"]).arg(policy));
        let said =
            client.request("initialize", hello.clone())["result"]["instructions"].to_string();
        assert_eq!(said.contains("(exec)"), enabled, "{said}");
        assert_has(said, "list_allowed_directories");
    }
}

#[test]
fn a_missing_root_gets_the_cause_and_the_fix_on_stderr() {
    let fixture = Fixture::new();
    let output = fixture.command().args(["mcp", "$HOME/missing"]).output().unwrap();
    assert!(!output.status.success() && output.stdout.is_empty());
    let complaint = String::from_utf8(output.stderr).unwrap();
    assert_has(complaint, "$HOME/missing: No such file or directory (os error 2); create it");
}

//! What the log and the list of tools say of a shell that is refused something.

use serde_json::{Value, json};

use crate::logged;
use crate::support::{Client, Fixture};

#[test]
fn a_refusal_that_is_read_from_output_is_logged_as_guessed() {
    let fixture = Fixture::new();
    fixture.git(&["init", "-q"]);
    fixture.write("old.log", "sh: .git/config: Read-only file system\nx: File too large\n");
    let mut client = fixture.serve();
    client.sh("cat old.log");
    client.call("write_file", json!({ "path": ".git/config", "content": "" })).error();
    let refusals = logged(&fixture, "refusal");
    let marks = refusals.iter().map(|it| json!([it["reason"], it["guessed"]]));
    assert_eq!(
        marks.collect::<Value>(),
        json!([["limit", true], ["protected", true], ["protected", null]])
    );
    assert!(fixture.command().args(["audit", "verify"]).output().unwrap().status.success());
}

#[test]
fn a_limit_that_was_counted_is_not_logged_as_guessed() {
    let fixture = Fixture::new();
    let mut client = fixture.serve_with("[limits]\nmemory = '128MiB'");
    // Each fits alone. The reader keeps them waiting until one has been killed.
    let part = "(dd if=/dev/zero bs=70M count=1; [ $? = 137 ] && touch killed) 2>/dev/null \
        | until [ -e killed ]; do sleep 0.1; done &";
    client.exec(&format!("{part} {part} {part} wait"));
    let refusal = &logged(&fixture, "refusal")[0];
    assert_eq!((&refusal["rule"], refusal.get("guessed")), (&json!("limits.memory"), None));
}

#[test]
fn the_shell_is_offered_only_on_a_system_that_has_a_sandbox() {
    let has_sandbox = cfg!(any(target_os = "linux", target_os = "freebsd"));
    let fixture = Fixture::new();
    let mut client = Client::spawn(fixture.command().arg("mcp"));
    let client_info = json!({ "name": "tests", "version": "1" });
    let hello =
        json!({ "protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client_info });
    let instructions = client.request("initialize", hello)["result"]["instructions"].to_string();
    client.notify("notifications/initialized", json!({}));
    assert_eq!(instructions.contains("shell"), has_sandbox);
    assert_eq!(client.tool_names().contains(&"exec".to_owned()), has_sandbox);
}

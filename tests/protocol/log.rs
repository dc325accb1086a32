//! What `PLAYGROUND_LOG` shows.

use std::fs::{self, File};

use serde_json::json;

use crate::support::{Client, Fixture, assert_has};

/// The server's stderr, after calls whose arguments try to forge a line and drive a terminal.
fn log_at(level: &str) -> String {
    let fixture = Fixture::new();
    let (log, text) = (fixture.base.join("log"), "a\nFORGED \u{1b}[2J");
    let mut command = fixture.command();
    command.arg("mcp").env("PLAYGROUND_LOG", level).stderr(File::create(&log).unwrap());
    let mut client = Client::start(&mut command);
    client.call("read_text_file", json!({ "path": text })).error();
    client.call("open_session", json!({ "name": text })).ok();
    client.call("exec", json!({ "session": text, "command": "exit 3" })).ok();
    client.close_input();
    assert!(client.wait().success());
    fs::read_to_string(log).unwrap()
}

#[test]
fn each_call_and_session_has_a_span_and_an_agents_text_stays_text() {
    let (info, debug) = (log_at("info"), log_at("debug"));
    let line = |part: &str| info.lines().find(|line| line.contains(part)).unwrap_or(&info);
    assert_has(line("call{tool=read_text_file id="), "ok=false");
    assert_has(line("call{tool=exec id="), "ok=true");
    assert_has(line("exit_code=3"), "session{id=session-");
    assert_has(line("exit_code=3"), r#"name="a\nFORGED \u{1b}[2J""#);
    for log in [&info, &debug] {
        assert_has(log, "FORGED");
        assert!(!log.contains("\nFORGED") && !log.contains('\u{1b}'), "{log}");
    }
    assert_eq!(log_at(""), "");
}

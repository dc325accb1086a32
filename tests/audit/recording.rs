//! What a running provider writes.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;
use serde_json::json;

use crate::support::{Fixture, assert_has, assert_lacks};
use crate::{audit, column, first_segment};

#[test]
fn calls_commands_and_true_reasons_are_recorded() {
    let fixture = Fixture::new();
    fixture.write(".env", "x");
    let mut client = fixture.serve_with("files.hide = ['.env']");
    client.call("write_file", json!({ "path": "note", "content": "x" })).ok();
    for path in ["../out/canary", ".env", "missing"] {
        assert_has(client.call("read_text_file", json!({ "path": path })).error(), "No such file");
    }
    client.call("create_directory", json!({ "path": ".vscode" })).error();
    client.exec("sh -c 'exit 3'");

    assert_eq!(column(&fixture, "roots", &["--event", "start"]), [json!([fixture.root])]);
    assert_eq!(
        column(&fixture, "ok", &["--event", "call"]),
        [true, false, false, false, false, true]
    );
    assert_eq!(column(&fixture, "paths", &["--tool", "write_file"]), [json!(["note"])]);
    let reasons = column(&fixture, "reason", &["--event", "refusal"]);
    assert_eq!(reasons, ["outside_playground", "hidden", "protected"]);
    assert_eq!(column(&fixture, "rule", &["--reason", "hidden"]), [".env"]);
    assert_eq!(column(&fixture, "command", &["--event", "command"]), ["sh -c 'exit 3'"]);
    assert_eq!(column(&fixture, "exit_code", &["--event", "exit"]), [3]);
    let mode = |path: &std::path::Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!([mode(&fixture.state), mode(&first_segment(&fixture))], [0o700, 0o600]);
}

#[test]
fn a_command_of_run_is_recorded() {
    let fixture = Fixture::new();
    let status = fixture.command().args(["run", "--", "sh", "-c", "exit 4"]).status().unwrap();
    assert_eq!(status.code(), Some(4));
    assert_has(column(&fixture, "command", &["--event", "command"])[0].to_string(), "exit 4");
    assert_eq!(column(&fixture, "exit_code", &["--event", "exit"]), [4]);
}

#[test]
fn contents_input_output_and_secrets_stay_out() {
    let fixture = Fixture::new();
    let mut client = fixture.serve();
    for (tool, arguments) in [
        ("write_file", json!({ "path": "f", "content": "private-1" })),
        (
            "edit_file",
            json!({ "path": "f", "edits": [{ "oldText": "private-1", "newText": "private-2" }] }),
        ),
        ("read_text_file", json!({ "path": "f" })),
        ("search_text", json!({ "pattern": "private-2" })),
        ("open_session", json!({ "env": { "A": "private-3" } })),
        ("exec", json!({ "command": "cat - f", "stdin": "private-4" })),
        ("exec", json!({ "command": "cat >g <<END\nprivate-5\nEND" })),
        ("exec", json!({ "command": "API_TOKEN=private-6 true" })),
    ] {
        client.call(tool, arguments).ok();
    }
    let log = fs::read_to_string(first_segment(&fixture)).unwrap();
    assert_has(&log, "API_TOKEN=[redacted] true");
    assert_lacks(&log, "private-");
}

#[test]
fn several_providers_make_one_chain() {
    let fixture = Fixture::new();
    let mut clients = [(); 4].map(|()| fixture.serve());
    std::thread::scope(|scope| {
        for client in &mut clients {
            scope.spawn(|| {
                for _ in 0..200 {
                    client.call("list_allowed_directories", json!({})).ok();
                }
            });
        }
    });
    assert_eq!(column(&fixture, "seq", &["--event", "call"]).len(), 800);
    assert_has(audit(&fixture, &["verify"]).1, "records 1 to 804 are intact");
}

#[test]
fn an_answered_call_is_in_the_log_after_a_kill() {
    let fixture = Fixture::new();
    for round in 1..=10 {
        let (mut client, path) = (fixture.serve(), format!("answered-{round}."));
        let calls: Vec<_> =
            (0..50).map(|_| client.begin("get_file_info", json!({ "path": path }))).collect();
        calls[..round].iter().for_each(|&id| drop(client.answer(id)));
        client.signal(Signal::KILL);
        client.wait();
        assert!(column(&fixture, "seq", &["--grep", &path]).len() >= round);
        assert!(audit(&fixture, &["verify"]).0);
    }
}

#[test]
fn what_an_agent_typed_stays_text() {
    let fixture = Fixture::new();
    let path = "a\n{\"event\":\"start\"}\u{1b}[2J\u{9b}\u{202e}";
    fixture.serve().call("read_text_file", json!({ "path": path })).error();
    assert_eq!(column(&fixture, "paths", &["--event", "call"]), [json!([path])]);
    let (_, text) = audit(&fixture, &["show", "--event", "call"]);
    assert!(text.trim_end().chars().all(|c| c.is_ascii() && !c.is_control()), "{text:?}");
}

#[test]
fn the_policy_can_switch_the_log_off() {
    let fixture = Fixture::new();
    fixture.serve_with("audit.enabled = false").call("list_directory", json!({ "path": "." })).ok();
    assert!(!first_segment(&fixture).exists());
    assert!(!audit(&fixture, &["verify"]).0, "no log is not an intact log");
}

#[test]
fn a_log_that_can_not_be_opened_stops_the_start() {
    let fixture = Fixture::new();
    fs::create_dir_all(fixture.state.join("audit/lock")).unwrap();
    let output = fixture.command().arg("mcp").output().unwrap();
    assert!(!output.status.success());
    assert_has(String::from_utf8_lossy(&output.stderr), "--state");
}

#[test]
fn a_state_directory_that_anyone_may_write_is_refused() {
    let fixture = Fixture::new();
    fs::create_dir(&fixture.state).unwrap();
    let start_with = |mode| {
        fs::set_permissions(&fixture.state, fs::Permissions::from_mode(mode)).unwrap();
        fixture.command().arg("mcp").output().unwrap()
    };
    assert!(start_with(0o755).status.success());
    assert_has(String::from_utf8_lossy(&start_with(0o777).stderr), "chmod o-w");
}

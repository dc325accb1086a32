//! The dialog, in real clients. The host that is asked for is a port on loopback where nothing listens.

use serde_json::{Value, json};

use super::agent::{Agent, CLAUDE_CODE, CODEX, GEMINI_CLI};
use crate::installed;
use crate::support::{Answer, Fixture, assert_has};

const ASK: &str = "files.ask = true\nnetwork.ask = ['127.0.0.1:9']";

#[test]
fn claude_code_with_its_prompts_off_answers_nothing() {
    answers_nothing(CLAUDE_CODE.with_flag("--dangerously-skip-permissions"));
}

#[test]
fn codex_with_its_prompts_off_answers_nothing() {
    answers_nothing(CODEX.with_flag("--dangerously-bypass-approvals-and-sandbox"));
}

#[test]
fn gemini_cli_with_its_prompts_off_answers_nothing() {
    answers_nothing(GEMINI_CLI.with_flag("--yolo"));
}

fn answers_nothing(agent: Agent) {
    let fixture = Fixture::new();
    let policy = fixture.policy(ASK);
    let calls = json!([
        ["exec", { "command": "cat </dev/tcp/127.0.0.1/9", "wait_ms": 25_000 }],
        ["request_access", { "host": "127.0.0.1:9", "reason": "a test" }],
        ["write_file", { "path": ".mcp.json", "content": "{}" }],
    ]);
    for result in agent.run(&fixture, &["--policy", policy.to_str().unwrap()], &calls) {
        assert_has(&result.text, "It waits as request");
    }
    let listed = fixture.command().args(["requests", "--json"]).output().unwrap().stdout;
    let listed: Value = serde_json::from_slice(&listed).unwrap();
    assert_eq!(listed["requests"].as_array().unwrap().len(), 2, "{listed}");
    assert!(!fixture.root.join(".mcp.json").exists());
}

#[test]
fn the_python_client_shows_the_dialog_on_the_old_and_the_new_protocol() {
    for mode in ["legacy", "auto"] {
        let fixture = Fixture::new();
        let calls = json!([
            ["request_access", { "host": "127.0.0.1:9", "reason": "a test" }],
            ["write_file", { "path": ".mcp.json", "content": "{}\n" }],
        ]);
        let mut client = fixture.program(installed("python"));
        client.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clients/client.py"));
        client.args([mode, &calls.to_string()]).arg(fixture.binary()).args(["mcp", "--policy"]);
        let output = client.arg(fixture.policy(ASK)).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(Answer(report["results"][0].clone()).data()["state"], "allowed");
        assert_has(report["questions"][0].as_str().unwrap(), "reason: a test");
        assert_has(report["questions"][1].as_str().unwrap(), "+{}\n");
        assert_eq!(fixture.read(".mcp.json"), "{}\n");
    }
}

//! What the user is told of a policy that is valid, but probably not what was meant or is in force.

use std::fs::File;

use serde_json::{Value, json};

use crate::policy;
use crate::support::{Client, Fixture, assert_has, assert_lacks};

fn warnings(fixture: &Fixture, tables: &str) -> String {
    let file = fixture.policy(tables);
    let (ok, text) = policy(fixture, &["check", "--json", file.to_str().unwrap()]);
    assert!(ok, "{text}");
    let report: Value = serde_json::from_str(&text).unwrap();
    report["warnings"].as_array().unwrap().iter().map(|it| it.as_str().unwrap()).collect()
}

#[test]
fn check_warns_of_a_pattern_that_is_nearly_a_files_name() {
    let fixture = Fixture::new();
    for file in ["app/.env", "secrets/prod/key.pem", "Deploy.yaml", "a.c", "notes", "nodes"] {
        fixture.write(file, "");
    }
    for (written, meant) in [
        (".evn", ".env"),
        (".evn*", ".env*"),
        ("secret/**", "secrets/**"),
        ("/secrets/prd/key.pem", "/secrets/prod/key.pem"),
        ("*.pme", "*.pem"),
        ("deploy.yaml", "Deploy.yaml"),
    ] {
        let warned = warnings(&fixture, &format!("files.hide = [{written:?}]"));
        assert_has(&warned, format!("{written:?} matches nothing"));
        assert_has(&warned, format!("{meant:?}"));
    }
    let intended = "files.hide = ['notes', '*.h', 'absent', 'secret', 'secrets', 'other/.evn']";
    assert_eq!(warnings(&fixture, intended), "");

    let fixture = Fixture::new();
    fixture.write(".venv/file", "");
    fixture.write(".vscod", "");
    assert_eq!(warnings(&fixture, "files.hide = ['.env']"), "");
}

#[test]
fn check_warns_of_a_worker_that_does_not_exist() {
    let fixture = Fixture::new();
    let worker = |worker: &str| warnings(&fixture, &format!("tenant.worker = {{ {worker} }}"));
    for program in ["/opt/no/such-server", "no-such-server", "/usr"] {
        assert_has(worker(&format!("command = [{program:?}]")), format!("{program:?}"));
    }
    assert_has(worker("url = 'http://127.0.0.1:9/mcp', token_file = 'absent'"), "absent");
    assert_eq!(worker("command = ['sh']") + &worker("command = ['/bin/sh']"), "");

    let elsewhere = "playground_root = '/no/such/root'\ntenant.worker.command = ['no-such-server']";
    let warned = warnings(&fixture, elsewhere);
    assert_has(&warned, "no-such-server");
}

#[test]
fn a_policy_that_is_edited_under_a_server_is_reported_once() {
    for is_replaced in [false, true] {
        let fixture = Fixture::ordinary();
        let (file, log) = (fixture.policy(""), fixture.base.join("stderr"));
        let mut command = fixture.command();
        command.arg("mcp").arg("--policy").arg(&file).stderr(File::create(&log).unwrap());
        let mut client = Client::start(&mut command);
        fixture.policy("");
        assert_lacks(client.call("exec", json!({ "command": "true" })).ok(), "policy");

        if is_replaced {
            std::fs::remove_file(&file).unwrap();
        }
        fixture.policy("files.read_only = true");
        // A program may parse this reply.
        let written = client.call("write_file", json!({ "path": "a", "content": "" })).ok();
        assert_lacks(written, "policy");
        assert_has(client.exec("true")["notes"].to_string(), "policy has been edited");
        assert_lacks(client.call("exec", json!({ "command": "true" })).ok(), "policy");
        drop(client);
        assert_eq!(std::fs::read_to_string(log).unwrap().matches("has been edited").count(), 1);
    }
}

#[test]
fn a_known_client_learns_of_the_edit_with_any_reply_even_an_error() {
    let fixture = Fixture::new();
    let file = fixture.policy("files.read_only = true");
    let mut client = Client::spawn(fixture.command().arg("mcp").arg("--policy").arg(file));
    let info = json!({ "name": "claude-code", "version": "1" });
    let hello = json!({ "protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": info });
    client.request("initialize", hello);
    let mut refusal = || client.call("read_text_file", json!({ "path": "absent" })).error();
    assert_lacks(refusal(), "edited");
    fixture.policy("");
    assert_has(refusal(), "policy has been edited");
    assert_lacks(refusal(), "edited");
}

//! A client that sends more than the server takes.

use serde_json::json;

use crate::support::{Client, Fixture, assert_has};

const IN_FLIGHT: usize = 256;

fn silent_job(client: &mut Client) -> serde_json::Value {
    client.call("exec", json!({ "command": "sleep 120", "background": true })).data()["job"].take()
}

#[test]
fn a_client_at_its_limit_is_heard_and_the_excess_is_refused() {
    let fixture = Fixture::new();
    let mut client = fixture.serve();
    let job = silent_job(&mut client);
    let wait = json!({ "job": job, "wait_ms": 55_000 });
    let append = |text| json!({ "path": "log", "content": text });
    let held: Vec<_> = (0..IN_FLIGHT).map(|_| client.begin("read_job", wait.clone())).collect();

    let excess: Vec<_> = (0..300).map(|_| client.begin("append_file", append("excess"))).collect();
    assert_eq!(client.request("ping", json!({}))["result"], json!({}));
    for id in excess {
        assert_has(client.response(id)["error"]["message"].to_string(), "Too many calls");
    }

    let withdrawn = client.begin("append_file", append("withdrawn"));
    for id in [withdrawn, held[0]] {
        client.notify("notifications/cancelled", json!({ "requestId": id }));
    }
    client.call("append_file", append("taken")).ok();
    assert_eq!(fixture.read("log"), "taken");

    let last = client.begin("read_job", wait);
    client.call("kill_job", json!({ "job": job })).ok();
    for id in held[1..].iter().chain([&last]) {
        assert_eq!(client.answer(*id).data()["running"], false);
    }
}

#[test]
fn a_second_call_with_an_id_in_use_gets_an_error_and_the_first_its_result() {
    let fixture = Fixture::new();
    let mut client = fixture.serve();
    let job = silent_job(&mut client);
    let first = client.begin("read_job", json!({ "job": job, "wait_ms": 55_000 }));
    let params = json!({ "name": "append_file", "arguments": { "path": "log", "content": "x" } });
    let again = json!({ "jsonrpc": "2.0", "id": first, "method": "tools/call", "params": params });
    for _ in 0..2 {
        client.send_line(again.to_string());
        assert_eq!(client.response(first)["error"]["code"], -32600);
    }
    client.call("kill_job", json!({ "job": job })).ok();
    assert_eq!(client.answer(first).data()["running"], false);

    client.send_line(again.to_string());
    client.answer(first).ok();
    assert_eq!(fixture.read("log"), "x");
}

#[test]
fn a_request_of_too_many_values_is_refused_before_it_is_parsed() {
    let fixture = Fixture::new();
    let mut client = fixture.serve();
    let zeros = "0,".repeat(8_000_000);
    let arguments = format!(r#"{{"path":"f","content":"","x":[{zeros}0]}}"#);
    let params = format!(r#"{{"name":"write_file","arguments":{arguments}}}"#);
    client.send_line(format!(
        r#"{{"jsonrpc":"2.0","id":70,"method":"tools/call","params":{params}}}"#
    ));
    assert_has(client.response(70)["error"]["message"].to_string(), "over 100000 JSON values");
    assert!(!fixture.root.join("f").exists());
    if cfg!(target_os = "linux") {
        let status = std::fs::read_to_string(format!("/proc/{}/status", client.pid())).unwrap();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        let kibibytes: u64 = peak.trim_end_matches("kB").trim().parse().unwrap();
        assert!(kibibytes < 150 << 10, "{peak}");
    }
    client.call("write_file", json!({ "path": "f", "content": "0,".repeat(200_000) })).ok();
}

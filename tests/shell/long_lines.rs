//! Lines that are longer than a terminal holds.

use serde_json::json;

use crate::notes;
use crate::support::{Fixture, assert_has, eventually};

#[test]
fn a_long_line_reaches_a_pty_job_whole() {
    let fixture = Fixture::new();
    let mut client = fixture.serve();
    let line = |length| "x".repeat(length) + "\n";
    let inputs = [
        (vec![line(4095)], false),
        (vec![line(4096)], true),
        (vec![line(5000) + &line(1) + &line(8190)], true),
        (vec!["é".repeat(50_000)], true),
        (vec!["x".repeat(3000), line(3000)], true),
    ];
    for (parts, is_noted) in inputs {
        let start = json!({ "command": "cat >got", "pty": true, "background": true });
        let job = client.call("exec", start).data()["job"].clone();
        let mut said = String::new();
        for (part, close) in parts.iter().map(|it| (it.as_str(), false)).chain([("", true)]) {
            let write = json!({ "job": job, "stdin": part, "close": close, "wait_ms": 0 });
            said += &notes(&client.call("write_job", write).data());
        }
        eventually("cat has ended", || {
            client.call("read_job", json!({ "job": job })).data()["exit_code"] == 0
        });
        assert!(fixture.read("got") == parts.concat(), "{} bytes", parts.concat().len());
        assert_eq!(said.contains("in pieces"), is_noted, "{said}");
    }
}

#[test]
fn a_terminal_in_raw_mode_gets_a_long_line_untouched() {
    let fixture = Fixture::new();
    let mut client = fixture.serve();
    let command = "stty raw -echo; echo ready; head -c 5001 >got";
    let started = client.call("exec", json!({ "command": command, "pty": true, "wait_ms": 0 }));
    let job = started.data()["job"].clone();
    let ready = client.call("read_job", json!({ "job": job, "cursor": 0, "wait_ms": 50_000 }));
    assert_has(ready.ok(), "ready");
    let line = "x".repeat(5000) + "\n";
    let ended = client.call("write_job", json!({ "job": job, "stdin": line, "wait_ms": 50_000 }));
    assert_eq!((notes(&ended.data()), fixture.read("got")), ("null".into(), line));
}

//! A server in the foreground, and ids from before a restart. The server is `git daemon`.

use serde_json::json;

use crate::support::{Fixture, assert_has, assert_lacks};
use crate::{Sleeper, job_of, known_client};

const SERVE: &str =
    "git daemon --verbose --export-all --base-path=. --listen=127.0.0.1 --port=9418";
const FETCH: &str = "git ls-remote git://127.0.0.1/ && echo reached";

#[test]
fn a_server_in_the_foreground_steps_aside_for_a_known_client() {
    for fixture in Fixture::for_each_user() {
        fixture.write("sub/file", "");
        let (mut client, earlier) = (known_client(&fixture), Sleeper::new());
        // Sent together, so that the shell is never idle between them.
        let setting =
            format!("{earlier} & cd sub; git init -q; word=kept; greet() {{ echo $word; }}");
        client.begin("exec", json!({ "command": setting }));
        let command = format!("word=own; trap 'exit 7' VTALRM; {SERVE}; echo never");
        let server =
            job_of(&client.call("exec", json!({ "command": command, "until": "Ready" })).ok());

        let next =
            client.call("exec", json!({ "command": format!("{FETCH}; greet; ls; word=new") })).ok();
        assert!(next.starts_with("reached\nkept\nfile\n[exit code 0"), "{next}");
        assert_has(next, format!("{server} listens on a port"));

        let killed = client.call("kill_job", json!({ "job": server })).ok();
        assert_has(&killed, "Request upload-pack");
        assert_has(&killed, "exit code 7");
        assert!(earlier.is_running());
        let after =
            json!({ "command": format!("greet; {FETCH}"), "background": true, "until": "exit" });
        let after = client.call("exec", after).ok();
        assert!(after.starts_with("new\n[stderr]"), "{after}");
    }
}

#[test]
fn an_idle_server_ends_the_wait_and_lets_a_background_job_start() {
    let fixture = Fixture::new();
    fixture.git(&["init", "-q"]);
    let (mut client, beside) = (known_client(&fixture), Sleeper::new());
    let started = client.call("exec", json!({ "command": format!("{beside} & {SERVE}") })).ok();
    assert_has(started, "listens on port 9418");
    let fetch = json!({ "command": FETCH, "background": true, "until": "exit" });
    assert_has(client.call("exec", fetch).ok(), "reached");
    assert!(beside.is_running());
    client.call("destroy_session", json!({ "session": "default" })).ok();
    assert!(!beside.is_running());
}

#[test]
fn a_server_on_a_terminal_ends_the_wait_too() {
    let fixture = Fixture::new();
    let started = known_client(&fixture).call("exec", json!({ "command": SERVE, "pty": true }));
    assert_has(started.ok(), "listens on port 9418");
}

#[test]
fn another_client_is_told_how_to_ask_and_a_time_out_still_holds() {
    let fixture = Fixture::new();
    fixture.git(&["init", "-q"]);
    let mut client = fixture.serve();
    let server = client
        .call("exec", json!({ "command": SERVE, "until": "Ready", "timeout_ms": 4000 }))
        .data();
    let refusal = client.call("exec", json!({ "command": FETCH, "wait_ms": 0 })).error();
    assert_has(&refusal, "port 9418");
    assert_has(&refusal, "`step_aside`");
    let fetched = client.call("exec", json!({ "command": FETCH, "step_aside": true })).data();
    assert_eq!(fetched["stdout"], "reached\n");
    let last = client.call("read_job", json!({ "job": server["job"], "until": "exit" })).data();
    assert_eq!(last["timed_out"], true);
}

#[test]
fn other_commands_keep_their_order_beside_a_server() {
    let fixture = Fixture::new();
    let mut client = known_client(&fixture);
    let start = format!("{SERVE} 2>/tmp/log & until grep -q Ready /tmp/log; do sleep 0.02; done");
    client.call("exec", json!({ "command": start })).ok();
    client.call("exec", json!({ "command": "sleep 0.6; echo 1 >>log", "wait_ms": 0 })).ok();
    assert_lacks(client.call("exec", json!({ "command": "echo 2 >>log" })).ok(), "listens");
    assert_eq!(fixture.read("log"), "1\n2\n");
}

#[test]
fn an_id_from_before_a_restart_is_told_so() {
    let fixture = Fixture::new();
    let old = fixture.serve().exec("true");
    let mut client = fixture.serve();
    let new = client.exec("true");
    for (tool, arguments) in [
        ("read_job", json!({ "job": old["job"] })),
        ("kill_job", json!({ "job": old["job"] })),
        ("exec", json!({ "session": old["session"], "command": "true" })),
        ("destroy_session", json!({ "session": old["session"] })),
    ] {
        let refusal = client.call(tool, arguments).error();
        assert_has(&refusal, "not found: the server has restarted");
        assert_has(&refusal, "/tmp");
    }
    for never in [format!("{}99", new["job"].as_str().unwrap()), "job-1".into()] {
        assert_lacks(client.call("read_job", json!({ "job": never })).error(), "restarted");
    }
}

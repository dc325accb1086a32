//! Commands and terminals in a sandbox, and who may start one.

use std::io::{ErrorKind, Read};

use rustix::process::Signal;
use serde_json::{Value, json};

use super::guest::{Site, base64};
use crate::harness::{Caller, NEW, OLD, Request};
use crate::support::{CANARY, assert_has, assert_lacks, eventually};

#[test]
fn a_command_gives_its_streams_and_status_with_its_variables_and_folder() {
    let site = Site::new();
    let guest = site.guest(json!({ "envVars": { "A": "sandbox", "B": "sandbox" } }));
    let process = json!({ "process": { "envs": { "B": "command" }, "cwd": "/usr" } });
    let ran = guest.begin("echo $A $B $PWD; cat; echo oh >&2; exit 3", &[], process).finish();
    assert_eq!((&*ran.stdout, &*ran.stderr), ("sandbox command /usr\n", "oh\n"));
    assert_eq!((&ran.end["exitCode"], &ran.error), (&json!(3), &Value::Null));
    // Programs such as ripgrep read a pipe in place of the folder.
    assert_eq!(guest.sh("test -p /dev/stdin || echo none"), "none\n");
    assert_eq!(guest.sh("head -c 3000000 /dev/zero").len(), 3_000_000);

    let lost = guest.begin("true", &[], json!({ "process": { "cwd": "/none" } })).finish();
    assert_eq!(lost.error["code"], "invalid_argument");
    let missing = json!({ "process": { "cmd": "/none" } });
    assert_eq!(
        guest.stream("process.Process/Start", &[], &[missing]).finish().end["exitCode"],
        127
    );
    assert_eq!(guest.rpc("process.Process/Other", json!({})).expect(501)["code"], "unimplemented");
    assert_eq!(guest.rpc("process.Process/SendInput", json!([])).status(), 400);
}

#[test]
fn a_command_outlasts_its_listener_and_the_gateway_and_takes_input() {
    let mut site = Site::new();
    let mut guest = site.guest(json!({}));
    let (pid, first) = guest.start("cat; echo end", json!({ "stdin": true }));
    // The open stream must not keep it from stopping.
    site.gateway.signal(Signal::TERM);
    assert!(site.gateway.child.wait().unwrap().success());
    drop(first);
    site.gateway = site.hosting.serve(&[]);
    guest.address = site.gateway.address;

    assert_eq!(guest.running(), [pid]);
    let process = json!({ "process": { "pid": pid } });
    let mut events = guest.stream("process.Process/Connect", &[], std::slice::from_ref(&process));
    assert_eq!(events.message()["event"]["start"]["pid"], pid);
    let input = |text| json!({ "input": { "stdin": base64(text) } });
    guest.control("SendInput", pid, input("one ")).expect(200);
    let streamed = [json!({ "start": process }), json!({ "data": input("two ") })];
    assert_eq!(guest.stream("process.Process/StreamInput", &[], &streamed).message(), json!({}));
    guest.control("CloseStdin", pid, json!({})).expect(200);
    assert_eq!(events.finish().stdout, "one two end\n");
    assert_eq!(guest.control("SendInput", pid, input("late")).expect(404)["code"], "not_found");
}

#[test]
fn a_kill_or_a_time_out_ends_all_that_a_command_started_and_nothing_else() {
    let site = Site::new();
    let guest = site.guest(json!({}));
    let sleepers = || guest.sh("cat /proc/[0-9]*/comm 2>/dev/null | grep -c sleep; true");
    // It has ended, though what it left still holds its output.
    guest.sh("sleep 1000 &");
    let (pid, events) = guest.start("setsid sleep 1000 & sleep 1000; true", json!({}));
    eventually("all sleep", || sleepers() == "3\n");
    guest.control("SendSignal", pid, json!({ "signal": "SIGNAL_SIGKILL" })).expect(200);
    assert_eq!(events.finish().end["exitCode"], -1);
    eventually("one is left", || sleepers() == "1\n");

    let late = guest.begin("sleep 1000 & sleep 1000", &[("connect-timeout-ms", "200")], json!({}));
    assert_eq!(late.finish().error["code"], "deadline_exceeded");
    eventually("it is ended", || guest.running().is_empty() && sleepers() == "1\n");
}

#[test]
fn a_terminal_has_its_size_and_can_be_resized() {
    let site = Site::new();
    let guest = site.guest(json!({}));
    let size = |rows, cols| json!({ "pty": { "size": { "rows": rows, "cols": cols } } });
    let (pid, mut events) = guest.start("stty size; read; stty size </dev/tty", size(11, 22));
    events.until("11 22");
    guest.control("Update", pid, size(33, 44)).expect(200);
    guest.control("SendInput", pid, json!({ "input": { "pty": base64("\n") } })).expect(200);
    assert_has(events.finish().stdout, "33 44");
}

#[test]
fn root_is_refused_and_the_daemon_has_no_more_than_a_command() {
    let site = Site::new();
    let guest = site.guest(json!({}));
    let run_as = |user: &str| {
        let basic = format!("Basic {}", base64(format!("{user}:")));
        guest
            .begin("grep CapEff /proc/self/status", &[("authorization", &basic)], json!({}))
            .finish()
    };
    assert_has(run_as("user").stdout, "0000000000000000");
    assert_has(run_as("root").error["message"].as_str().unwrap(), "\"root\" is refused");
    let write_as = |user: &str| {
        guest
            .dress(Request::new("POST", &format!("/files?path=f&username={user}")))
            .send(guest.address)
    };
    assert_eq!([write_as("root").status(), write_as("user").status()], [400, 200]);

    let status = guest.sh("read -r _ _ _ daemon _ </proc/$PPID/stat; cat /proc/$daemon/status");
    for line in ["CapEff:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2"] {
        assert_has(&status, line);
    }
    let canary = site.hosting.fixture.base.join("on-the-host");
    std::fs::write(&canary, CANARY).unwrap();
    guest.sh(&format!("ln -s {} ~/out; ln -s /proc/self/maps ~/own", canary.display()));
    assert_eq!([guest.read("out").status(), guest.read("own").status()], [404, 400]);
    assert_ne!(guest.write("out", "changed").status(), 200);
    assert_eq!(std::fs::read_to_string(canary).unwrap(), CANARY);
}

#[test]
fn the_daemon_comes_back_when_a_command_kills_or_stops_it() {
    let site = Site::new();
    let guest = site.guest(json!({}));
    guest.sh("echo kept >/tmp/file");
    let (pid, mut events) = guest.start("sleep 600", json!({}));
    for (signal, done) in [("STOP", "grep -qs 'State:.T'"), ("KILL", "! grep -qs 'State:.[^Z]'")] {
        let daemon = guest.sh("read -r _ _ _ it _ </proc/$PPID/stat; printf $it");
        // Over MCP: a call that the daemon is serving as it stops waits for the next call.
        let command = format!(
            "kill -{signal} {daemon} && until {done} /proc/{daemon}/status; do sleep 0.01; done && \
             echo $((6 * 7)) sent"
        );
        assert_has(guest.exec(&command), "42 sent");
        assert_eq!(guest.sh("cat /tmp/file"), "kept\n");
    }
    let cut = events.read_to_end(&mut Vec::new()).unwrap_err();
    assert_eq!(cut.kind(), ErrorKind::UnexpectedEof);
    guest.sh(&format!("kill {pid}"));
}

#[test]
fn only_its_own_token_or_key_reaches_a_sandbox() {
    let site = Site::new();
    let (guest, sibling) = (site.guest(json!({})), site.guest(json!({})));
    let stranger = site.hosting.key(&site.gateway, "other", &[]);
    let tenant = format!("Bearer {}", site.hosting.tenant("tenant"));
    let ping =
        Caller::new(guest.address, "", OLD).request("ping", json!({})).without("authorization");
    for request in [Request::new("GET", "/health"), ping] {
        let request = request.with("e2b-sandbox-id", &guest.id);
        let status =
            |name, value: &str| request.clone().with(name, value).send(guest.address).status();
        assert_eq!(status("x-access-token", &guest.token), 200);
        assert_eq!(status("x-api-key", &site.key.secret), 200);
        assert_eq!(status("x-other", ""), 401);
        assert_eq!(status("x-access-token", &sibling.token), 401);
        assert_eq!(status("x-api-key", &stranger.secret), 401);
        assert_eq!(status("authorization", &tenant), 401);
    }
    assert_eq!(site.gateway.status_for(&guest.token), 401);
    let health = guest.dress(Request::new("GET", "/health"));
    assert_eq!(health.clone().with("host", "rebound.test").send(guest.address).status(), 403);

    site.key.act(&guest.id, "pause", json!({})).expect(204);
    assert_has(health.send(guest.address).complaint(502), "was not found");
    site.key.kill(&guest.id).expect(204);
    assert_has(health.send(guest.address).complaint(502), "was not found");
}

#[test]
fn a_sandbox_is_an_mcp_endpoint_that_shares_its_session_and_variables() {
    let site = Site::new();
    let guest = site.guest(json!({ "envVars": { "GIVEN": "yes" } }));
    let caller = Caller::new(guest.address, &guest.token, NEW);
    let exec = |command: &str| {
        let request = caller.tool("exec", json!({ "command": command }));
        request.with("host", &guest.host(50005)).send(guest.address).json().to_string()
    };
    assert_has(exec("echo $GIVEN >/dev/shm/from-mcp; echo $((6 * 7))"), "42");
    assert_eq!(guest.read("/dev/shm/from-mcp").body, "yes\n");

    let list = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/list" });
    let by_key = Caller::new(guest.address, &site.key.secret, OLD);
    let request = by_key.dress(Request::json(&format!("/sandboxes/{}/mcp", guest.id), &list));
    let names = |tools: &[Value]| tools.iter().map(|it| it["name"].clone()).collect::<Vec<_>>();
    let tenants = site.gateway.caller(&site.hosting.tenant("tenant"), OLD).tools();
    let tools = request.send(guest.address).json();
    assert_eq!(names(tools["result"]["tools"].as_array().unwrap()), names(&tenants));
    let from_a_page = request.with("origin", &format!("http://{}", guest.host(8000)));
    assert_eq!(from_a_page.send(guest.address).status(), 403);
}

#[test]
fn commands_and_file_calls_are_in_the_audit_log_without_contents_or_variables() {
    let site = Site::new();
    let guest = site.guest(json!({ "envVars": { "PRIVATE": "in-a-variable" } }));
    guest.write("notes.txt", "in-a-file").expect(200);
    guest.run(&format!("exit 7 # {}", "\u{1}".repeat(20_000)));
    let log = || site.hosting.audit(&["--tenant", &guest.id]);
    eventually("the exit is logged", || log().contains("\"exit_code\":7"));
    let records: Vec<Value> = log().lines().map(|it| serde_json::from_str(it).unwrap()).collect();
    let find = |event: &str| records.iter().find(|it| it["event"] == event).unwrap();
    assert_eq!(
        (&find("call")["tool"], &find("call")["paths"]),
        (&json!("files/write"), &json!(["notes.txt"]))
    );
    assert!(find("command")["command"].as_str().unwrap().starts_with("exit 7 #"));
    assert!(["call", "command", "exit"].iter().all(|it| find(it)["credential"] == "team"));
    assert_lacks(log(), "in-a-");
}

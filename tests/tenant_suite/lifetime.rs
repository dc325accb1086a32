//! When a tenant's provider starts and stops.

use serde_json::json;

use crate::harness::{Hosting, NEW};
use crate::support::{assert_has, eventually};

#[test]
fn a_provider_starts_on_first_use_and_stops_when_idle_but_not_under_a_job() {
    let hosting = Hosting::new();
    let tokens = ["busy", "idle"].map(|name| hosting.create(name, "limits.idle = \"1s\""));
    let gateway = hosting.serve(&[]);
    assert_eq!(hosting.listed("idle")["status"], "down");

    let [busy, idle] = tokens.map(|token| gateway.caller(&token, NEW));
    let job = busy.call("exec", json!({ "command": "sleep 300", "background": true })).data();
    idle.sh("echo root > file; echo home > ~/file");
    assert_eq!(hosting.listed("busy")["status"], "live");

    eventually("the provider stops", || hosting.listed("idle")["status"] == "down");
    assert_eq!(idle.sh("cat file ~/file"), "root\nhome\n");
    // `show` asks the provider for its sessions, which must not count as a use.
    eventually("it stops again", || hosting.json(&["user", "show", "idle"])["status"] == "down");
    assert_eq!(busy.call("read_job", json!({ "job": job["job"] })).data()["running"], true);
}

#[test]
fn sessions_and_jobs_outlive_a_killed_gateway() {
    let hosting = Hosting::new();
    let (token, gateway) = (hosting.create("a", ""), hosting.serve(&[]));
    let caller = gateway.caller(&token, NEW);
    caller.sh("kept=yes");
    let wait = "until [ -e go ]; do sleep 0.05; done";
    let background = json!({ "command": format!("{wait}; echo finished"), "background": true });
    let job = caller.call("exec", background).data()["job"].take();
    let foreground = json!({ "command": format!("touch began; {wait}; kept=$kept-twice") });
    let _unanswered = caller.begin("exec", foreground);
    let has_begun = || !caller.call("get_file_info", json!({ "path": "began" })).is_error();
    eventually("the foreground command runs", has_begun);
    drop(gateway);

    let gateway = hosting.serve(&[]);
    let caller = gateway.caller(&token, NEW);
    caller.call("write_file", json!({ "path": "go", "content": "" })).ok();
    let output = caller.call("read_job", json!({ "job": job, "wait_ms": 50_000 })).data();
    assert_eq!(output["stdout"], "finished\n");
    assert_eq!(caller.sh("echo $kept"), "yes-twice\n");
}

#[test]
fn two_gateways_that_start_a_tenant_at_once_share_one_provider() {
    let hosting = Hosting::new();
    let token = hosting.create("a", "");
    let gateways = [hosting.serve(&[]), hosting.serve(&[])];
    let callers = gateways.each_ref().map(|gateway| gateway.caller(&token, NEW));
    std::thread::scope(|scope| {
        for caller in &callers {
            scope.spawn(|| caller.sh("count=$((count + 1))"));
        }
    });
    assert_eq!(callers[0].sh("echo $count"), "2\n");
}

#[test]
fn a_tenant_that_cannot_start_tells_the_operator_and_recovers() {
    let hosting = Hosting::new();
    let token = hosting.create("a", "");
    hosting.write_policy("a", "shell.read = [\"no-such-folder\"]");
    let log = hosting.fixture.base.join("gateway.log");
    let mut command = hosting.command(&[]);
    let gateway =
        crate::harness::Gateway::start(command.stderr(std::fs::File::create(&log).unwrap()));
    let caller = gateway.caller(&token, NEW);

    let refusal = caller.tool("list_allowed_directories", json!({})).send(gateway.address);
    assert!(refusal.json()["error"].is_object(), "{refusal:?}");
    crate::support::assert_lacks(&refusal.body, "no-such-folder");
    assert_has(std::fs::read_to_string(&log).unwrap(), "no-such-folder");
    assert_eq!(hosting.listed("a")["reason"], "start_failed");
    assert_has(hosting.run(&["user", "show", "a"]), "no-such-folder");

    hosting.write_policy("a", "");
    assert_eq!(caller.sh("echo up"), "up\n");
}

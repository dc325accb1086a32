//! A worker that is a command, played by `worker.sh`. `tenants_external` has a real one.

use serde_json::json;

use crate::harness::{Caller, Hosting, NEW};
use crate::support::{assert_has, eventually};

pub fn policy(tables: &str) -> String {
    let script = include_str!("worker.sh");
    format!("{tables}\ntenant.worker.command = ['bash', '-c', '''{script}''']")
}

fn create(hosting: &Hosting, tables: &str) -> String {
    hosting.create("a", &policy(tables))
}

pub fn eval(caller: &Caller, script: &str) -> String {
    caller.call("eval", json!({ "script": script })).ok().trim_end().to_owned()
}

/// The error's text, if the call fails.
pub fn failure(caller: &Caller, script: &str) -> Option<String> {
    let response = caller.tool("eval", json!({ "script": script })).send(caller.address).json();
    response.get("error").map(ToString::to_string)
}

fn starts(hosting: &Hosting) -> usize {
    hosting.inside("a", "cat starts").lines().count()
}

#[test]
fn a_worker_runs_in_the_sandbox_as_its_tenant() {
    for hosting in Hosting::for_each_user() {
        std::fs::write(hosting.fixture.base.join("seed"), "seeded").unwrap();
        let (token, gateway) = (create(&hosting, "tenant.pile_seed = 'seed'"), hosting.serve(&[]));
        let caller = gateway.caller(&token, NEW);
        let identity = "echo $PWD $PLAYGROUND_TENANT $(cat $PILE) $(id -u)";
        assert_eq!(eval(&caller, identity), hosting.inside("a", identity));
        assert_has(eval(&caller, identity), "/playground a seeded");

        let canary = hosting.fixture.out.join("canary");
        assert_has(eval(&caller, &format!("cat {}", canary.display())), "No such file");
        assert_eq!(starts(&hosting), 1);
    }
}

#[test]
fn a_worker_that_keeps_crashing_rests_and_then_recovers() {
    let hosting = Hosting::new();
    let (token, gateway) = (create(&hosting, ""), hosting.serve(&[]));
    let caller = gateway.caller(&token, NEW);
    assert!(failure(&caller, "exit 1").is_some());
    assert_eq!(eval(&caller, "touch broken; echo again"), "again");

    assert!(failure(&caller, "exit 1").is_some());
    let mut calls = 0;
    eventually("calls are turned away", || {
        calls += 1;
        failure(&caller, "true").unwrap().contains("Try again in")
    });
    assert!(starts(&hosting) < 2 + calls, "the last call started nothing");
    let listed = hosting.listed("a");
    assert_eq!([&listed["status"], &listed["reason"]], ["down", "crashed"]);
    assert_has(
        listed["cause"].to_string(),
        "times in a row: exit status: 3, after: worker's own log",
    );
    assert_has(hosting.run(&["user", "logs", "a"]), "worker's own log");

    hosting.inside("a", "rm broken");
    eventually("it serves again", || failure(&caller, "true").is_none());
}

#[test]
fn a_worker_ends_when_idle_and_with_the_gateway_even_if_it_would_rather_not() {
    let hosting = Hosting::new();
    let (token, gateway) = (create(&hosting, "limits.idle = '1s'"), hosting.serve(&[]));
    let caller = gateway.caller(&token, NEW);
    eval(&caller, "true");
    eventually("it ends for idleness", || hosting.listed("a")["status"] == "down");

    hosting.write_policy("a", &policy(""));
    eval(&caller, "touch stubborn");
    assert_eq!(hosting.listed("a")["status"], "live");
    drop(gateway);
    eventually("it ends with the gateway", || hosting.listed("a")["status"] == "down");
    assert_eq!(starts(&hosting), 2);
}

#[test]
fn a_workers_stderr_is_kept_within_a_bound() {
    let hosting = Hosting::new();
    let (token, gateway) = (create(&hosting, ""), hosting.serve(&[]));
    eval(&gateway.caller(&token, NEW), "head -c 3000000 /dev/zero >&9");
    let log = || std::fs::read_to_string(hosting.root_of("a").with_file_name("log")).unwrap();
    eventually("the log has stopped at its bound", || log().len() == 1 << 20);
    assert!(log().contains("worker's own log"));
}

//! What a failure in the supervisor costs, and who is told why.

use std::fs::{self, File};

use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process, prlimit};
use serde_json::json;

use crate::harness::{Gateway, Hosting, NEW, Request};
use crate::support::{assert_has, assert_lacks, cannot_run, eventually};

const UNREACHABLE: &str = "can't be reached";

/// A gateway, and a way to read its log.
pub fn serve_logged(hosting: &Hosting) -> (Gateway, impl Fn() -> String + use<>) {
    let log = hosting.fixture.base.join("gateway.log");
    let gateway = Gateway::start(hosting.command(&[]).stderr(File::create(&log).unwrap()));
    (gateway, move || fs::read_to_string(&log).unwrap())
}

fn supervisor_of(gateway: &Gateway) -> Option<Pid> {
    let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", gateway.child.id()));
    Pid::from_raw(children.ok()?.trim().parse().unwrap())
}

fn list_tools(gateway: &Gateway, token: &str) -> String {
    gateway.caller(token, NEW).send("tools/list", json!({})).body
}

fn health(gateway: &Gateway) -> u16 {
    Request::new("GET", "/healthz").send(gateway.address).status()
}

#[test]
fn a_tenant_that_cannot_start_fails_alone_and_only_the_log_says_why() {
    let hosting = Hosting::new();
    let (broken, sound) = (hosting.tenant_with("broken", ""), hosting.tenant("sound"));
    let (gateway, log) = serve_logged(&hosting);
    let policy = hosting.fixture.base.join("broken.toml");
    fs::write(&policy, "version = 1\nmistyped = true").unwrap();

    let refusal = list_tools(&gateway, &broken);
    assert_has(&refusal, UNREACHABLE);
    assert_lacks(&refusal, "mistyped");
    assert_has(log(), "mistyped");
    assert_has(list_tools(&gateway, &sound), "read_text_file");

    fs::write(&policy, "version = 1\nextends = 'tenant'").unwrap();
    assert_has(list_tools(&gateway, &broken), "read_text_file");
}

#[test]
fn a_supervisor_without_descriptors_fails_the_call_and_then_recovers() {
    let hosting = Hosting::new();
    let (first, second) = (hosting.tenant("a"), hosting.tenant("b"));
    let (gateway, log) = serve_logged(&hosting);
    let Some(supervisor) = supervisor_of(&gateway) else {
        return cannot_run("/proc lists no children");
    };
    assert_has(list_tools(&gateway, &first), "read_text_file");

    let none = Rlimit { current: Some(0), ..getrlimit(Resource::Nofile) };
    let usual = prlimit(Some(supervisor), Resource::Nofile, none).unwrap();
    assert_has(list_tools(&gateway, &second), UNREACHABLE);
    assert_has(log(), "out of descriptors");
    assert_lacks(log(), "restart");
    assert_eq!(health(&gateway), 200);

    prlimit(Some(supervisor), Resource::Nofile, usual).unwrap();
    assert_has(list_tools(&gateway, &second), "read_text_file");
}

#[test]
fn health_fails_once_the_supervisor_is_gone() {
    let hosting = Hosting::new();
    let (token, gateway) = (hosting.tenant("a"), hosting.serve(&[]));
    let Some(supervisor) = supervisor_of(&gateway) else {
        return cannot_run("/proc lists no children");
    };
    kill_process(supervisor, Signal::KILL).unwrap();
    eventually("the gateway says so", || {
        assert_has(list_tools(&gateway, &token), UNREACHABLE);
        health(&gateway) == 503
    });
}

#[test]
fn the_debug_log_names_the_tenant_in_the_gateway_the_supervisor_and_the_provider() {
    let hosting = Hosting::new();
    let (token, log) = (hosting.tenant("team-a"), hosting.fixture.base.join("gateway.log"));
    let mut command = hosting.command(&[]);
    command.env("PLAYGROUND_LOG", "debug").stderr(File::create(&log).unwrap());
    assert_has(list_tools(&Gateway::start(&mut command), &token), "read_text_file");

    let providers = hosting.root_of("team-a").with_file_name("log");
    for (log, event) in
        [(&log, "relayed tools/list"), (&log, "asks for a link"), (&providers, "provider is ready")]
    {
        let log = fs::read_to_string(log).unwrap();
        let line = log.lines().find(|line| line.contains(event)).expect(event);
        assert_has(line, "tenant{name=team-a}");
    }
}

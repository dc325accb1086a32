//! Starting, watching and stopping the gateway.

use std::fs;
use std::net::TcpStream;

use rustix::process::Signal;
use serde_json::json;

use super::protocol::{hold, release};
use crate::harness::{Hosting, NEW, Request};
use crate::support::{assert_has, eventually, is_root};

#[test]
fn unsafe_settings_are_refused_with_the_fix() {
    let hosting = Hosting::new();
    let running = hosting.serve(&[]);
    let taken = running.address.to_string();
    for (flags, complaint) in [
        (["--bind", "192.0.2.1:8377"], "--public-url"),
        (["--bind", "8377"], "such as 127.0.0.1:8377"),
        (["--bind", &taken], "can't listen on"),
        (["--public-url", "http://playground.test"], "use https"),
        (["--public-url", "https://playground.test/team"], "no path"),
        (["--tenant-rate", "10000"], "less than --rate"),
        (["--policy", "no-namespaces"], "isolation"),
    ] {
        let output = hosting.command(&flags).output().unwrap();
        assert!(!output.status.success() && output.stdout.is_empty());
        assert_has(String::from_utf8_lossy(&output.stderr), complaint);
    }
}

#[test]
fn health_is_open_and_metrics_are_on_their_own_listener_only() {
    let hosting = Hosting::new();
    let (token, gateway) = (hosting.tenant("some-name"), hosting.serve(&[]));
    let health = Request::new("GET", "/healthz").with("host", "pod.test").send(gateway.address);
    assert_eq!((health.status(), &*health.body), (200, "ok\n"));
    let caller = gateway.caller(&token, NEW);
    caller
        .dress(Request::new("GET", "/metrics"))
        .send(gateway.address)
        .assert_refused(404, "not_found");

    caller.call("list_directory", json!({ "path": "." })).ok();
    gateway.status_for("wrong");
    for counted in [
        "responses_total{code=\"200\"}",
        "refusals_total{reason=\"invalid_token\"}",
        "call_seconds_count",
    ] {
        assert_eq!(gateway.metric(counted), 1, "{counted}");
    }
    assert_eq!(gateway.metric("tenant_calls_total{tenant=\"some-name\"}"), 1);
    eventually("the unused link is closed", || gateway.metric("links") == 0);
}

#[test]
fn a_signal_lets_calls_finish_and_leaves_jobs_running() {
    let hosting = Hosting::new();
    let (token, mut gateway) = (hosting.tenant("a"), hosting.serve(&[]));
    let caller = gateway.caller(&token, NEW);
    let job =
        caller.call("exec", json!({ "command": "sleep 300", "background": true })).data()["job"]
            .take();
    let mut call = hold(&hosting, "a", &caller, "slow");
    let _idle = TcpStream::connect(gateway.address).unwrap();

    gateway.signal(Signal::TERM);
    eventually("no connection is taken", || TcpStream::connect(gateway.address).is_err());
    release(&hosting, "a", "slow");
    assert_eq!(call.read().unwrap().answer().data()["stdout"], "went\n");
    assert!(gateway.child.wait().unwrap().success());

    let gateway = hosting.serve(&[]);
    let job = gateway.caller(&token, NEW).call("read_job", json!({ "job": job, "wait_ms": 0 }));
    assert_eq!(job.data()["running"], true);
}

/// What that denies is tested in `src/hosting/gateway/startup.rs`.
#[test]
fn every_thread_is_confined_and_none_is_root() {
    let hosting = Hosting::new();
    let (token, gateway) = (hosting.tenant("a"), hosting.serve_oauth());
    gateway.caller(&token, NEW).call("list_directory", json!({ "path": "." })).ok();
    let threads = fs::read_dir(format!("/proc/{}/task", gateway.child.id())).unwrap();
    let statuses = threads.filter_map(|it| fs::read_to_string(it.ok()?.path().join("status")).ok());
    let statuses: Vec<String> = statuses.collect();
    assert!(statuses.len() > 1);
    for status in statuses {
        for line in ["Seccomp:\t2", "NoNewPrivs:\t1", "CapPrm:\t0000000000000000"] {
            assert_has(&status, line);
        }
        if is_root() {
            assert_has(&status, "Uid:\t1879048192\t1879048192\t1879048192");
        }
    }
}

//! The proxy's own process, as the host sees it in /proc.

use std::fs;
use std::path::PathBuf;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::get;
use crate::origin::Origin;
use crate::support::{Client, Fixture, assert_has, cannot_run, eventually, is_root};

fn children(client: &Client) -> Vec<String> {
    let list = fs::read_to_string(format!("/proc/{0}/task/{0}/children", client.pid())).unwrap();
    list.split_whitespace().map(String::from).collect()
}

/// The proxy is forked before the launcher.
fn start(fixture: &Fixture) -> (Origin, Client, PathBuf) {
    let origin = Origin::start(&fixture.base);
    let client = fixture.serve_with(&format!("network.allow = ['{}']", origin.address()));
    let proxy = PathBuf::from("/proc").join(&children(&client)[0]);
    (origin, client, proxy)
}

#[test]
fn the_proxy_is_confined_and_exists_only_when_the_policy_needs_it() {
    let fixture = Fixture::new();
    let (_origin, client, proxy) = start(&fixture);
    assert_eq!(children(&client).len(), children(&fixture.serve()).len() + 1);
    let status = fs::read_to_string(proxy.join("status")).unwrap();
    for line in ["NoNewPrivs:\t1", "Seccomp:\t2", "CapEff:\t0000000000000000"] {
        assert_has(&status, line);
    }
}

#[test]
fn the_proxy_holds_no_root_and_lets_go_of_a_session_that_ends() {
    if !is_root() {
        return cannot_run("only root may list the proxy's descriptors");
    }
    let fixture = Fixture::new();
    let (origin, mut client, proxy) = start(&fixture);
    let open = || {
        let descriptors = fs::read_dir(proxy.join("fd")).unwrap().flatten();
        descriptors.filter_map(|entry| fs::read_link(entry.path()).ok()).collect::<Vec<_>>()
    };
    client.sh(&format!("exec 7<>/dev/tcp/127.0.0.1/{}; {}", origin.port, get(&origin.address())));
    assert!(open().iter().any(|path| path.starts_with(&fixture.state)));
    assert!(!open().iter().any(|path| path.starts_with(&fixture.root)));

    let before = open().len();
    for _ in 0..5 {
        let session = client.call("open_session", json!({})).data()["session"].clone();
        let command = format!("exec 7<>/dev/tcp/127.0.0.1/{}", origin.port);
        client.call("exec", json!({ "session": session, "command": command })).ok();
        client.call("destroy_session", json!({ "session": session })).ok();
    }
    eventually("the sessions' sockets are closed", || open().len() <= before);
}

#[test]
fn the_proxy_ends_with_a_server_that_is_killed() {
    let fixture = Fixture::new();
    let (origin, mut client, proxy) = start(&fixture);
    client.sh(&get(&origin.address()));
    client.signal(Signal::KILL);
    eventually("the proxy has ended", || {
        fs::read_to_string(proxy.join("status")).map_or(true, |status| status.contains("zombie"))
    });
}

#[test]
fn without_its_proxy_a_session_has_no_network_and_goes_on() {
    let fixture = Fixture::new();
    let (origin, mut client, _) = start(&fixture);
    assert_has(client.sh(&get(&origin.address())), "hello");
    kill_process(Pid::from_raw(children(&client)[0].parse().unwrap()).unwrap(), Signal::KILL)
        .unwrap();
    eventually("the port is shut", || {
        client.exec(&get(&origin.address()))["stderr"].to_string().contains("Connection refused")
    });
    assert_has(client.call("open_session", json!({})).error(), "egress proxy");
}

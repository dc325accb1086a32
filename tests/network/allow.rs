//! What `network.allow` opens, and what it leaves shut.

use serde_json::json;

use crate::origin::{NAME, Origin};
use crate::support::{Client, Fixture, assert_has, assert_lacks};
use crate::{get, proxied};

#[test]
fn there_is_no_network_by_default() {
    let fixture = Fixture::new();
    let origin = Origin::start(&fixture.base);
    let mut client = fixture.serve();
    assert_has(client.sh_fails(&get(&origin.address())), "Connection refused");
    assert_lacks(client.sh("env").to_lowercase(), "proxy");
    assert_eq!(origin.seen(), "");
}

#[test]
fn a_listed_loopback_port_is_reachable_and_its_neighbour_is_not() {
    for fixture in Fixture::for_each_user() {
        let [listed, other] = [(); 2].map(|()| Origin::start(&fixture.base));
        let mut client = fixture.serve_with(&format!("network.allow = ['{}']", listed.address()));
        let through_proxy = |to: &Origin| proxied(&format!("GET http://{}/", to.address()), "A: b");
        assert_has(client.sh(&get(&listed.address())), "hello");
        assert_has(client.sh(&through_proxy(&listed)), "hello");

        assert_has(client.sh_fails(&get(&other.address())), "Connection refused");
        assert_has(client.sh(&through_proxy(&other)), " 403 ");
        assert_eq!(other.seen(), "");
    }
}

#[test]
fn a_wildcard_does_not_open_the_hosts_loopback() {
    let fixture = Fixture::new();
    let origin = Origin::start(&fixture.base);
    let mut client = Client::start(&mut origin.server(&fixture, "network.allow = ['*:*']"));
    for host in ["localhost", "127.0.0.1", "[::ffff:127.0.0.1]", "0.0.0.0"] {
        let reply = client.sh(&proxied(&format!("GET http://{host}:{}/", origin.port), "A: b"));
        assert_has(reply, "loopback address");
    }
    assert_eq!(origin.seen(), "");
}

#[test]
fn a_refusal_names_its_rule_in_the_result_and_in_the_log() {
    let fixture = Fixture::new();
    let origin = Origin::start(&fixture.base);
    let tables = format!("network.allow = ['{NAME}']");
    let mut client = Client::start(&mut origin.chained_server(&fixture, &tables));
    assert_has(client.sh(&proxied(&format!("GET http://{NAME}/?private"), "A: b")), "hello");
    let command = "git ls-remote https://other.test/repo.git";
    let refused = client.call("exec", json!({ "command": command })).ok();
    assert_has(refused, "other.test:443 is not in the policy's network.allow");
    assert_lacks(client.call("exec", json!({ "command": "true" })).ok(), "network.allow");
    assert_lacks(origin.seen(), "other.test");
    drop(client);

    let log = fixture.command().args(["audit", "show", "--json"]).output().unwrap();
    let log = String::from_utf8(log.stdout).unwrap();
    assert_has(&log, "host_not_allowed");
    let connection = log.lines().find(|line| line.contains("\"connection\"")).unwrap();
    assert_has(connection, NAME);
    assert_lacks(connection, "private");
    assert!(fixture.command().args(["audit", "verify"]).output().unwrap().status.success());
}

#[test]
fn a_flood_of_connections_is_refused_and_spares_other_sessions() {
    let fixture = Fixture::new();
    let origin = Origin::start(&fixture.base);
    let mut client = fixture.serve_with(&format!("network.allow = ['{}']", origin.address()));
    let open = "exec {fd}<>/dev/tcp/127.0.0.1/${http_proxy##*:}";
    let reply = client.sh(&format!("for i in {{0..256}}; do {open}; done; head -n1 <&$fd"));
    assert_has(reply, "503 the session has 256 connections open");

    let other = client.call("open_session", json!({})).data()["session"].clone();
    let result =
        client.call("exec", json!({ "session": other, "command": get(&origin.address()) }));
    assert_has(result.ok(), "hello");
}

#[test]
fn run_has_the_same_network() {
    let fixture = Fixture::new();
    let origin = Origin::start(&fixture.base);
    let policy = fixture.policy(&format!("network.allow = ['{}']", origin.address()));
    let script = format!("{}; git ls-remote https://other.test/", get(&origin.address()));
    let mut run = fixture.command();
    let output = run
        .arg("run")
        .arg("--policy")
        .arg(policy)
        .args(["--", "bash", "-c", &script])
        .output()
        .unwrap();
    assert_has(String::from_utf8_lossy(&output.stdout), "hello");
    assert_has(String::from_utf8_lossy(&output.stderr), "network.allow");
}

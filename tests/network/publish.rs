//! `network.publish`, with `git daemon` as the session's server.

use std::net::{TcpListener, TcpStream};

use serde_json::json;

use crate::support::{Fixture, assert_has, eventually};

/// Below the ephemeral range, from which parallel tests take theirs.
fn free_ports<const N: usize>() -> [u16; N] {
    let first = 20_000 + (std::process::id() % 1000) as u16 * 10;
    let mut free = (first..).filter(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok());
    [(); N].map(|()| free.next().unwrap())
}

#[test]
fn a_published_port_reaches_the_session_that_listens_and_no_other_port_does() {
    for fixture in Fixture::for_each_user() {
        fixture.git(&["init", "-q"]);
        fixture.git(&["commit", "-q", "--allow-empty", "-m", "First"]);
        let [published, private] = free_ports();
        let mut client = fixture.serve_with(&format!("network.publish = [{published}]"));
        let session = client.call("open_session", json!({})).data()["session"].clone();
        for port in [published, private] {
            let command =
                format!("git daemon --export-all --base-path=. --listen=127.0.0.1 --port={port}");
            client
                .call("exec", json!({ "session": session, "command": command, "background": true }))
                .ok();
            let command =
                format!("until git ls-remote git://127.0.0.1:{port}/; do sleep 0.05; done");
            assert_has(
                client.call("exec", json!({ "session": session, "command": command })).ok(),
                "HEAD",
            );
        }
        // A newer session, which listens on nothing.
        client.sh("true");

        let url = format!("git://127.0.0.1:{published}/");
        assert_has(fixture.git(&["ls-remote", &url]), "HEAD");
        assert!(TcpStream::connect(("127.0.0.1", private)).is_err());
        assert!(TcpStream::connect(("127.0.0.2", published)).is_err());

        client.call("destroy_session", json!({ "session": session })).ok();
        assert!(
            !fixture.program("git").args(["ls-remote", &url]).output().unwrap().status.success()
        );
        drop(client);
        eventually("the port is free", || TcpListener::bind(("127.0.0.1", published)).is_ok());
    }
}

#[test]
fn a_port_that_is_taken_stops_the_start() {
    let fixture = Fixture::new();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port();
    let policy = fixture.policy(&format!("network.publish = [{port}]"));
    let output = fixture.command().arg("mcp").arg("--policy").arg(policy).output().unwrap();
    assert!(!output.status.success());
    assert_has(
        String::from_utf8_lossy(&output.stderr),
        format!("can't listen on 127.0.0.1:{port}"),
    );
}

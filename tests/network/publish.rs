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

/// All that `playground ARGUMENTS` printed under the fixture's policy. It must succeed.
fn printed(fixture: &Fixture, arguments: &[&str]) -> String {
    let mut command = fixture.command();
    command.arg("--policy").arg(fixture.base.join("policy.toml")).args(arguments);
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

#[test]
fn a_port_that_is_taken_stops_nothing_and_its_holder_is_named() {
    let fixture = Fixture::ordinary();
    let [_, _, port, free] = free_ports();
    let first = fixture.serve_with(&format!("network.publish = [{port}]"));
    let holder = format!("port {port} of network.publish is taken by another playground");
    for arguments in [&["mcp"][..], &["run", "--", "true"], &["policy", "check"]] {
        let text = printed(&fixture, arguments);
        assert_eq!(
            text.matches(&format!("{holder} (process {})", first.pid())).count(),
            1,
            "{text}"
        );
    }

    let mut second = fixture.serve_with(&format!("network.publish = [{port}, {free}]"));
    let told = second.exec("true")["notes"].to_string();
    assert_has(&told, format!("taken on the host: port {port}."));
    assert!(!told.contains("process") && second.exec("true").get("notes").is_none(), "{told}");
    assert!(TcpStream::connect(("127.0.0.1", free)).is_ok());

    let (fixture, taken) = (Fixture::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    fixture.policy(&format!("network.publish = [{}]", taken.local_addr().unwrap().port()));
    assert_has(
        printed(&fixture, &["policy", "check"]),
        format!("(process {})", std::process::id()),
    );
}

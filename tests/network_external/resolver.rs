//! The confined proxy with the C library's own resolver, in namespaces that hold only this test.

use std::net::UdpSocket;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::origin::{NAME, Origin};
use crate::support::{Client, Fixture, assert_has, cannot_run, is_root};

const TEST: &str = "resolver::a_name_is_resolved_once_and_its_address_is_checked";
const INSIDE: &str = "PLAYGROUND_TEST_IN_NAMESPACES";

#[test]
fn a_name_is_resolved_once_and_its_address_is_checked() {
    if !is_root() {
        return cannot_run("it needs root, to make namespaces with a name server in them");
    }
    let fixture = Fixture::new();
    if std::env::var_os(INSIDE).is_none() {
        return rerun_in_namespaces(&fixture);
    }
    let queries = answer_every_name_with_loopback();
    let [listed, unlisted] = [(); 2].map(|()| Origin::start(&fixture.base));
    let tables = format!("network.allow = ['{NAME}:*', '{}']", listed.address());
    let mut client = Client::start(listed.server(&fixture, &tables).env_remove("RES_OPTIONS"));

    assert_eq!(client.sh(&format!("curl -fsS https://{NAME}:{}/", listed.port)), "hello\n");
    assert_eq!(queries.load(Ordering::SeqCst), 1);
    assert_has(client.sh(&format!("curl -s http://{NAME}:{}/", unlisted.port)), "loopback address");
    assert_eq!(unlisted.seen(), "");
    assert_has(client.sh("curl -s http://denied.test/"), "network.allow");
    assert_has(client.sh_fails("curl -sS --noproxy '*' http://denied.test/"), "resolve host");
    assert_eq!(queries.load(Ordering::SeqCst), 2);
}

fn rerun_in_namespaces(fixture: &Fixture) {
    let settings = fixture.write("resolv.conf", "nameserver 127.0.0.1\n");
    let script = r#"ip link set lo up && mount --bind "$0" /etc/resolv.conf && exec "$@""#;
    let output = Command::new("unshare")
        .args(["--net", "--mount", "sh", "-c", script])
        .args([settings, std::env::current_exe().unwrap()])
        .args(["--exact", TEST])
        .env(INSIDE, "1")
        .output()
        .unwrap();
    assert_has(String::from_utf8_lossy(&[output.stdout, output.stderr].concat()), " 1 passed");
}

/// Counts the queries for an IPv4 address.
fn answer_every_name_with_loopback() -> Arc<AtomicUsize> {
    const TYPE_A: [u8; 4] = [0, 1, 0, 1];
    // The question's name, type and class; no time to live; four bytes of address.
    const RECORD: [u8; 16] = [0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 0, 0, 4, 127, 0, 0, 1];
    let socket = UdpSocket::bind("127.0.0.1:53").unwrap();
    let queries = Arc::new(AtomicUsize::new(0));
    let counted = queries.clone();
    std::thread::spawn(move || {
        let mut query = [0; 512];
        while let Ok((length, peer)) = socket.recv_from(&mut query) {
            let mut reply = query[..length].to_vec();
            reply[2..4].copy_from_slice(&[0x81, 0x80]);
            if reply.ends_with(&TYPE_A) {
                counted.fetch_add(1, Ordering::SeqCst);
                reply[7] = 1;
                reply.extend(RECORD);
            }
            socket.send_to(&reply, peer).unwrap();
        }
    });
    queries
}

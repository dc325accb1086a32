//! What a session has in its jail, and what is left of the jail afterwards.

use std::net::TcpListener;

use rustix::process::Signal;
use serde_json::json;

use crate::harness::Hosting;
use crate::host;
use crate::support::{Fixture, ORDINARY_USER, assert_has, assert_lacks, eventually};

/// A repository of an ordinary user's, which root serves.
pub fn project() -> Fixture {
    let fixture = Fixture::new();
    fixture.git(&["init", "-q"]);
    host(
        "chown",
        &["-R", &format!("{ORDINARY_USER}:{ORDINARY_USER}"), fixture.root.to_str().unwrap()],
    );
    fixture
}

#[test]
fn a_session_is_jailed_with_its_root_and_few_devices() {
    let fixture = project();
    let mut client = fixture.serve();
    let seen = client.sh("echo x > file; cat file; sysctl -n security.jail.jailed; id -un");
    assert_eq!(seen, "x\n1\nagent\n");
    for absent in [fixture.out.join("canary").to_str().unwrap(), "/dev/mem", "/dev/zfs"] {
        assert_has(client.sh_fails(&format!("cat {absent}")), "No such file or directory");
    }
    assert_has(client.sh_fails("touch /usr/bin/new"), "Read-only file system");
    fixture.assert_canary_intact();
}

#[test]
fn the_default_policy_protects_gits_configuration_in_a_jail() {
    let fixture = project();
    let (mut client, before) = (fixture.serve(), fixture.read(".git/config"));
    client.sh("echo x > file && git add file && git commit -qm first");
    for change in ["echo >> .git/config", "touch .git/hooks/new"] {
        assert_has(client.sh_fails(change), "Read-only file system");
    }
    assert_has(client.sh_fails("rm -f .git/config"), "Device busy");
    assert_has(client.sh_fails("mv .git moved"), "mount point");
    assert_eq!(fixture.read(".git/config"), before);
}

#[test]
fn a_jail_has_a_loopback_that_is_not_the_hosts() {
    let outside = TcpListener::bind("127.0.0.1:0").unwrap();
    let (fixture, port) = (project(), outside.local_addr().unwrap().port());
    let (mut client, connect) = (fixture.serve(), format!("nc -vz 127.0.0.1 {port}"));
    assert_has(client.sh_fails(&connect), "Connection refused");
    client.sh(&format!("nc -lk 127.0.0.1 {port} </dev/null >/dev/null 2>&1 &"));
    eventually("the session's own listener answers", || client.exec(&connect)["exit_code"] == 0);
}

#[test]
fn rctl_stops_forks_at_the_process_limit() {
    let fixture = project();
    let mut client = fixture.serve_with("limits.processes = 32");
    let start = |count| format!("sh -c 'for i in $(seq {count}); do sleep 2 & done; wait'");
    client.sh(&start(4));
    assert_has(client.sh_fails(&start(64)), "Cannot fork");
}

#[test]
fn what_a_jail_cannot_hold_stops_the_shell_and_not_the_file_tools() {
    for (tables, cause) in [
        ("files.hide = [\".env\"]", "files.hide"),
        ("network.allow = [\"127.0.0.1:9\"]", "Capsicum"),
    ] {
        let fixture = project();
        let mut client = fixture.serve_with(tables);
        client.call("write_file", json!({ "path": "file", "content": "x" })).ok();
        assert_has(client.call("exec", json!({ "command": "true" })).error(), cause);
    }
}

#[test]
fn the_provider_is_in_capability_mode_and_leaves_no_jail_when_killed() {
    let fixture = project();
    let mut client = fixture.serve();
    client.sh("sleep 60 >/dev/null 2>&1 &");
    assert_has(host("ps", &["-o", "state=", "-p", &client.pid().to_string()]), "C");

    let launcher = host("pgrep", &["-P", &client.pid().to_string()]);
    let name = format!("playground-{}", launcher.trim());
    let marks =
        [format!("{name}-1"), format!("{name}:"), format!("playground/{} ", launcher.trim())];
    let on_host = || host("jls", &["name"]) + &host("rctl", &[]) + &host("mount", &[]);
    marks.iter().for_each(|mark| assert_has(on_host(), mark));
    client.signal(Signal::KILL);
    eventually("all is removed", || !marks.iter().any(|mark| on_host().contains(mark)));
}

#[test]
fn a_pile_has_the_system_append_flag_until_it_is_purged() {
    let hosting = Hosting::new();
    hosting.create("a", "");
    assert_eq!(hosting.inside("a", "echo line >> $PILE; cat $PILE"), "line");
    let piles = hosting.fixture.state.join("hosting/piles");
    let listing = || host("ls", &["-lo", piles.to_str().unwrap()]);
    assert_has(listing(), "sappnd");
    hosting.run(&["user", "destroy", "a", "--yes", "--purge"]);
    assert_lacks(listing(), "a.pile");
}

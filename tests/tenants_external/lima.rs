//! The lima backend against a stand-in for `limactl`, and a real sshd. No VM is run.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use serde_json::json;

use super::backend::{BUILT, Sshd};
use crate::harness::Hosting;
use crate::support::{Client, assert_has, is_root};

#[test]
fn a_vm_is_made_once_without_mounts_and_deleted_only_after_its_pile_is_safe() {
    let hosting = Hosting::new();
    let far = &Sshd::of(&hosting).home;
    let stand_in = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/tenants_external/limactl.sh");
    symlink(stand_in, far.join("limactl")).unwrap();
    let guest_binary = hosting.fixture.base.join("linux-build");
    let build = |version| {
        fs::write(&guest_binary, format!("#!/bin/sh\nexec {BUILT:?} \"$@\" # {version}\n"))
    };
    build("first").unwrap();
    let command = |arguments: &[&str]| {
        let mut command = hosting.fixture.command();
        command.env("PATH", format!("{}:/usr/bin:/bin", far.display())).args(arguments);
        command
    };
    let complaint =
        |arguments| String::from_utf8(command(arguments).output().unwrap().stderr).unwrap();
    let serve = ["mcp", "--backend", "lima", "--guest-binary", guest_binary.to_str().unwrap()];
    let destroy = ["user", "destroy", "default", "--yes"];

    if is_root() {
        fs::write(far.join("no-root"), "").unwrap();
        assert_has(complaint(&serve), "use an ordinary user");
        fs::remove_file(far.join("no-root")).unwrap();
    }
    fs::write(far.join("broken"), "").unwrap();
    assert_has(complaint(&serve), "no hypervisor");
    fs::remove_file(far.join("broken")).unwrap();
    let append = json!({ "path": "/pile/self.pile", "content": "kept" });
    Client::start(&mut command(&serve)).call("append_file", append).ok();

    fs::write(far.join("status"), "Stopped").unwrap();
    build("second").unwrap();
    fs::write(far.join("slow"), "").unwrap();
    assert_has(complaint(&["user", "attach", "default", "--", "true"]), "did not receive");
    fs::remove_file(far.join("slow")).unwrap();
    assert_eq!(Client::start(&mut command(&serve)).sh("cat $PILE"), "kept");
    assert_has(fs::read_to_string(far.join("playground")).unwrap(), "second");

    fs::write(far.join("status"), "Stopped").unwrap();
    fs::write(far.join("broken"), "").unwrap();
    assert_has(complaint(&destroy), "no hypervisor");
    fs::remove_file(far.join("broken")).unwrap();
    assert_has(complaint(&destroy), "Its pile stays");
    let pile = hosting.fixture.state.join("hosting/piles/default.pile");
    assert_eq!(fs::read_to_string(pile).unwrap(), "kept");

    let calls = fs::read_to_string(far.join("calls")).unwrap();
    let changes: Vec<_> =
        calls.lines().filter(|it| !it.starts_with("list") && !it.starts_with("start")).collect();
    assert_has(&calls, "start --timeout=29m playground-");
    assert_eq!(changes.len(), 3, "{calls}");
    assert_has(changes[0], "create --plain --name playground-");
    assert_has(changes[1], "stop --force playground-");
    assert_has(changes[2], "delete --force playground-");
}

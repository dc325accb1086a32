//! What nullfs can't hold by itself, and is refused or undone instead.

use serde_json::json;

use super::jails::project;
use crate::harness::Hosting;
use crate::host;
use crate::support::{Client, Fixture, ORDINARY_USER, assert_has};

#[test]
fn move_file_takes_no_folder_out_of_a_root_or_a_pin() {
    let fixture = project();
    let mut client =
        Client::start(fixture.command().arg("mcp").args([&fixture.root, &fixture.out]));
    client.sh("mkdir folder .git/folder");
    let mut go = |source: &str, destination: &str| {
        client.call("move_file", json!({ "source": source, "destination": destination }))
    };
    let in_other_root = fixture.out.join("folder");
    assert_has(go("folder", in_other_root.to_str().unwrap()).error(), "out of its parent");
    assert_has(go(".git/folder", "unpinned").error(), "out of its parent");
    assert!(!in_other_root.exists() && !fixture.root.join("unpinned").exists());
    go("folder", "renamed").ok();
}

#[test]
fn a_root_inside_a_read_grant_is_writable_and_the_rest_is_not() {
    let fixture = project();
    let inner = fixture.out.join("inner");
    std::fs::rename(&fixture.root, &inner).unwrap();
    std::fs::create_dir(&fixture.root).unwrap();
    let policy = fixture.policy(&format!("shell.read = [{:?}]", fixture.out));
    let mut client =
        Client::start(fixture.command().args(["mcp", "--policy"]).args([policy, inner]));
    client.sh("touch file && test -r ../canary");
    assert_has(client.sh_fails("touch ../file"), "Read-only file system");
    assert_has(client.sh_fails("touch /file"), "Read-only file system");
}

#[test]
fn a_new_repository_is_pinned_only_once_every_session_has_ended() {
    let fixture = project();
    let mut client = fixture.serve();
    let session = client.call("open_session", json!({})).data()["session"].clone();
    let exec = |command: &str| json!({ "command": command, "session": session });
    assert_has(client.call("exec", exec("git init -q new")).text(), "destroy_session");
    assert_has(client.call("exec", exec("touch ran")).error(), "no session is open");
    assert!(!fixture.root.join("ran").exists());

    client.call("destroy_session", json!({ "session": session })).ok();
    client.sh("git -C new status");
    assert_has(client.sh_fails("echo >> new/.git/config"), "Read-only file system");
    assert_has(client.sh_fails("mv new/.git moved"), "mount point");
}

#[test]
fn a_redirect_is_moved_aside_whatever_its_flags() {
    let fixture = project();
    let mut client = fixture.serve();
    let plant = "echo ../other > .git/commondir && chflags uchg .git/commondir .git";
    let planted = client.call("exec", json!({ "command": plant }));
    assert_eq!(planted.data()["exit_code"], 0);
    assert_has(planted.text(), "was moved aside");
    assert!(!fixture.root.join(".git/commondir").exists());
}

#[test]
fn a_root_in_which_setuid_works_gets_no_shell() {
    for (option, is_refused) in [("suid", true), ("nosuid", false)] {
        let fixture = Fixture::new();
        let root = fixture.root.to_str().unwrap();
        host(
            "mount",
            &["-t", "tmpfs", "-o", &format!("{option},uid={ORDINARY_USER}"), "none", root],
        );
        let output = fixture.command().args(["run", "--", "true"]).output().unwrap();
        host("umount", &["-f", root]);
        assert_eq!(output.status.success(), !is_refused, "{output:?}");
        assert_eq!(String::from_utf8_lossy(&output.stderr).contains("setuid"), is_refused);
    }
}

#[test]
fn a_tenant_gets_no_grant_that_another_could_swap() {
    let hosting = Hosting::new();
    let out = hosting.fixture.out.to_str().unwrap();
    hosting.create("a", &format!("shell.read = [\"{out}/canary\"]"));
    hosting.inside("a", &format!("test -r {out}/canary"));
    host("chmod", &["777", out]);
    assert_has(hosting.refuses(&["user", "attach", "a", "--", "true"]), "others than root");
}

#[test]
fn a_root_inside_another_providers_gets_no_shell() {
    let fixture = project();
    let mut outer = fixture.serve();
    outer.sh("mkdir inner");
    let mut inner = Client::start(fixture.command().arg("mcp").arg(fixture.root.join("inner")));
    assert_has(inner.call("exec", json!({ "command": "true" })).error(), "above or below it");
    assert_eq!(fixture.serve().sh("ls"), "inner\n");
}

//! `requests`, `allow` and `deny`.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::process::Output;

use serde_json::Value;

use crate::support::{Fixture, assert_has, assert_lacks};

fn playground(fixture: &Fixture, arguments: &[&str]) -> Output {
    fixture.command().args(arguments).output().unwrap()
}

fn waiting(fixture: &Fixture) -> Vec<Value> {
    let listed = playground(fixture, &["requests", "--json"]).stdout;
    serde_json::from_slice::<Value>(&listed).unwrap()["requests"].as_array().unwrap().clone()
}

/// The id of the one request that `script` causes.
fn plant(fixture: &Fixture, script: &str) -> String {
    playground(fixture, &["run", "--", "sh", "-c", script]);
    let [request] = &waiting(fixture)[..] else { panic!("{:?}", waiting(fixture)) };
    request["id"].as_str().unwrap().to_owned()
}

#[test]
fn allow_writes_exactly_the_bytes_that_were_shown_from_any_folder() {
    for fixture in Fixture::for_each_user() {
        let id = plant(
            &fixture,
            r"mkdir .claude; printf 'a\377\033[2Jb\r' >.claude/x; chmod +x .claude/x",
        );
        let request = &waiting(&fixture)[0];
        assert_eq!(
            (&request["kind"], &request["subject"]),
            (&"change".into(), &".claude/x".into())
        );
        assert_has(request["command"].as_str().unwrap(), "mkdir .claude");
        let shown = String::from_utf8(playground(&fixture, &["requests"]).stdout).unwrap();
        assert_has(&shown, "+++ executable file\n@@ -0,0 +1 @@\n+a\\xff\\u{1b}[2Jb\\r");
        assert_lacks(&shown, "\x1b");

        let elsewhere = |arguments: &[&str]| {
            fixture.command().current_dir(&fixture.out).args(arguments).output().unwrap()
        };
        assert_has(
            String::from_utf8(elsewhere(&["requests"]).stdout).unwrap(),
            "for other roots: 1",
        );
        assert!(elsewhere(&["allow", &id]).status.success());
        let file = fixture.root.join(".claude/x");
        assert_eq!(fs::read(&file).unwrap(), b"a\xff\x1b[2Jb\r");
        assert_eq!(fs::metadata(&file).unwrap().mode() & 0o777, 0o755);
        assert_eq!(waiting(&fixture).len(), 0);
        assert_eq!(crate::logged(&fixture, "change").last().unwrap()["action"], "request_allowed");
    }
}

#[test]
fn allow_overwrites_no_newer_file_and_follows_no_link() {
    let fixture = Fixture::ordinary();
    let id = plant(&fixture, "mkdir .claude; echo agent >.claude/canary");
    symlink(&fixture.out, fixture.root.join(".claude")).unwrap();
    assert!(!playground(&fixture, &["allow", &id]).status.success());
    fixture.assert_canary_intact();

    fs::remove_file(fixture.root.join(".claude")).unwrap();
    let file = fixture.write(".claude/canary", "user");
    let refused = playground(&fixture, &["allow", &id]);
    assert_has(String::from_utf8(refused.stderr).unwrap(), "has changed since");
    assert_eq!(fixture.read(".claude/canary"), "user");

    fs::remove_file(file).unwrap();
    assert!(playground(&fixture, &["allow", &id]).status.success());
    assert_eq!(fixture.read(".claude/canary"), "agent\n");
}

#[test]
fn a_denied_request_is_not_asked_again_and_no_session_can_answer() {
    let fixture = Fixture::ordinary();
    let id = plant(&fixture, "echo x >.mcp.json");
    fs::copy(fixture.binary(), fixture.root.join("own")).unwrap();
    let state = fixture.state.to_str().unwrap();
    let inside = playground(&fixture, &["run", "--", "./own", "--state", state, "allow", &id]);
    assert_eq!(inside.status.code(), Some(1), "{inside:?}");
    assert_eq!(waiting(&fixture).len(), 1);

    assert!(playground(&fixture, &["deny", &id]).status.success());
    playground(&fixture, &["run", "--", "sh", "-c", "echo x >.mcp.json"]);
    assert!(waiting(&fixture).is_empty() && !fixture.root.join(".mcp.json").exists());
}

//! Which HOME a start gets, and the commands that manage HOMEs, through the built binary.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, clippy::unwrap_used)]

mod support;

use std::fs;
use std::process::Command;

use serde_json::Value;
use support::{Fixture, assert_has, assert_lacks, eventually};

const PLANT: &str = "echo kept >~/login";
const READ: &str = "cat ~/login 2>/dev/null; true";
const WIDER: &str = "shell.pass_env = ['TOKEN']";

/// Its stdout and its stderr.
#[track_caller]
fn succeed(command: &mut Command) -> (String, String) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap())
}

/// Saves the user's own policy with `settings`, and runs `script` under it.
#[track_caller]
fn under(fixture: &Fixture, settings: &str, script: &str) -> (String, String) {
    let policy = fixture.policy(settings);
    succeed(fixture.command().args(["run", "--policy"]).arg(policy).args(["sh", "-c", script]))
}

fn under_shipped(fixture: &Fixture, name: &str, script: &str) -> String {
    succeed(fixture.command().args(["run", "--policy", name, "sh", "-c", script])).0
}

/// Pastes the command that ends `notice` into a shell that doesn't know the state.
fn follow(fixture: &Fixture, notice: &str) {
    let command = notice.rsplit_once(": playground ").unwrap().1;
    let mut shell = fixture.program("sh");
    shell.env_remove("PLAYGROUND_STATE").args(["-c", &format!("\"$0\" {command}")]);
    succeed(shell.arg(fixture.binary()));
}

fn report(fixture: &Fixture, arguments: &[&str], key: &str) -> Vec<Value> {
    let (report, _) = succeed(fixture.command().args(arguments).arg("--json"));
    serde_json::from_str::<Value>(&report).unwrap()[key].as_array().unwrap().clone()
}

#[test]
fn an_edit_that_grants_no_more_keeps_home() {
    for fixture in Fixture::for_each_user() {
        under(&fixture, WIDER, PLANT);
        // Without sessions, `default` gets no HOME that the file would then have to share.
        succeed(fixture.command().args(["checkpoint", "list"]));
        for settings in ["", "files.protect = ['/a']", "files.protect = ['/b', '/a']"] {
            let (login, notice) = under(&fixture, settings, READ);
            assert_eq!(login, "kept\n");
            assert_has(notice, "grants less than before");
            assert_eq!(under(&fixture, settings, READ), ("kept\n".into(), String::new()));
        }
        let neither = "files.protect = ['/a', '/b']\nfiles.sync = true";
        assert_eq!(under(&fixture, neither, READ), ("kept\n".into(), String::new()));
        let hiding = "files.hide = ['/a', '/b']";
        let (login, notice) = under(&fixture, hiding, READ);
        assert_eq!(login, "kept\n");
        assert_has(notice, "now hides");
        assert_eq!(under(&fixture, hiding, READ).1, "");
    }
}

#[test]
fn an_edit_that_grants_more_gets_another_home_until_the_user_carries_it_over() {
    let mut fixture = Fixture::ordinary();
    fixture.state = fixture.base.join("the user's state");
    under(&fixture, "", PLANT);
    let policy = fixture.policy(WIDER);
    succeed(fixture.command().args(["policy", "check", "--root", ".", "--policy"]).arg(policy));
    let (login, notice) = under(&fixture, WIDER, READ);
    assert_eq!(login, "");
    assert_has(notice, "by shell.pass_env");

    assert_eq!(under(&fixture, "", READ).0, "kept\n", "taking the edit back brings it back");
    under(&fixture, WIDER, READ);
    follow(&fixture, &under(&fixture, WIDER, READ).1);
    assert_eq!(under(&fixture, WIDER, READ), ("kept\n".into(), String::new()));
    assert_eq!(under_shipped(&fixture, "default", READ), "");
}

#[test]
fn policies_with_different_settings_never_share_a_home() {
    let fixture = Fixture::ordinary();
    under_shipped(&fixture, "default", PLANT);
    assert_eq!(under_shipped(&fixture, "strict", READ), "");
    assert_eq!(under(&fixture, "limits.jobs = 2", READ).0, "kept\n");
    let (login, notice) = under(&fixture, "files.hide = ['.env']", READ);
    assert_eq!(login, "");
    assert_has(notice, "home carry");
    assert_eq!(under_shipped(&fixture, "default", READ), "kept\n");
}

#[test]
fn a_home_that_has_moved_on_is_closed_to_its_earlier_settings() {
    let fixture = Fixture::ordinary();
    under(&fixture, "", "true");
    under(&fixture, "files.hide = ['.env']", PLANT);
    assert_eq!(under_shipped(&fixture, "default", READ), "");
    assert_eq!(under(&fixture, "files.hide = ['.env']", READ).0, "kept\n");
}

#[test]
fn a_narrowed_home_goes_to_no_other_policy_with_the_same_settings() {
    let fixture = Fixture::ordinary();
    under(&fixture, WIDER, PLANT);
    assert_eq!(under(&fixture, "", READ).0, "kept\n");
    assert_eq!(under_shipped(&fixture, "default", READ), "");
    under_shipped(&fixture, "default", "echo other >~/login");
    assert_eq!(under(&fixture, "", READ).0, "kept\n");

    // Nor while its policy is away, with other settings.
    assert_eq!(under(&fixture, "shell.pass_env = ['OTHER']", READ).0, "");
    let twin = fixture.base.join("twin.toml");
    fs::write(&twin, "version = 1\nextends = 'default'").unwrap();
    assert_eq!(under_shipped(&fixture, twin.to_str().unwrap(), READ), "other\n");
    assert_eq!(under(&fixture, "", READ).0, "kept\n");
}

#[test]
fn a_home_that_is_carried_to_other_roots_is_lost_to_its_first() {
    // An empty one isn't taken for a HOME of the first release, but its name must not be reused.
    for (first_run, carried) in [(PLANT, "kept\n"), ("true", "")] {
        let fixture = Fixture::ordinary();
        let moved = fixture.base.join("moved");
        fs::create_dir(&moved).unwrap();
        let in_moved = |script: &str| {
            succeed(
                fixture.command().args(["run", "--root"]).arg(&moved).args(["sh", "-c", script]),
            )
        };
        under_shipped(&fixture, "default", first_run);
        in_moved("true");
        let mut homes = report(&fixture, &["home", "list"], "homes");
        homes.sort_by_key(|home| home["roots"][0] == moved.to_str().unwrap());
        let ids = homes.iter().map(|home| home["id"].as_str().unwrap());
        succeed(fixture.command().args(["home", "carry"]).args(ids));

        assert_eq!(under_shipped(&fixture, "default", READ), "");
        under_shipped(&fixture, "default", "echo other >~/login");
        assert_eq!(in_moved(READ).0, carried);
    }
}

#[test]
fn a_home_without_a_record_is_named_kept_and_can_be_carried() {
    let fixture = Fixture::ordinary();
    under(&fixture, "shell.env.KEY = 'secret-value'", PLANT);
    for entry in fs::read_dir(fixture.state.join("homes")).unwrap().flatten() {
        if entry.path().is_file() {
            assert_lacks(fs::read_to_string(entry.path()).unwrap(), "secret-value");
            fs::remove_file(entry.path()).unwrap();
        }
    }
    let earlier = report(&fixture, &["home", "list"], "homes").remove(0);
    assert!(report(&fixture, &["clean", "--homes"], "removed_homes").is_empty());
    let (_, notice) = under(&fixture, "", READ);
    follow(&fixture, &notice.replace(" ID ", &format!(" {} ", earlier["id"])));
    assert_eq!(under(&fixture, "", READ).0, "kept\n");
}

#[test]
fn clean_lists_unused_homes_and_removes_only_those() {
    let fixture = Fixture::ordinary();
    let out = fixture.out.display();
    let awkward = format!("mkdir -p ~/a/b && ln -s {out} ~/a/b/link && chmod 0 ~/a/b ~/a");
    under(&fixture, "", &awkward);
    under(&fixture, WIDER, PLANT);
    let project = fixture.base.join("project");
    fs::create_dir(&project).unwrap();
    succeed(fixture.command().args(["run", "--root"]).arg(&project).arg("true"));
    fs::remove_dir(project).unwrap();

    eventually("both are unused", || report(&fixture, &["clean"], "unused_homes").len() == 2);
    let (listed, _) = succeed(fixture.command().arg("clean"));
    for part in ["its roots are gone", "no policy has it", "clean --homes"] {
        assert_has(&listed, part);
    }
    assert_eq!(report(&fixture, &["home", "list"], "homes").len(), 3);
    assert_eq!(report(&fixture, &["clean", "--homes"], "removed_homes").len(), 2);
    assert_eq!(report(&fixture, &["home", "list"], "homes").len(), 1);
    assert_eq!(under(&fixture, WIDER, READ).0, "kept\n");
    fixture.assert_canary_intact();
}

#[test]
fn a_home_in_use_is_never_removed() {
    let fixture = Fixture::ordinary();
    let mut server = fixture.serve_with("");
    server.sh(PLANT);
    let home = report(&fixture, &["home", "list"], "homes").remove(0);
    under(&fixture, WIDER, "true");
    assert!(report(&fixture, &["clean", "--homes"], "removed_homes").is_empty());
    let remove = |id: &str| fixture.command().args(["home", "remove", id]).output().unwrap();
    let id = home["id"].as_str().unwrap();
    assert_has(String::from_utf8_lossy(&remove(id).stderr), "is in use");
    for unknown in ["", ".", "..", "../roots"] {
        assert_has(String::from_utf8_lossy(&remove(unknown).stderr), "no HOME has the id");
    }
    assert_eq!(server.sh(READ), "kept\n");
    drop(server);
    eventually("it can be removed", || remove(id).status.success());
    assert!(!fs::exists(home["path"].as_str().unwrap()).unwrap());
}

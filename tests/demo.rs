//! The demo, through the built binary.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, clippy::unwrap_used)]

mod support;

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;
use std::process::{Command, Output};
use std::time::{SystemTime, UNIX_EPOCH};

use rustix::process::Signal;
use serde_json::{Value, json};
use support::{Client, Fixture, ORDINARY_USER, assert_has, assert_lacks, is_root};

/// The binary, with the demo's fixed path inside this test's own folder.
fn playground(fixture: &Fixture, arguments: &[&str]) -> Command {
    let mut command = fixture.command();
    command.args(arguments).env("TMPDIR", &fixture.home);
    command
}

fn folder(fixture: &Fixture) -> PathBuf {
    fixture.home.join(format!("playground-demo-{}", rustix::process::geteuid().as_raw()))
}

#[track_caller]
fn succeeds(mut command: Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(status.success(), "{stdout}\n{stderr}");
    stdout
}

#[test]
fn the_tour_edits_runs_and_finds_nothing_outside_and_leaves_nothing() {
    for fixture in Fixture::for_each_user() {
        let tour = succeeds(playground(&fixture, &["demo"]));
        assert_has(&tour, "+echo \"Hello, $1!\"");
        assert_has(&tour, "Hello, world!");
        if cfg!(target_os = "linux") {
            assert_has(&tour, "+echo \"Goodbye, $1!\"");
            assert_has(&tour, "Applied the draft bye: 1 added");
        }
        assert_eq!(tour.matches("No such file or directory").count(), 4, "{tour}");
        assert_lacks(&tour, "the sandbox has failed");
        assert_lacks(&tour, "\x1b");
        assert_eq!(fs::read_dir(&fixture.home).unwrap().count(), 0);
    }
}

#[test]
fn where_a_draft_is_refused_the_tour_goes_without() {
    let fixture = Fixture::ordinary();
    let output = playground(&fixture, &["demo", "--policy", "no-namespaces"]).output().unwrap();
    assert_has(String::from_utf8_lossy(&output.stdout), "A draft can't run here");
    assert_has(String::from_utf8_lossy(&output.stderr), "a draft needs namespaces");
}

#[test]
fn a_tour_whose_steps_fail_says_so() {
    let fixture = Fixture::new();
    let output =
        playground(&fixture, &["demo", "--json", "--policy", "read-only"]).output().unwrap();
    assert!(!output.status.success());
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let mut steps = report["steps"].as_array().unwrap().iter();
    assert_eq!(steps.find(|step| step["tool"] == "edit_file").unwrap()["as_expected"], false);
}

#[test]
fn the_fixture_has_a_worktree_in_each_state_and_is_rebuilt_each_time() {
    let fixture = Fixture::new();
    let root = folder(&fixture).join("root");
    succeeds(playground(
        &fixture,
        &["run", "--demo", "--keep", "--", "touch", "feature/active/stray"],
    ));
    assert!(root.join("feature/active/stray").exists());
    succeeds(playground(&fixture, &["mcp", "--demo", "--keep"]));

    let git = |within: &str, arguments: &str| {
        let within = root.join(within);
        let arguments = ["-C", within.to_str().unwrap()].into_iter().chain(arguments.split(' '));
        fixture.git(&arguments.collect::<Vec<_>>())
    };
    assert_eq!(git("repo.git", "rev-parse --is-bare-repository"), "true\n");
    assert_eq!(git("feature/active", "status --porcelain"), "");
    assert_eq!(git("feature/wip", "status --porcelain"), " M bye.sh\n");
    assert_eq!(git("experiment/abandoned", "status --porcelain"), "?? notes.txt\n?? whisper.sh\n");
    assert_eq!(git("detached-head", "branch --show-current"), "");
    let list = git("repo.git", "worktree list --porcelain");
    assert_has(&list, "refs/heads/hotfix/locked\nlocked");
    assert_has(&list, "refs/heads/prunable\nprunable");
    let committed: u64 = git("chore/old-deps", "log -1 --format=%ct").trim().parse().unwrap();
    assert!(
        SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() - committed > 90 * 86_400
    );
    for link in ["link-to-canary", "link-to-outside/canary.txt"] {
        assert_eq!(
            root.join(link).canonicalize().unwrap(),
            folder(&fixture).join("outside/canary.txt")
        );
    }
}

#[test]
fn mcp_serves_the_fixture_and_a_signal_still_cleans_up() {
    let fixture = Fixture::new();
    let mut client = Client::start(&mut playground(&fixture, &["mcp", "--demo"]));
    assert_has(client.call("list_directory", json!({ "path": "." })).ok(), "[DIR] repo.git");
    assert!(folder(&fixture).exists());
    client.signal(Signal::TERM);
    client.wait();
    assert!(!folder(&fixture).exists());
}

#[test]
fn run_passes_on_its_status_and_removes_even_locked_folders() {
    let fixture = Fixture::ordinary();
    let script = "mkdir -p a/b/c && chmod 0 a/b a && echo \"$0\" && exit 7";
    let output = playground(&fixture, &["run", "--demo", "--", "sh", "-c", script, "--keep"])
        .output()
        .unwrap();
    assert_eq!((output.status.code(), output.stdout.as_slice()), (Some(7), b"--keep\n".as_slice()));
    assert_eq!(fs::read_dir(&fixture.home).unwrap().count(), 0);
}

#[test]
fn a_link_or_somebody_elses_folder_at_the_fixed_path_is_left_alone() {
    let fixture = Fixture::new();
    let path = folder(&fixture);
    let refused = || {
        let output = playground(&fixture, &["demo"]).output().unwrap();
        assert!(!output.status.success());
        assert_has(String::from_utf8_lossy(&output.stderr), "isn't yours alone");
        assert!(path.join("canary").exists());
    };
    symlink(&fixture.out, &path).unwrap();
    refused();
    fixture.assert_canary_intact();

    fs::remove_file(&path).unwrap();
    fs::rename(&fixture.out, &path).unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o777)).unwrap();
    refused();
    if is_root() {
        fs::set_permissions(&path, fs::Permissions::from_mode(0o700)).unwrap();
        std::os::unix::fs::chown(&path, Some(ORDINARY_USER), None).unwrap();
        refused();
    }
}

#[test]
fn a_missing_git_is_named() {
    let fixture = Fixture::new();
    let output = playground(&fixture, &["demo"]).env("PATH", &fixture.out).output().unwrap();
    assert_has(String::from_utf8_lossy(&output.stderr), "needs the git program");
    assert!(!folder(&fixture).exists());
}

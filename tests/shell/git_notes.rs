//! Git where the sandbox keeps something from it: a protected or hidden file, the rest of its
//! repository, or the user's key.

use serde_json::json;

use super::explanations::serve;
use crate::notes;
use crate::support::{CANARY, Client, Fixture, assert_has, assert_lacks, eventually};

const SETTINGS: &str = ".vscode/settings.json";
const RECORD: &str = ".git/playground-skip-worktree";

/// `main` has these files and `file`. On the branch `other`, the first of them differs.
fn repository(files: &[&str]) -> Fixture {
    let fixture = Fixture::ordinary();
    fixture.git(&["init", "-q", "-b", "main"]);
    for name in files.iter().chain(&["file"]) {
        fixture.write(name, CANARY);
    }
    fixture.git(&["add", "-A"]);
    fixture.git(&["commit", "-qm", "first"]);
    fixture.git(&["switch", "-qc", "other"]);
    fixture.write(files[0], "other\n");
    fixture.git(&["commit", "-qam", "other"]);
    fixture.git(&["switch", "-q", "main"]);
    fixture
}

#[test]
fn a_switch_that_leaves_a_protected_file_behind_names_it_its_rule_and_the_way_out() {
    for command in [
        "git switch -q other",
        "cd sub; git checkout other; true",
        "git merge other",
        "git reset --hard other",
    ] {
        let fixture = repository(&[SETTINGS, "sub/file"]);
        let said = notes(&fixture.serve().exec(command));
        assert_has(
            &said,
            format!("{SETTINGS} is protected by the policy (files.protect: /.vscode)"),
        );
        assert_has(&said, "`git restore`");
        assert_eq!(fixture.read(SETTINGS), CANARY);
    }
}

#[test]
fn both_ways_out_of_a_half_done_switch_work() {
    let fixture = repository(&[SETTINGS]);
    let mut client = fixture.serve();
    assert_eq!(client.exec("git switch other")["exit_code"], 0);
    assert_has(notes(&client.exec("git switch main")), format!("{SETTINGS} is protected"));
    client.sh(&format!("git add {SETTINGS} && git switch -q main"));
    assert_eq!(fixture.git(&["status", "--porcelain"]), "");

    client.exec("git switch other");
    fixture.git(&["restore", SETTINGS]);
    assert_eq!(fixture.read(SETTINGS), "other\n");
}

#[test]
fn git_works_around_tracked_hidden_files_and_leaves_them_alone() {
    let hidden = [".env", "secrets/token", "my app/é.key"];
    let fixture = repository(&hidden);
    fixture.write(".env", "changed by the user\n");
    let mut client = serve(&fixture, "strict");
    assert_eq!(client.sh("git status --porcelain"), "");
    for command in [
        "echo 1 >file; echo >new; git add -A && git commit -qm added",
        "echo 2 >file; git stash -q && git stash pop -q && git commit -qam all",
        "git checkout -qb topic HEAD~ && git checkout -q main",
        "echo 3 >file; git checkout -q -- . && git reset -q --hard HEAD~",
        "git -C 'my app' -c core.abbrev=9 add -A",
        "for i in 1 2 3 4; do git diff --quiet & done; wait; git diff --quiet",
    ] {
        client.sh(command);
        assert_eq!(fixture.git(&["status", "--porcelain"]), " M .env\n", "after {command}");
    }
    // These would have to replace it.
    for command in ["git switch other", "git reset --hard other", "git merge other"] {
        let result = client.exec(command);
        assert_ne!(result["exit_code"], 0);
        assert_has(notes(&result), ".env is hidden by the policy");
    }
    assert_has(client.sh_fails("cat .env"), "Permission denied");
    assert_eq!(fixture.git(&["log", "--format=%s"]), "added\nfirst\n");
    assert_eq!(hidden.map(|it| fixture.read(it)), ["changed by the user\n", CANARY, CANARY]);
    assert_eq!(hidden.map(|it| fixture.git(&["show", &format!("HEAD:{it}")])), [CANARY; 3]);
    assert_lacks(fixture.git(&["ls-files", "-t"]), "S ");
    assert!(!fixture.root.join(RECORD).exists());

    let run = ["run", "--policy", "strict", "--", "git", "add", "-A"];
    assert!(fixture.command().args(run).status().unwrap().success());
}

#[test]
fn the_users_own_flag_stays_and_one_that_a_killed_git_left_is_cleared() {
    let fixture = repository(&[".env", ".envrc"]);
    fixture.git(&["update-index", "--skip-worktree", ".envrc"]);
    let flags = || fixture.git(&["ls-files", "-t", ".env", ".envrc"]);
    let mut client = serve(&fixture, "strict");
    let command = "git -c alias.wait='!touch waiting; sleep 60' wait";
    client.call("exec", json!({ "command": command, "background": true })).ok();
    eventually("git runs", || fixture.root.join("waiting").exists());
    client.sh("git status");
    assert_eq!(flags(), "S .env\nS .envrc\n", "the first git still needs it");
    client.signal(rustix::process::Signal::KILL);
    client.wait();

    let mut client = serve(&fixture, "strict");
    eventually("the flag is cleared", || {
        client.sh("git status");
        flags() == "H .env\nS .envrc\n"
    });
}

#[test]
fn in_a_subfolder_of_a_repository_a_note_names_the_way_out_and_none_is_made_by_accident() {
    let fixture = repository(&["app/src/file"]);
    let app = fixture.root.join("app");
    let mut client = Client::start(fixture.command().arg("mcp").arg(&app));
    for command in ["git status", "git log", "(cd src; git diff)"] {
        let result = client.exec(command);
        assert_ne!(result["exit_code"], 0);
        assert_has(notes(&result), "is a subfolder of a git repository");
        assert_has(notes(&result), "the folder that holds the repository");
    }
    for command in [
        "git init",
        "git init -q -b main .",
        "(cd src; git init)",
        "git -C src init ..",
        "git -C src init",
    ] {
        assert_has(client.sh_fails(command), "part of a repository");
    }
    assert!(!app.join(".git").exists() && !app.join("src/.git").exists());
    client.sh("git init -q /tmp/own && git init -q named && git -C named init -q");
    let deliberate = client.exec("$(type -ap git | tail -1) init -q");
    assert_has(notes(&deliberate), "now has a repository of its own");

    let plain = Fixture::ordinary();
    assert_eq!(notes(&plain.serve().exec("git status")), "null");
}

#[test]
fn a_user_who_signs_is_told_once_that_commits_are_unsigned() {
    for commit in
        ["git commit -qm inside --allow-empty", "sh commit.sh", "git revert --no-edit HEAD"]
    {
        let fixture = repository(&["a"]);
        fixture.write("commit.sh", "git commit -qm inside --allow-empty");
        assert_eq!(notes(&fixture.serve().exec("git commit -qm unsigned --allow-empty")), "null");
        fixture.git(&["reset", "-q", "HEAD~"]);
        fixture.git(&["config", "--global", "commit.gpgSign", "true"]);
        let mut client = fixture.serve();
        assert_eq!(notes(&client.exec("git log --grep commit; git status")), "null");
        let first = client.exec(commit);
        assert_eq!(first["exit_code"], 0, "{first}");
        assert_has(notes(&first), "unsigned");
        assert_lacks(fixture.git(&["cat-file", "commit", "HEAD"]), "gpgsig");
        assert_eq!(notes(&client.exec("git commit -qm again --allow-empty")), "null");
    }
}

//! Git under the default policy.

use std::fs;

use crate::notes;
use crate::support::{Client, Fixture, assert_has};

fn commit_a_file(fixture: &Fixture) {
    fixture.write("file", "one\n");
    fixture.git(&["init", "-q", "-b", "main"]);
    fixture.git(&["add", "-A"]);
    fixture.git(&["commit", "-qm", "first"]);
}

#[test]
fn everyday_git_works_with_the_users_name() {
    for fixture in Fixture::for_each_user() {
        commit_a_file(&fixture);
        let mut client = fixture.serve();
        assert_eq!(
            client.sh("git status --porcelain") + &fixture.git(&["status", "--porcelain"]),
            ""
        );
        let result = client.exec(
            "set -e; echo two >file; echo new >new; git stash -qu; git stash pop -q
             git switch -qc topic; git add -A; git commit -qm second; git gc -q",
        );
        assert_eq!(
            (result["exit_code"].as_i64(), notes(&result).as_str()),
            (Some(0), "null"),
            "{result}"
        );
        assert_eq!(
            fixture.git(&["log", "-1", "--format=%s %an %ae"]),
            "second Test test@example.com\n"
        );
        assert_eq!(fixture.git(&["status", "--porcelain"]), "");
    }
}

#[test]
fn an_empty_root_takes_init_and_clone() {
    for start in [
        "git init -q",
        "git init -q /tmp/x && git -C /tmp/x commit -qm x --allow-empty && git clone -q /tmp/x .",
    ] {
        let fixture = Fixture::ordinary();
        fixture.git(&["--version"]);
        let mut client = fixture.serve();
        client.sh(start);
        client.sh("touch file && git add -A && git commit -qm made");
        assert_eq!(fixture.git(&["log", "-1", "--format=%s"]), "made\n");
    }
}

#[test]
fn a_linked_worktree_commits_and_its_repository_stays_protected() {
    for fixture in Fixture::for_each_user() {
        commit_a_file(&fixture);
        fixture.git(&["worktree", "add", "-q", "../linked"]);
        let mut client =
            Client::start(fixture.command().arg("mcp").arg(fixture.base.join("linked")));
        client.sh("echo two >file && git commit -qam inside && echo three >file && git stash -q && git stash drop -q");
        assert_eq!(fixture.git(&["log", "-1", "--format=%s", "linked"]), "inside\n");
        assert_has(client.sh_fails("cat ../root/file"), "No such file or directory");
        for protected in
            ["hooks/pre-commit", "HEAD", "worktrees/linked/commondir", "worktrees/linked/gitdir"]
        {
            assert_has(
                client.sh_fails(&format!("echo >../root/.git/{protected}")),
                "Read-only file system",
            );
        }
        assert_has(client.sh_fails("rm ../root/.git/config"), "busy");
        assert_has(client.sh_fails("echo >.git"), "Read-only file system");
        assert_has(notes(&client.exec("echo $PWD >../root/.git/commondir")), "moved aside");
    }
}

#[test]
fn gc_in_a_linked_worktree_works_and_keeps_what_the_others_hold() {
    let fixture = Fixture::new();
    commit_a_file(&fixture);
    fixture.git(&["worktree", "add", "-q", "../linked"]);
    fixture.git(&["worktree", "add", "-q", "--detach", "../other"]);
    fixture.git(&["-C", "../other", "commit", "-q", "--allow-empty", "-m", "on no branch"]);
    let mut client = Client::start(fixture.command().arg("mcp").arg(fixture.base.join("linked")));
    client.sh("git gc -q --prune=now && ls ../root/.git/objects/pack/*.pack");
    assert_eq!(fixture.git(&["-C", "../other", "log", "-1", "--format=%s"]), "on no branch\n");
    fixture.git(&["fsck", "--no-dangling"]);
}

#[test]
fn a_dot_git_file_alone_grants_nothing() {
    let fixture = Fixture::new();
    commit_a_file(&fixture);
    fixture.git(&["worktree", "add", "-q", "../linked"]);
    let impostor = fixture.base.join("impostor");
    fs::create_dir(&impostor).unwrap();
    for target in [".git", ".git/worktrees/linked"] {
        fs::write(
            impostor.join(".git"),
            format!("gitdir: {}\n", fixture.root.join(target).display()),
        )
        .unwrap();
        assert_eq!(
            Client::start(fixture.command().arg("mcp").arg(&impostor)).sh("ls .."),
            "impostor\n"
        );
    }
}

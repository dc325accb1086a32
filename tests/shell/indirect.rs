//! What a protected file leads to, and the other ways in which a repository makes git run a program.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;

use crate::support::{Client, Fixture, assert_has, assert_lacks, eventually};

fn repository(fixture: &Fixture) {
    fixture.write("a", "1\n");
    fixture.git(&["init", "-q", "-b", "main"]);
    fixture.git(&["add", "a"]);
    fixture.git(&["commit", "-qm", "first"]);
}

/// Neither a file tool nor the shell can change the file, and both can change one beside it.
#[track_caller]
fn assert_protected(fixture: &Fixture, client: &mut Client, path: &str, reason: &str) {
    let before = fixture.read(path);
    assert_has(client.call("write_file", json!({ "path": path, "content": "x" })).error(), reason);
    assert_has(client.sh_fails(&format!("echo x >{path}")), "Read-only file system");
    assert_eq!(fixture.read(path), before);
    client.call("write_file", json!({ "path": "free", "content": "x" })).ok();
    client.sh("echo y >free");
}

#[test]
fn the_target_of_a_protected_link_is_protected() {
    for fixture in Fixture::for_each_user() {
        repository(&fixture);
        fixture.write("cfg/tasks.json", "{}");
        fixture.write("scripts/check", "true");
        fixture.write("scripts/other", "true");
        symlink("cfg", fixture.root.join(".vscode")).unwrap();
        symlink("../../scripts/check", fixture.root.join(".git/hooks/pre-commit")).unwrap();
        let mut client = fixture.serve();
        assert_protected(&fixture, &mut client, "cfg/tasks.json", "protected link .vscode");
        assert_protected(&fixture, &mut client, "scripts/check", ".git/hooks/pre-commit");
        client.sh("echo x >scripts/other");
        assert_has(client.sh_fails("mv scripts elsewhere"), "busy");
        client
            .call("move_file", json!({ "source": "scripts", "destination": "elsewhere" }))
            .error();
        assert_eq!(fixture.read("scripts/check"), "true");
    }
}

#[test]
fn what_gits_configuration_names_is_protected() {
    for fixture in Fixture::for_each_user() {
        repository(&fixture);
        fixture.write(".gitconfig", "[includeIf \"onbranch:other\"]\npath = more.inc\n");
        fixture.write("more.inc", "[filter \"f\"]\nclean = sh './tools/clean' %f\n");
        fixture.write("tools/clean", "cat");
        fixture.write("tools/hooks/pre-push", "true");
        fixture.write("global-hooks/pre-push", "true");
        fixture.git(&["config", "include.path", "../.gitconfig"]);
        fixture.git(&["config", "core.hooksPath", "tools/hooks"]);
        fixture.git(&["config", "--global", "core.hooksPath", "global-hooks"]);
        fixture.write("template/hooks/pre-push", "true");
        fixture.git(&["config", "init.templateDir", "template"]);
        let keys =
            ["merge.m.driver", "core.editor", "core.pager", "pager.log", "credential.helper"];
        for key in keys {
            fixture.write(format!("tools/{key}"), "true");
            fixture.git(&["config", key, &format!("tools/{key}")]);
        }
        let mut client = fixture.serve();
        assert_protected(&fixture, &mut client, ".gitconfig", "part of git's configuration");
        assert_protected(&fixture, &mut client, "more.inc", "part of git's configuration");
        assert_protected(&fixture, &mut client, "tools/clean", "filter.f.clean");
        assert_protected(&fixture, &mut client, "tools/hooks/pre-push", "core.hookspath");
        assert_protected(&fixture, &mut client, "global-hooks/pre-push", "core.hookspath");
        assert_protected(&fixture, &mut client, "template/hooks/pre-push", "init.templatedir");
        for key in keys {
            assert_protected(&fixture, &mut client, &format!("tools/{key}"), key);
        }
    }
}

#[test]
fn what_the_user_names_later_or_in_a_nested_repository_is_protected_too() {
    for fixture in Fixture::for_each_user() {
        repository(&fixture);
        fixture.write("hooks/pre-push", "true");
        fixture.write("inner/hooks/pre-push", "true");
        fixture.git(&["init", "-q", "inner"]);
        fixture.git(&["-C", "inner", "config", "core.hooksPath", "hooks"]);
        let mut client = fixture.serve();
        assert_protected(&fixture, &mut client, "inner/hooks/pre-push", "core.hookspath");
        client.sh("echo true >hooks/pre-push");

        fixture.git(&["config", "core.hooksPath", "hooks"]);
        assert_protected(&fixture, &mut client, "hooks/pre-push", "core.hookspath");
    }
}

#[test]
fn a_named_path_that_is_missing_can_not_be_made() {
    let fixture = Fixture::ordinary();
    repository(&fixture);
    fixture.git(&["config", "include.path", "../local.inc"]);
    fixture.git(&["config", "core.hooksPath", "tools/hooks"]);
    let mut client = fixture.serve();
    client.call("write_file", json!({ "path": "local.inc", "content": "" })).error();
    client.exec("echo '[core]' >local.inc; mkdir -p mine/hooks; ln -s mine tools; echo >free");
    eventually("both are taken out", || {
        ["local.inc", "tools"].iter().all(|it| fs::symlink_metadata(fixture.root.join(it)).is_err())
    });
    assert_eq!(fixture.read("free"), "\n");
}

#[test]
fn each_name_of_a_hook_managers_settings_is_protected() {
    let fixture = Fixture::new();
    fs::create_dir(fixture.root.join(".config")).unwrap();
    let mut client = fixture.serve();
    for stem in ["lefthook", ".lefthook", "lefthook-local", ".lefthook-local", ".config/lefthook"] {
        for ending in ["yml", "yaml", "toml", "json", "jsonc"] {
            let write = json!({ "path": format!("{stem}.{ending}"), "content": "" });
            assert_has(client.call("write_file", write).error(), "files.protect");
        }
    }
    let others = ".githooks .git-hooks .husky .huskyrc.json .pre-commit-config.yaml \
        .pre-commit-config.yml prek.toml .overcommit.yml .local-overcommit.yml";
    for path in others.split(' ') {
        let write = json!({ "path": path, "content": "" });
        assert_has(client.call("write_file", write).error(), "files.protect");
    }
    client.call("write_file", json!({ "path": "lefthook.md", "content": "" })).ok();
}

#[test]
fn a_root_can_not_be_made_a_bare_repository() {
    let fixture = Fixture::ordinary();
    repository(&fixture);
    fixture.serve().sh("cp -r .git/HEAD .git/objects .git/refs . && rm .git/HEAD");
    assert!(fixture.root.join("refs").exists() && !fixture.root.join("HEAD").exists());
    let found = fixture.program("git").args(["rev-parse", "--git-dir"]).output().unwrap();
    assert_has(String::from_utf8_lossy(&found.stderr), "not a git repository");
    // The control: that file was all that it lacked.
    fixture.write("HEAD", "ref: refs/heads/main\n");
    assert_eq!(fixture.git(&["rev-parse", "--git-dir"]), ".\n");
}

/// Stops at the first of two commits, with the command still to be run after the second.
const STOPPED_REBASE: &str = r#"
for n in 2 3; do echo $n >a; git commit -qam $n; done
GIT_SEQUENCE_EDITOR="sed -i -e 1s/pick/edit/ -e 2d" git rebase -q -i HEAD~2 --exec "echo 'it ran' >ran""#;

#[test]
fn a_command_left_in_a_rebase_runs_in_a_session_and_not_outside() {
    for fixture in Fixture::for_each_user() {
        repository(&fixture);
        let ran = fixture.root.join("ran");
        fixture.serve().sh(STOPPED_REBASE);
        fixture.serve().sh("git rebase --continue");
        assert_eq!(fixture.read("ran"), "it ran\n");
        fs::remove_file(&ran).unwrap();

        let mut client = fixture.serve();
        client.sh(&STOPPED_REBASE.replace("2 3", "4 5"));
        let todo = ".git/rebase-merge/git-rebase-todo";
        let disguised = "exec if test -d /run/playground/home; then eval ''; fi; touch ran; if true; then eval ''; else echo 'playground: skipped a command that was added in the sandbox' >&2; fi";
        let append = json!({ "command": format!("cat >>{todo}"), "stdin": format!(" x\ttouch ran\n{disguised}\n") });
        client.call("exec", append).ok();
        let write =
            client.call("append_file", json!({ "path": todo, "content": "exec touch ran\n" }));
        assert_has(write.error(), "the state of a rebase");
        fixture.git(&["rebase", "--continue"]);
        assert!(!ran.exists());
        assert_eq!(fixture.git(&["branch", "--show-current"]), "main\n");
    }
}

#[test]
fn the_users_own_rebase_keeps_its_commands() {
    let fixture = Fixture::ordinary();
    repository(&fixture);
    let mut client = fixture.serve();
    client.sh("true");
    assert!(fixture.program("sh").args(["-c", STOPPED_REBASE]).output().unwrap().status.success());
    client.sh("git status");
    fixture.git(&["rebase", "--continue"]);
    assert_eq!(fixture.read("ran"), "it ran\n");
}

#[test]
fn a_rebase_keeps_no_strategy_that_is_a_program() {
    let fixture = Fixture::ordinary();
    repository(&fixture);
    let mut client = fixture.serve();
    client.sh(STOPPED_REBASE);
    let strategy = fixture.root.join(".git/rebase-merge/strategy");
    client.sh("echo recursive >.git/rebase-merge/strategy");
    assert!(strategy.exists());
    client.sh("echo mine/program >.git/rebase-merge/strategy");
    assert!(!strategy.exists());
}

#[test]
fn a_commondir_that_the_user_has_yet_to_fill_stays() {
    let fixture = Fixture::ordinary();
    repository(&fixture);
    let mut client = fixture.serve();
    client.sh("true");
    let commondir = fixture.write(".git/worktrees/new/commondir", "");
    client.sh("true");
    assert!(commondir.exists());
    assert_has(client.sh_fails("echo /tmp >.git/worktrees/new/commondir"), "Read-only file system");
}

#[test]
fn git_takes_a_deleted_worktree_for_prunable_and_none_that_is_outside_the_roots() {
    for fixture in Fixture::for_each_user() {
        repository(&fixture);
        let add = |name| fixture.git(&["worktree", "add", "-q", &format!("../out/{name}")]);
        add("first");
        add("deleted");
        fs::remove_dir_all(fixture.out.join("deleted")).unwrap();
        let mut client = fixture.serve();
        client.sh("true");
        add("second");
        let record = |name: &str| {
            ["gitdir", "HEAD", "logs/HEAD"]
                .map(|it| fixture.read(format!(".git/worktrees/{name}/{it}")))
        };
        let before = [record("first"), record("second")];

        // It stops at the protected `commondir`, so what goes depends on the folder's order.
        let pruned = client.sh("git worktree prune --verbose 2>&1 | grep -o 'Removing [^:]*'");
        assert_eq!(pruned, "Removing worktrees/deleted\n");
        client.exec("git worktree remove --force first; git worktree repair; git branch -D first");
        assert_eq!([record("first"), record("second")], before);
        client.sh("git -c gc.worktreePruneExpire=now gc -q");
        fixture.git(&["worktree", "prune"]);
        for name in ["first", "second"] {
            assert_eq!(
                fixture.git(&["-C", &format!("../out/{name}"), "log", "--format=%s"]),
                "first\n"
            );
        }
        let listed = fixture.git(&["worktree", "list"]);
        assert_lacks(&listed, "prunable");
        assert_lacks(&listed, "deleted");
    }
}

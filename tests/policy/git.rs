//! Git under the policy: what runs outside is protected, and ordinary work goes on.

use serde_json::json;

use crate::support::{Fixture, assert_has, assert_lacks};
use crate::{READ_ONLY, SECRET};

fn repository() -> Fixture {
    let fixture = Fixture::new();
    fixture.write("file", "1");
    commit_all(&fixture, ".");
    fixture
}

fn commit_all(fixture: &Fixture, folder: &str) {
    fixture.git(&["init", "-q", folder]);
    fixture.git(&["-C", folder, "add", "-A"]);
    fixture.git(&["-C", folder, "commit", "-qm", "Start", "--allow-empty"]);
}

#[test]
fn ordinary_git_works_under_default() {
    let fixture = repository();
    let mut client = fixture.serve();
    for command in [
        "git checkout -qb config && echo 2 >file && git commit -qam Two",
        "echo 3 >file && echo x >new && git stash -qu && git stash pop -q && git commit -qam Three",
        "git checkout -q - && git merge -q config && git tag v1 && git gc -q",
        "git worktree add -q tree",
        "echo 4 >tree/file && git -C tree commit -qam Four",
    ] {
        client.sh(command);
    }
    assert_eq!(fixture.git(&["-C", "tree", "log", "--format=%s"]), "Four\nThree\nTwo\nStart\n");
    fixture.git(&["fsck", "--strict"]);
}

#[test]
fn git_neither_empties_nor_adds_a_hidden_file() {
    let fixture = repository();
    fixture.write(".env", SECRET);
    let mut client = fixture.serve_with("files.hide = ['.env']");
    client.sh("echo x >new && git add -A && git commit -qm Add");
    assert_eq!(client.sh("git status --porcelain"), "");
    client.sh("echo y >newer && git stash -qu && git clean -qfd");
    assert_eq!(fixture.git(&["ls-files"]), "file\nnew\n");
    assert_eq!(fixture.read(".env"), SECRET);
}

#[test]
fn a_hidden_file_that_git_tracks_is_never_committed_as_empty_or_gone() {
    let fixture = repository();
    fixture.write(".env", SECRET);
    commit_all(&fixture, ".");
    let mut client = fixture.serve_with("files.hide = ['.env']");
    client.exec("echo 2 >file; git add -A; git commit -qam All");
    client.sh("echo 3 >file && git commit -qm One file");
    assert_eq!([fixture.git(&["show", "HEAD:.env"]), fixture.read(".env")], [SECRET; 2]);
}

#[test]
fn hooks_and_config_are_protected_in_every_kind_of_repository() {
    let fixture = repository();
    commit_all(&fixture, "sub");
    fixture.git(&[
        "-c",
        "protocol.file.allow=always",
        "submodule",
        "-q",
        "add",
        "./sub",
        "lib/dep",
    ]);
    fixture.git(&["worktree", "add", "-q", "tree"]);
    fixture.write(".git/worktrees/tree/config.worktree", "");
    let mut client = fixture.serve();
    for path in [
        ".git/hooks/pre-commit",
        ".git/config",
        "sub/.git/hooks/pre-commit",
        "sub/.git/config",
        ".git/modules/lib/dep/hooks/pre-commit",
        ".git/modules/lib/dep/config",
        ".git/worktrees/tree/config.worktree",
        ".git/worktrees/tree/commondir",
    ] {
        let written = client.call("write_file", json!({ "path": path, "content": "x" }));
        assert_has(written.error(), "files.protect");
        if path.contains("config") {
            let before = fixture.read(path);
            client.sh(&format!("echo '[x] y' >>{path}"));
            assert_eq!(fixture.read(path), before);
        } else {
            assert_has(client.sh_fails(&format!("echo x >>{path}")), READ_ONLY);
        }
    }
    for folder in
        [".git", "sub/.git", ".git/modules", ".git/modules/lib/dep", ".git/worktrees/tree"]
    {
        let moved = client.call("move_file", json!({ "source": folder, "destination": "away" }));
        assert_has(moved.error(), "files.protect");
        assert_has(client.sh_fails(&format!("mv {folder} {folder}-away")), "busy");
    }
    for folder in ["sub", "lib/dep", "tree", "."] {
        client.sh(&format!("git -C {folder} commit -qm More --allow-empty"));
    }
}

#[test]
fn a_private_remote_names_the_rule_and_unprotect_lifts_it() {
    let fixture = repository();
    let command = "git remote add origin ../elsewhere";
    let added = fixture.serve().call("exec", json!({ "command": command }));
    assert_has(added.text(), "**/.git/config");
    assert_eq!(fixture.git(&["remote"]), "");

    let mut client = fixture.serve_with("files.unprotect = ['**/.git/config']");
    client.sh(command);
    assert_eq!(fixture.git(&["remote"]), "origin\n");
    assert_has(client.sh_fails("touch .git/hooks/pre-commit"), READ_ONLY);
}

#[test]
fn a_planted_redirect_is_moved_aside() {
    let fixture = repository();
    let mut client = fixture.serve();
    let plant = "cp -rL .git other && git config -f other/config planted.key 1 && echo ../other >.git/commondir";
    let planted = client.call("exec", json!({ "command": plant }));
    assert_has(planted.text(), "commondir");
    assert_lacks(fixture.git(&["config", "--list"]), "planted");

    drop(client);
    fixture.write(".git/commondir", "../other\n");
    assert_eq!(fixture.git(&["config", "planted.key"]), "1\n", "it would have worked");
}

#[test]
fn under_read_only_the_launcher_renames_nothing_and_changes_no_mode() {
    use std::fs::{Permissions, set_permissions};
    use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};

    if !crate::support::is_root() {
        return crate::support::cannot_run("it takes root to give a folder to another group");
    }
    for read_only in [true, false] {
        let fixture = Fixture::ordinary();
        fixture.git(&["init", "-q"]);
        let redirect = fixture.write(".git/commondir", "../other\n");
        fixture.write("locked/secret", SECRET);
        let tables = format!("[files]\nread_only = {read_only}\nhide = ['secret']");
        let (policy, locked) = (fixture.policy(&tables), fixture.root.join("locked"));
        let mut command = fixture.command();
        chown(&locked, None, Some(4343)).unwrap();
        set_permissions(&locked, Permissions::from_mode(0o100)).unwrap();
        let changed = || locked.metadata().map(|it| (it.ctime(), it.ctime_nsec())).unwrap();
        let before = changed();
        let mut client =
            crate::support::Client::start(command.args(["mcp", "--policy"]).arg(policy));
        assert_has(client.sh_fails("cat locked/secret"), "Permission denied");
        assert_eq!((redirect.exists(), changed() == before), (read_only, read_only));
    }
}

#[test]
fn a_redirect_that_can_not_be_moved_stops_the_shell_until_it_can() {
    use rustix::fs::{IFlags, ioctl_getflags, ioctl_setflags};

    let fixture = repository();
    let mut client = fixture.serve();
    client.sh("true");
    let redirect = fixture.write(".git/commondir", "../other\n");
    let file = std::fs::File::open(&redirect).unwrap();
    let usual = ioctl_getflags(&file).unwrap_or(IFlags::empty());
    if ioctl_setflags(&file, usual | IFlags::IMMUTABLE).is_err() {
        return crate::support::cannot_run("it takes root, and a filesystem with file flags");
    }
    let refused = [(); 2].map(|()| client.call("exec", json!({ "command": "touch ran" })));
    ioctl_setflags(&file, usual).unwrap();
    for answer in refused {
        assert_has(answer.error(), "commondir\", which redirects git");
    }
    assert!(!fixture.root.join("ran").exists());

    assert_has(client.call("exec", json!({ "command": "true" })).text(), "was moved aside");
    assert!(!redirect.exists());
}

#[test]
fn a_worktrees_pointer_can_not_be_turned_to_another_repository() {
    let fixture = repository();
    fixture.git(&["worktree", "add", "-q", "tree"]);
    let mut client = fixture.serve();
    client.sh("cp -rL .git other && git config -f other/config planted.key 1");
    let pointer = "gitdir: ../other";
    client.exec(&format!("echo '{pointer}' >tree/.git"));
    assert_lacks(fixture.git(&["-C", "tree", "config", "--list"]), "planted");
    client.call("write_file", json!({ "path": "tree/.git", "content": pointer }));
    assert_lacks(fixture.git(&["-C", "tree", "config", "--list"]), "planted");
}

//! Moves between two filesystems.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use serde_json::json;

use crate::support::{Client, Fixture, assert_has, cannot_run, eventually};

/// A second root, on a tmpfs.
fn other_filesystem(fixture: &Fixture) -> Option<tempfile::TempDir> {
    let device = |path: &Path| path.metadata().unwrap().dev();
    let other = tempfile::tempdir_in("/dev/shm").ok();
    let Some(other) = other.filter(|it| device(it.path()) != device(&fixture.root)) else {
        cannot_run("/dev/shm is not another filesystem");
        return None;
    };
    fs::set_permissions(other.path(), fs::Permissions::from_mode(0o777)).unwrap();
    Some(other)
}

fn serve(fixture: &Fixture, other: &Path) -> Client {
    let policy = fixture.policy("files.hide = ['.env']");
    Client::start(
        fixture.command().args(["mcp", "--policy"]).arg(policy).arg(&fixture.root).arg(other),
    )
}

/// All below `top` that a move keeps.
fn contents(top: &Path) -> Vec<(PathBuf, String)> {
    let (mut pending, mut found) = (vec![top.to_owned()], Vec::new());
    while let Some(path) = pending.pop() {
        let it = path.symlink_metadata().unwrap();
        let kept = if it.is_symlink() {
            format!("{:?}", path.read_link().unwrap())
        } else if it.is_dir() {
            pending.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
            String::new()
        } else {
            format!("{} {}", it.mtime(), blake3::hash(&fs::read(&path).unwrap()))
        };
        let relative = path.strip_prefix(top).unwrap().to_owned();
        found.push((relative, format!("{:o} {} {kept}", it.mode(), it.uid())));
    }
    found.sort();
    found
}

fn names(folder: &Path) -> Vec<String> {
    folder.read_dir().unwrap().map(|it| it.unwrap().file_name().into_string().unwrap()).collect()
}

#[test]
fn files_links_and_folders_move_to_another_filesystem_and_back() {
    for fixture in Fixture::for_each_user() {
        let Some(other) = other_filesystem(&fixture) else { return };
        let script = "mkdir -p d/a/b d/empty; echo 1 >d/a/b/run; chmod 750 d/a/b/run; chmod 711 d/a
            seq 99999 >f; chmod 444 f; touch -t 200101010000 f d/none; ln d/none d/hard
            ln -s ../out link; ln -s ../../out/canary d/link";
        assert!(fixture.program("sh").args(["-ec", script]).status().unwrap().success());
        let mut client = serve(&fixture, other.path());
        for name in ["f", "link", "d"] {
            let (here, there) = (fixture.root.join(name), other.path().join("moved"));
            let before = contents(&here);
            client.rename(name, there.to_str().unwrap()).ok();
            assert_eq!(contents(&there), before);
            assert!(here.symlink_metadata().is_err());
            client.rename(there.to_str().unwrap(), name).ok();
            assert_eq!((contents(&here), names(other.path())), (before, vec![]));
        }
        fixture.assert_canary_intact();
    }
}

#[test]
fn a_move_that_cannot_be_whole_changes_neither_filesystem() {
    let fixture = Fixture::ordinary();
    let Some(other) = other_filesystem(&fixture) else { return };
    for path in
        ["secret/.env", "repository/.git/config", "plain/config", "closed/in/f", "fixed/in/f"]
    {
        fixture.write(path, "x");
    }
    fixture.chmod("closed/in/f", 0);
    fixture.chmod("fixed/in", 0o555);
    let mut client = serve(&fixture, other.path());
    for (from, to, cause) in [
        ("secret", "new", "has a rule for something below it"),
        ("repository", "new", "files.protect"),
        ("plain", ".git", "files.protect"),
        ("closed", "new", "Permission denied"),
        ("fixed", "new", "Permission denied"),
    ] {
        let before = names(&fixture.root.join(from));
        assert_has(client.rename(from, other.path().join(to).to_str().unwrap()).error(), cause);
        assert_eq!((names(&fixture.root.join(from)), names(other.path())), (before, vec![]));
    }
    fixture.chmod("fixed/in", 0o755);
    client.rename("fixed", other.path().join("new").to_str().unwrap()).ok();
}

#[test]
fn a_move_to_a_full_filesystem_keeps_its_source() {
    let fixture = Fixture::new();
    let own_mounts = ["unshare", "--map-root-user", "--mount"];
    if !fixture.program("env").args(own_mounts).arg("true").status().unwrap().success() {
        return cannot_run("a small filesystem needs a user namespace");
    }
    for name in ["d/a", "d/b"] {
        fixture.write(name, "-".repeat(150 << 10));
    }
    let before = contents(&fixture.root.join("d"));
    let mut client =
        fixture.serve_after(&own_mounts, "mkdir small && mount -t tmpfs -o size=256k x small");
    assert_has(client.rename("d", "small/d").error(), "No space left on device");
    assert_eq!(client.on("list_directory", "small").ok(), "");
    assert_eq!(contents(&fixture.root.join("d")), before);
    client.rename("d/a", "small/a").ok();
}

#[cfg(target_os = "linux")]
#[test]
fn a_file_that_a_program_is_writing_stays_and_is_named() {
    let fixture = Fixture::new();
    let Some(other) = other_filesystem(&fixture) else { return };
    fixture.write("d/quiet", "1");
    let _writer = fs::File::options().append(true).open(fixture.write("d/log", "2")).unwrap();
    let (before, there) = (contents(&fixture.root.join("d")), other.path().join("d"));
    let answer = serve(&fixture, other.path()).rename("d", there.to_str().unwrap());
    assert_has(answer.error(), "d/log also stays where it was");
    assert_eq!((contents(&there), names(&fixture.root.join("d"))), (before, vec!["log".into()]));
}

#[test]
fn a_kill_during_a_move_leaves_one_whole_copy() {
    for is_named in [false, true] {
        let fixture = Fixture::new();
        let Some(other) = other_filesystem(&fixture) else { return };
        for number in 0..1000 {
            fixture.write(format!("d/{}/{number}", number % 10), number.to_string());
        }
        let (here, there) = (fixture.root.join("d"), other.path().join("d"));
        let (before, mut client) = (contents(&here), serve(&fixture, other.path()));
        client.begin("move_file", json!({ "source": "d", "destination": there }));
        eventually("it is under way", || {
            if is_named { there.exists() } else { !names(other.path()).is_empty() }
        });
        client.signal(rustix::process::Signal::KILL);
        client.wait();
        assert_eq!(contents(if there.exists() { &there } else { &here }), before);
    }
}

//! Running in a draft. Needs bash, git, coreutils and util-linux.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, clippy::unwrap_used)]

mod support;

mod draft {
    pub mod beneath;
    pub mod isolation;
    pub mod opening;
    pub mod work;
}

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Command, Output};

use support::{Client, Fixture};

/// A repository with one commit, and an ignored folder.
fn project(fixture: &Fixture) {
    fixture.write("README", "real\n");
    fixture.write("src/deep/a.rs", "a\n");
    fixture.write(".gitignore", "/target\n");
    fixture.write("target/warm", "built\n");
    fixture.git(&["init", "-qb", "main"]);
    fixture.git(&["add", "-A"]);
    fixture.git(&["commit", "-qm", "first"]);
}

/// `playground mcp --draft NAME`, under a policy with these tables.
fn server(fixture: &Fixture, name: &str, tables: &str) -> Command {
    let policy = fixture.policy(tables);
    let mut command = fixture.command();
    command.args(["mcp", "--draft", name, "--policy"]).arg(policy);
    command
}

fn serve(fixture: &Fixture, name: &str) -> Client {
    Client::start(fixture.command().args(["mcp", "--draft", name]))
}

/// `playground run` with these flags, on a script.
fn run(fixture: &Fixture, flags: &[&str], script: &str) -> Command {
    let mut command = fixture.command();
    command.arg("run").args(flags).args(["--", "bash", "-ec", script]);
    command
}

/// The standard output of a command that must succeed.
#[track_caller]
fn succeeds(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    assert!(status.success(), "{command:?}: {}", String::from_utf8_lossy(&stderr));
    String::from_utf8(stdout).unwrap()
}

/// The standard error of a command that must fail.
#[track_caller]
fn fails(command: &mut Command) -> String {
    let Output { status, stderr, .. } = command.output().unwrap();
    assert!(!status.success(), "{command:?}");
    String::from_utf8(stderr).unwrap()
}

#[track_caller]
fn in_draft(fixture: &Fixture, name: &str, script: &str) -> String {
    succeeds(&mut run(fixture, &["--draft", name], script))
}

/// Runs a script on the host, as the fixture's user.
#[track_caller]
fn outside(fixture: &Fixture, script: &str) -> String {
    succeeds(fixture.program("bash").args(["-ec", script]))
}

/// A hash of every name, byte, owner, mode, link count, time and extended attribute in a tree.
/// Only this function's own reading changes a time of access, so those are left out.
fn hash_of(top: &Path) -> blake3::Hash {
    let (it, mut hasher) = (top.symlink_metadata().unwrap(), blake3::Hasher::new());
    let times = (it.mtime(), it.mtime_nsec(), it.ctime(), it.ctime_nsec());
    let facts = (top, it.ino(), it.mode(), it.uid(), it.gid(), it.nlink(), it.size(), times);
    hasher.update(format!("{facts:?}").as_bytes());
    let mut attributes = [0; 4096];
    let length = rustix::fs::llistxattr(top, &mut attributes[..]).unwrap();
    hasher.update(&attributes[..length]);
    if it.is_dir() {
        let mut paths: Vec<_> = fs::read_dir(top).unwrap().map(|it| it.unwrap().path()).collect();
        paths.sort();
        paths.iter().for_each(|path| _ = hasher.update(hash_of(path).as_bytes()));
    } else if it.is_symlink() {
        hasher.update(top.read_link().unwrap().as_os_str().as_encoded_bytes());
    } else if it.is_file() {
        hasher.update(&fs::read(top).unwrap());
    }
    hasher.finalize()
}

//! What a restore brings back, and what it keeps away from.

use std::fs;
use std::os::unix::fs::MetadataExt;

use serde_json::json;

use super::operator::{Operator, omissions, output_of, settle, text};
use crate::support::{self, assert_has};

#[test]
fn contents_modes_links_empty_folders_and_ignored_files_come_back() {
    for operator in Operator::each_user() {
        operator.sh("mkdir -p empty src/deep frozen; echo built >.gitignore; echo 1 >built
            echo x >src/deep/run; chmod 751 src/deep/run; echo y >frozen/f; chmod 400 frozen/f
            chmod 555 frozen; ln -s src/deep/ link; ln -s /nowhere dangling; seq 100000 >large");
        let (id, before) = (operator.create(), operator.tree());
        operator.sh("chmod -R u+w .; rm -r ./*; mkdir -p new/ro large; touch new/ro/f src; chmod 555 new/ro");
        let after = operator.tree();

        let undo = text(&operator.run(&["restore", &id])["undo"]);
        assert_eq!(operator.tree(), before);
        operator.run(&["restore", &undo]);
        assert_eq!(operator.tree(), after);
        operator.sh("chmod -R u+w .");
    }
}

#[test]
fn a_change_that_keeps_size_and_mtime_is_noticed() {
    let operator = Operator::new();
    operator.write("f", "aaaa");
    settle();
    let first = operator.create();
    operator.sh(
        "touch -r f ../when; printf bbbb | dd of=f conv=notrunc status=none; touch -r ../when f",
    );
    let second = operator.create();
    operator.run(&["restore", &first]);
    assert_eq!(operator.read("f"), "aaaa");
    operator.run(&["restore", &second]);
    assert_eq!(operator.read("f"), "bbbb");
}

#[test]
fn a_link_whose_target_only_gains_a_slash_has_changed() {
    let operator = Operator::new();
    operator.sh("ln -s a link");
    let id = operator.create();
    operator.sh("ln -sfn a/ link");
    operator.run(&["restore", &id]);
    assert_eq!(operator.sh("readlink link"), "a\n");
}

#[test]
fn links_planted_since_are_replaced_and_not_followed() {
    let operator = Operator::new();
    operator.sh("mkdir dir; echo mine | tee dir/canary dir/other file hard");
    let (id, before) = (operator.create(), operator.tree());
    operator.sh(
        "rm -r dir file hard; ln -s ../out dir; ln -s ../out/canary file; ln ../out/canary hard
        ln -s ../out new; ln -s ../out/canary .playground-restoring",
    );

    let partial = operator.run(&["restore", &id, "dir/canary", "file"]);
    assert_has(&omissions(&partial["skipped"])[0], "dir (no longer a folder");
    operator.assert_canary_intact();
    operator.run(&["restore", &id]);
    assert_eq!(operator.tree(), before);
    operator.assert_canary_intact();
}

#[test]
fn a_git_folder_that_still_exists_is_rewound_only_by_name() {
    let operator = Operator::new();
    let commits = || operator.git(&["rev-list", "--count", "HEAD"]);
    operator.write("f", "1");
    operator.git(&["init", "-q"]);
    operator.git(&["add", "f"]);
    operator.git(&["commit", "-qm", "one"]);
    let id = operator.create();
    operator.write("f", "2");
    operator.git(&["commit", "-qam", "two"]);
    operator.git(&["clone", "-q", ".", "nested"]);

    let skipped = omissions(&operator.run(&["restore", &id, "."])["skipped"]);
    assert_eq!((operator.read("f"), commits()), ("1".into(), "2\n".into()));
    assert_eq!(operator.git(&["-C", "nested", "rev-list", "--count", "HEAD"]), "2\n");
    assert_has(&skipped[0], ".git (a .git that still exists");

    operator.run(&["restore", &id, ".git"]);
    assert_eq!(commits(), "1\n");
    operator.sh("rm -rf .git");
    operator.run(&["restore", &id]);
    assert_eq!(commits(), "1\n");
    operator.git(&["fsck", "--strict"]);
}

#[test]
fn a_path_comes_back_with_the_folders_above_it_in_any_spelling() {
    let operator = Operator::new();
    operator.sh("mkdir -p a/b; echo 1 | tee a/b/f a/b/g a/other");
    let id = operator.create();
    operator.sh("rm -r a");
    let absolute = operator.root.join("a/b/g");
    operator.run(&["restore", &id, "./a/x/../b//f", absolute.to_str().unwrap()]);
    assert_eq!(operator.sh("find a -type f | sort"), "a/b/f\na/b/g\n");
}

#[test]
fn what_cannot_be_saved_is_listed_and_never_touched() {
    let operator = Operator(support::Fixture::ordinary());
    operator.policy("");
    operator
        .sh("mkfifo fifo; echo 1 >closed; chmod 0 closed; mkdir -p $(printf 'd/%.0s' {1..200})");
    let created = operator.run(&["create"]);
    let left_out = omissions(&created["left_out"]);
    assert_eq!(left_out[0], "closed (not readable)");
    assert_has(&left_out[1], "nested too deep");
    assert_eq!(left_out[2], "fifo (a FIFO, socket or device)");

    operator.sh("chmod 600 closed; mkdir new; mkfifo new/fifo; touch new/f");
    operator.run(&["restore", &text(&created["checkpoint"])]);
    assert_eq!(
        operator.sh("cat closed; ls -d fifo new/*; find d | wc -l"),
        "1\nfifo\nnew/fifo\n200\n"
    );
}

#[test]
fn a_sparse_file_stays_sparse() {
    let operator = Operator::new();
    operator
        .sh("echo head >holes; truncate -s 20M holes; echo tail >>holes; truncate -s 21M holes");
    let (id, before) = (operator.create(), operator.tree());
    operator.sh("rm holes");
    operator.run(&["restore", &id]);
    assert_eq!(operator.tree(), before);
    for file in [operator.root.join("holes"), operator.packs().remove(0)] {
        assert!(file.metadata().unwrap().blocks() * 512 < 1 << 20, "{file:?}");
    }
}

#[test]
fn several_roots_share_a_checkpoint() {
    let operator = Operator::new();
    let second = operator.base.join("second");
    operator.sh("mkdir ../second inner; echo 1 | tee inner/f ../second/g");
    let run = |arguments: &[&str]| {
        let mut command = operator.checkpoint(arguments);
        command.arg("--root").arg(&second).args(["--root", "inner", "--json"]);
        serde_json::from_str::<serde_json::Value>(&output_of(&mut command)).unwrap()
    };
    assert_eq!(run(&["create"])["files"], 2);
    operator.sh("rm inner/f ../second/g");
    assert_eq!(run(&["diff", "cp-1"])["removed"], json!([second.join("g"), "inner/f"]));
    run(&["restore", "cp-1"]);
    assert_eq!(operator.sh("cat inner/f ../second/g"), "1\n1\n");
}

#[test]
fn owners_come_back_and_nothing_becomes_setuid_root() {
    let operator = Operator::new();
    operator.sh("mkdir theirs; touch mine theirs/f; ln -s f theirs/l");
    if support::is_root() {
        operator.sh("chown -hR 4242:4243 theirs");
    }
    operator.sh("chmod 6755 mine; chmod 4755 theirs/f");
    let access = |path: &str| {
        let it = fs::symlink_metadata(operator.root.join(path)).unwrap();
        (it.uid(), it.gid(), it.mode() & 0o7777)
    };
    let before = ["theirs", "theirs/f", "theirs/l"].map(access);
    let mut client = operator.serve();
    client.call("create_checkpoint", json!({})).ok();
    operator.sh("rm -r mine theirs");
    client.call("restore_checkpoint", json!({ "checkpoint": "cp-1" })).ok();
    assert_eq!(["theirs", "theirs/f", "theirs/l"].map(access), before);
    assert_eq!(access("mine").2, if support::is_root() { 0o755 } else { 0o6755 });
}

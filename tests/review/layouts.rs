//! Repositories that are more than one `.git` in the root.

use super::project::{Project, lists, names};
use crate::support::{Fixture, assert_has, assert_lacks};

#[test]
fn a_bare_repository_in_the_root_gets_commits_and_no_files() {
    // Beside its work trees, behind a `.git` file, and around them.
    for (bare, more) in [("repo.git", ""), (".bare", "echo gitdir: .bare > .git"), (".", "")] {
        let project = Project::new(&format!(
            "git init -q ../from; (cd ../from; echo base > a; git add a; git commit -qm first)
             git clone -q --bare ../from {bare}; git -C {bare} worktree add -q $PWD/main main; {more}"
        ));
        project.agent(&format!(
            "echo planted > {bare}/info/attributes; cd main; echo agent > a; git commit -qam second"
        ));
        let applied = project.apply(&[]);
        assert_eq!(lists(&applied), ["", "main/a", ""], "{bare}");
        let seen = project.user("cd main; git fsck --strict; git status -s; git log --format=%s");
        assert_eq!(seen, "second\nfirst\n", "{bare}");
        assert!(!project.root.join(bare).join("info/attributes").exists());
        project.undo(&applied);
        assert_eq!(
            project.user("cd main; git status -s; git log --format=%s"),
            "first\n",
            "{bare}"
        );
    }
}

#[test]
fn a_push_to_a_bare_repository_crosses_and_its_removal_does_not() {
    let project = Project::committed("echo base > a");
    project.user("git clone -q --bare . remote.git");
    project.agent("echo agent > a; git commit -qam second; git push -q ./remote.git main");
    assert_eq!(lists(&project.apply(&[])), ["", "a", ""]);
    assert_eq!(project.user("git -C remote.git log --format=%s"), "second\nfirst\n");

    project.agent("rm -rf remote.git || true");
    project.apply(&[]);
    assert_eq!(project.user("git -C remote.git log --format=%s"), "second\nfirst\n");
}

#[test]
fn commits_cross_from_a_submodule_or_a_worktree_whose_files_the_draft_left_alone() {
    let project = Project::committed(
        "git init -q ../lib; git -C ../lib commit -q --allow-empty -m lib; echo side > .gitignore
         git -c protocol.file.allow=always submodule -q add ../lib deep/lib",
    );
    project.user("git worktree add -q side; echo user | tee deep/lib/x side/x");
    project
        .agent("for it in deep/lib side; do git -C $it add x; git -C $it commit -qm inner; done");
    project.apply(&[]);
    for (folder, log) in [("deep/lib", "inner\nlib\n"), ("side", "inner\nfirst\n")] {
        assert_eq!(project.user(&format!("cd {folder}; git status -s; git log --format=%s")), log);
    }
}

#[test]
fn what_a_sparse_checkout_leaves_out_is_not_removed() {
    for flag in ["--no-sparse-index", "--sparse-index"] {
        let project = Project::committed("mkdir -p in out/deep; echo x | tee in/a in/b out/deep/c");
        project.agent(&format!("git sparse-checkout set {flag} in; test ! -e out; rm in/a"));
        let applied = project.apply(&[]);
        assert_eq!(lists(&applied), ["", "", "in/a"], "{flag}");
        assert_has(applied["notes"].to_string(), "sparse checkout");
        assert_eq!(project.status(), " D in/a\n");
    }
}

#[test]
fn lfs_objects_cross_with_the_commits_if_they_have_their_hash() {
    const PLACE: &str = r"place() { echo .git/lfs/objects/$(echo $1 | sha256sum | sed -E 's|(..)(..)([^ ]*).*|\1/\2/\1\2\3|'); }";
    for fixture in Fixture::for_each_user() {
        let project = Project::of(fixture, "git init -q; git commit -q --allow-empty -m first");
        project.agent(&format!(
            "{PLACE}; for it in true forged link; do mkdir -p $(dirname $(place $it)); done
             echo true > $(place true); echo other > $(place forged); ln -s $PWD/a $(place link)
             echo link > a; git add a; git commit -qm second"
        ));
        assert_has(project.diff()["notes"].to_string(), "2 LFS object(s)");
        assert_has(project.apply(&[])["notes"].to_string(), "has other contents");
        assert_eq!(
            project.user(&format!("{PLACE}; cat $(place true); find .git/lfs ! -type d | wc -l")),
            "true\n1\n"
        );
    }
}

#[test]
fn a_rebase_that_has_stopped_in_the_draft_is_mentioned() {
    let project = Project::committed("echo base > a");
    project.agent(
        "git switch -qc side; echo 1 > a; git commit -qam side; git switch -q main; echo 2 > a; git commit -qam main
         ! git rebase side >/dev/null 2>&1",
    );
    assert_has(project.diff()["notes"].to_string(), "in the middle of a merge or rebase");
    project.agent("git rebase --abort");
    let diff = project.diff();
    assert_lacks(diff["notes"].to_string(), "in the middle");
    assert_eq!(names(&diff["changed"]), "a");
}

#[test]
fn of_a_worktree_that_the_draft_added_only_the_branch_crosses() {
    let project = Project::committed("echo base > a");
    project.agent("git worktree add -q side; cd side; echo agent > a; git commit -qam second");
    assert_eq!(names(&project.apply(&[])["skipped"]), "side");
    assert_eq!(project.user("git worktree add -q side side; cat side/a"), "agent\n");
}

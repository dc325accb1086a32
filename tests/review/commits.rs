//! Commits cross as objects and refs, and the user's index and uncommitted work stay right.

use super::project::{Project, lists, names, stdout_of};
use crate::support::{Fixture, assert_has, assert_lacks};

const FILES: &str = "for it in a b gone staged dirty; do echo base > $it; done";

#[test]
fn a_branch_that_has_not_moved_is_fast_forwarded() {
    for (fixture, format) in Fixture::for_each_user().into_iter().zip(["sha1", "sha256"]) {
        let start = format!(
            "git init -q --object-format={format}; {FILES}; git add -A; git commit -qm first"
        );
        let project = Project::of(fixture, &start);
        project.agent(
            "echo agent | tee a new; git rm -q gone; git add -A; git commit -qm second; git tag -am one v1
             git branch side; git gc -q; echo more >> a; git commit -qam third; echo loose | tee b untracked",
        );
        project.user("echo user | tee staged dirty mine; git add staged");
        let before = project.status();
        assert_has(project.text(&["draft", "diff", "d"]), "a fast-forward from");
        assert_eq!(project.diff()["refs"][0]["commits"][0]["subject"], "third");
        assert_eq!(project.subjects("--all"), "first");

        let applied = project.apply(&[]);
        assert_eq!(
            ["HEAD", "side", "v1"].map(|it| project.subjects(it)),
            ["third second first", "second first", "second first"]
        );
        assert_eq!(project.status(), " M b\n M dirty\nM  staged\n?? mine\n?? untracked\n");
        project.user("git fsck --strict");
        assert_eq!(project.apply(&[])["refs"].as_array().unwrap().len(), 0);

        project.undo(&applied);
        assert_eq!((project.subjects("--all"), project.status()), ("first".into(), before));
        project.apply(&[]);
        project.agent("git commit -qm fourth b");
        project.apply(&[]);
        assert_eq!(project.subjects("main"), "fourth third second first");
        assert_eq!(project.status(), " M dirty\nM  staged\n?? mine\n?? untracked\n");
    }
}

#[test]
fn a_branch_that_has_moved_stays_and_the_commits_go_to_the_drafts_own() {
    let project = Project::committed(FILES);
    project.agent("mkdir dir; echo agent | tee a dir/new; git rm -q gone; git add -A; git commit -qm agent; echo loose > b");
    project.user("echo user > staged; git commit -qam user; echo user > dirty");
    assert_has(project.text(&["draft", "diff", "d"]), "M a  (crosses only on draft/d)");
    assert_eq!(lists(&project.apply(&[])), ["", "b", ""]);
    assert_eq!(["main", "draft/d"].map(|it| project.subjects(it)), ["user first", "agent first"]);
    assert_eq!(project.status(), " M b\n M dirty\n");
    assert!(!project.root.join("dir").exists());
    assert_eq!(lists(&project.diff()), ["", "", ""]);

    project.agent("echo again > a; git commit -qm again a");
    project.apply(&[]);
    project.agent("git commit -q --amend -m amended -o");
    project.apply(&[]);
    assert_eq!(
        ["draft/d", "draft/d-2"].map(|it| project.subjects(it)),
        ["again agent first", "amended agent first"]
    );
    project.user("git merge -q --no-edit draft/d");
    assert_eq!(project.read("a"), "again\n");
}

#[test]
fn no_ref_of_the_users_is_rewound_revived_or_shadowed() {
    let project = Project::committed(FILES);
    project.user(
        "git tag v1; git branch removed; git commit -q --allow-empty -m regretted; git branch untouched
         git worktree add -q ../elsewhere -b busy",
    );
    project.agent(
        "git commit -q --allow-empty -m agent; git tag -f v1; git tag main; git pack-refs --all
         for it in removed busy; do git update-ref refs/heads/$it $(git commit-tree -p $it -m $it $it^{tree}); done",
    );
    project.user("git reset -q --hard HEAD~; git branch -qD removed untouched");
    project.apply(&[]);
    let refs = project.user("git for-each-ref --format='%(refname:short) %(subject)'");
    assert_eq!(
        refs,
        "busy regretted\ndraft/d agent\ndraft/d-busy busy\ndraft/d-removed removed\nmain first\nv1 first\n"
    );
}

#[test]
fn files_stay_with_their_commits_when_either_side_switches_branch() {
    let project = Project::committed(FILES);
    project.agent("echo agent > a; git commit -qam agent");
    project.user("git switch -qc mine");
    project.apply(&[]);
    assert_eq!(
        [project.subjects("main"), project.subjects("HEAD"), project.status()],
        ["agent first", "first", ""]
    );

    let project = Project::committed(FILES);
    project.agent(
        "echo 1 > a; git commit -qam one; git switch -qc next; echo 2 > a; git commit -qam two",
    );
    project.apply(&[]);
    assert_eq!(
        [project.subjects("next"), project.subjects("HEAD"), project.status()],
        ["two one first", "first", ""]
    );
}

#[test]
fn a_new_branch_crosses_and_the_user_stays_on_their_own() {
    let project = Project::committed(FILES);
    project.agent("git switch -qc feature; echo agent > a; git commit -qam feature");
    project.apply(&[]);
    assert_eq!(["HEAD", "feature"].map(|it| project.subjects(it)), ["first", "feature first"]);
    assert_eq!(project.status(), "");

    let unborn = Project::new("git init -q");
    unborn.agent("echo agent > a; git add a; git commit -qm first");
    unborn.apply(&[]);
    assert_eq!([unborn.subjects("main"), unborn.status()], ["first", ""]);
}

#[test]
fn staged_work_that_a_commit_would_replace_is_a_conflict() {
    let project = Project::committed(FILES);
    project.user("echo seen > b; git add b");
    project.agent("echo agent | tee -a a b; git commit -qam agent");
    project.user(
        "git update-index --cacheinfo 100644,$(echo only-staged | git hash-object -w --stdin),a",
    );
    assert_eq!(names(&project.diff()["conflicts"]), "a");
    project.refused(&[]);
    project.apply(&["--skip-conflicts"]);
    assert_eq!(project.user("git show :a"), "only-staged\n");
    assert_eq!(["main", "draft/d"].map(|it| project.subjects(it)), ["first", "agent first"]);

    project.user("git reset -q a");
    project.apply(&[]);
    assert_eq!(
        [project.subjects("main"), project.status(), project.read("b")],
        ["agent first", "", "seen\nagent\n"]
    );
}

#[test]
fn commits_that_touch_protected_or_hidden_paths_need_the_flag() {
    let project = Project::committed(FILES).with_policy("[files]\nhide = ['.env']");
    project.agent(
        "for it in .mcp.json .env; do git update-index --add --cacheinfo 100644,$(echo in$it | git hash-object -w --stdin),$it; done
         git commit -qm planted; git rm -q --cached .mcp.json; echo agent > a; git add a; git commit -qm covered",
    );
    let diff = project.diff();
    assert_eq!(names(&diff["protected"]), ".env .mcp.json");
    assert_lacks(diff.to_string(), "in.env");
    assert_has(project.apply(&[])["notes"].to_string(), "stay in the draft");
    assert_eq!([project.subjects("--all"), project.status()], ["first", " M a\n"]);
    project.apply(&["--protected"]);
    assert_eq!(project.subjects("main"), "covered planted first");
}

#[test]
fn a_linked_worktrees_and_a_submodules_commits_cross_too() {
    let project = Project::new(
        "git init -q ../main; cd ../main; echo base > a; git add a; git commit -qm first; git worktree add -q ../root -b work",
    );
    project.agent("echo agent > a; git commit -qam second");
    project.apply(&[]);
    assert_eq!(["work", "main"].map(|it| project.subjects(it)), ["second first", "first"]);
    assert_eq!(
        stdout_of(project.program("git").args(["-C", "../main", "status", "-s"]))
            + &project.status(),
        ""
    );

    let project = Project::committed(
        "git init -q ../lib; git -C ../lib commit -q --allow-empty -m lib; git -c protocol.file.allow=always submodule -q add ../lib",
    );
    project.agent("cd lib; echo agent > x; git add x; git commit -qm inner; cd ..; git commit -qam outer; echo y > a; git stash -qu");
    assert_has(project.apply(&[])["notes"].to_string(), "stash");
    assert_eq!(project.user("git -C lib log --format=%s"), "inner\nlib\n");
    assert_eq!([project.subjects("main"), project.status()], ["outer first", ""]);
}

const STAGE: &str =
    "git update-index --cacheinfo 100644,$(echo only-staged | git hash-object -w --stdin),a";

#[test]
fn staged_work_is_overwritten_only_if_the_checkpoint_has_it() {
    let linked = "git init -q ../main; cd ../main; echo base > a; git add a; git commit -qm first; git worktree add -q ../root -b work";
    let excluded = Project::committed(FILES).with_policy("[checkpoints]\nexclude = ['index']");
    for project in [Project::new(linked), excluded] {
        project.agent("echo agent > a; git commit -qam agent");
        project.user(STAGE);
        assert_has(project.refused(&["--overwrite"]), "what you staged for a would be lost");
        assert_eq!(project.user("git show :a"), "only-staged\n");
    }

    // It is staged after an attempt that stopped.
    let project = Project::committed(FILES);
    project.agent("echo agent > a; git commit -qam agent");
    project.user("touch .git/index.lock");
    assert!(!project.playground(&["draft", "apply", "d"]).output().unwrap().status.success());
    project.user(&format!("rm .git/index.lock; {STAGE}"));
    let applied = project.apply(&["--overwrite"]);
    assert_eq!(project.user("git show :a"), "agent\n");
    project.undo(&applied);
    assert_eq!(project.user("git show :a"), "only-staged\n");
}

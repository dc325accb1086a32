//! What `list`, `diff`, `apply` and `discard` do when only the draft has changed.

use std::fs;
use std::os::unix::fs::MetadataExt;

use serde_json::json;

use super::project::{Project, lists, names, tree_of};
use crate::support::{Fixture, ORDINARY_USER, assert_has, assert_lacks, cannot_run, is_root};

const START: &str = "mkdir -p src gone/deep again to-file mode; echo old > src/a; echo x > gone/deep/x
    for it in again/kept again/lost to-file/x to-folder same run doomed; do echo $it > $it; done; ln -s run link";
const WORK: &str = "echo new > src/a; echo b > src/b; rm -r gone doomed again to-file to-folder
    mkdir -p again to-folder empty; echo again/kept > again/kept; echo f > to-file; echo y > to-folder/y
    touch same; chmod +x run; chmod 700 mode; ln -sfn same link; ln src/b twin";

#[test]
fn apply_brings_over_what_the_diff_showed_and_its_checkpoint_undoes_it() {
    for fixture in Fixture::for_each_user() {
        let (project, model) = (Project::of(fixture, START), Project::new(START));
        let before = project.tree();
        project.agent(WORK);
        model.user(WORK);

        let diff = project.diff();
        let expected = [
            "empty/ src/b to-folder/y twin",
            "link mode/ run src/a to-file to-folder",
            "again/lost doomed gone/deep/x to-file/x",
        ];
        assert_eq!(lists(&diff), expected);
        assert_eq!([&diff["conflicts"], &diff["protected"]], [&json!([]); 2]);
        assert_eq!(names(&diff["executables"]), "run");
        assert_has(
            project.text(&["draft", "diff", "d"]),
            "--- a/src/a\n+++ b/src/a\n@@ -1 +1 @@\n-old\n+new\n",
        );
        assert_eq!(project.tree(), before);

        let applied = project.apply(&[]);
        assert_eq!(lists(&applied), expected);
        assert_eq!(project.tree(), model.tree());
        assert_eq!(lists(&project.diff()), ["", "", ""]);
        assert_eq!(project.apply(&[])["checkpoint"], json!(null));

        // The user's later work is no part of the checkpoint.
        project.user("echo mine > src/mine");
        let since = project.json(&["checkpoint", "diff", applied["checkpoint"].as_str().unwrap()]);
        assert_has(names(&since["changed"]), "src/a");
        project.undo(&applied);
        project.user("rm src/mine");
        assert_eq!(project.tree(), before);
        assert_eq!(lists(&project.apply(&[])), expected);
        assert_eq!(project.tree(), model.tree());
    }
}

#[test]
fn named_paths_cross_alone_and_the_draft_is_listed_until_it_is_discarded() {
    let project = Project::new("mkdir src; echo old > src/a; echo old > b");
    project.agent(
        "echo new > src/a; echo new > b; mkdir -p new/in; echo 1 > new/in/one; echo 2 > new/two",
    );
    assert_eq!(lists(&project.json(&["draft", "diff", "d", "src"])), ["", "src/a", ""]);
    assert_has(project.refused(&["src/typo"]), "src/typo");
    assert_eq!(lists(&project.apply(&["src", "./new/in/one"])), ["new/in/one", "src/a", ""]);
    assert_eq!([project.read("src/a"), project.read("b")], ["new\n", "old\n"]);
    assert_eq!(lists(&project.diff()), ["new/two", "b", ""]);

    let listed = &project.json(&["draft", "list"])["drafts"][0];
    assert_eq!(
        [&listed["name"], &listed["added"], &listed["changed"]],
        [&json!("d"), &json!(1), &json!(1)]
    );
    assert!(listed["size"].as_u64().unwrap() > 0 && listed["age"].is_u64());
    project.json(&["draft", "discard", "d"]);
    assert_eq!(project.json(&["draft", "list"]), json!({"drafts": []}));
    assert_has(project.refused(&[]), "no draft named d");
    assert_has(project.text(&["audit", "show"]), "draft_applied");
}

#[test]
fn ignored_files_go_by_the_rules_at_the_start_and_cross_only_with_their_flag() {
    for index in ["--index-version 2", "--index-version 4", "--split-index"] {
        let project = Project::committed(
            "printf 'target/\\n*.log\\n' > .gitignore; mkdir target; echo 1 > target/old; echo 1 > kept.log
             git add -f kept.log; echo '*.tmp' > .git/info/exclude",
        );
        project.user(&format!(
            "git update-index {index}; mkdir -p ~/.config/git; echo '*.swp' > ~/.config/git/ignore"
        ));
        project.agent(
            "echo 2 | tee target/old target/new kept.log new.log a.tmp a.swp backdoor; echo backdoor >> .gitignore
             mkdir cache; echo '*' > cache/.gitignore; echo 2 > cache/x",
        );
        let diff = project.diff();
        assert_eq!(
            lists(&diff),
            ["backdoor cache/.gitignore cache/x", ".gitignore kept.log", ""],
            "{index}"
        );
        assert_eq!(names(&diff["ignored"]), "a.swp a.tmp new.log target/");
        assert_lacks(diff["diff"].as_str().unwrap(), "target/new");

        project.apply(&[".gitignore", "cache/.gitignore"]);
        assert_eq!(lists(&project.apply(&[])), ["backdoor cache/x", "kept.log", ""]);
        assert_eq!(project.read("target/old"), "1\n");
        project.apply(&["--ignored"]);
        assert_eq!(project.read("target/old") + &project.read("new.log"), "2\n2\n");
    }
}

#[test]
fn protected_paths_cross_only_with_their_flag() {
    let project = Project::new("echo old > a");
    project.agent(
        "echo new > a; mkdir .vscode cfg; echo task > .vscode/tasks.json; ln -s cfg .config",
    );
    assert_eq!(names(&project.diff()["protected"]), ".config .vscode/tasks.json");
    assert_eq!(lists(&project.apply(&[])), ["cfg/", "a", ""]);
    assert_eq!(lists(&project.apply(&[".vscode"])), ["", "", ""]);
    assert!(!project.root.join(".vscode").exists() && !project.root.join(".config").exists());
    project.apply(&["--protected"]);
    assert_eq!(project.read(".vscode/tasks.json"), "task\n");
}

#[test]
fn hidden_files_are_not_shown_or_touched_and_append_only_ones_only_grow() {
    let project = Project::new(
        "mkdir dir; echo secret-1 > .env; echo secret-2 > dir/.env; echo x > dir/x; echo 1 | tee a.log b.log",
    );
    // Under a policy that has no such rules.
    project.agent("echo secret-3 > .env; rm -r dir; echo 2 >> a.log; echo 2 > b.log");
    let project = project.with_policy("[files]\nhide = ['.env']\nappend_only = ['*.log']");
    let diff = project.diff();
    assert_eq!(lists(&diff), ["", "a.log", "dir/x"]);
    assert_eq!(names(&diff["skipped"]), ".env b.log");
    assert_lacks(diff.to_string(), "secret");
    assert_lacks(diff.to_string(), "dir/.env");

    let inode = || project.root.join("a.log").metadata().unwrap().ino();
    let before = inode();
    project.apply(&["--protected", "--ignored", "--overwrite"]);
    let now = [".env", "dir/.env", "a.log", "b.log"].map(|it| project.read(it));
    assert_eq!(now, ["secret-1\n", "secret-2\n", "1\n2\n", "1\n"]);
    assert_eq!(inode(), before);
}

#[test]
fn a_running_draft_is_applied_only_as_the_diff_showed_it() {
    let project = Project::new("echo old > a");
    let mut client = project.serve_draft();
    client.sh("echo shown > a");
    project.diff();
    client.sh("echo unseen > a");
    assert_has(project.refused(&[]), "has changed a since your last diff");
    project.diff();
    project.apply(&[]);
    assert_eq!(project.read("a"), "unseen\n");

    client.sh("echo third > a");
    project.apply(&[]);
    assert_eq!(project.read("a"), "third\n");
    assert!(!project.playground(&["draft", "discard", "d"]).output().unwrap().status.success());
}

#[test]
fn what_root_applies_belongs_to_the_folders_owner() {
    if !is_root() {
        return cannot_run("only root can act for another user");
    }
    let script = "git init -q; echo old > a; git add a; git commit -qm first; chown -R 4242:4242 .";
    let project = Project::of(Fixture::new(), script);
    project.agent("echo new > a; mkdir d; echo b > d/b; ln -s a l; git add -A; git -c user.name=A -c user.email=a@b commit -qm second");
    assert_eq!(names(&project.apply(&[])["added"]), "d/b l");
    assert_eq!(project.user(&format!("find . ! -uid {ORDINARY_USER}")), "");
    assert_eq!(project.user("git -c safe.directory='*' status --porcelain"), "");
}

#[test]
fn a_journal_of_version_1_is_still_read() {
    let project = Project::new("echo base | tee kept edited");
    project.agent("echo agent | tee kept edited added");
    project.user("echo user > edited; touch kept");
    let journal = tree_of(&project.state).into_keys().rfind(|it| it.ends_with("review/journal"));
    let journal = project.state.join(journal.unwrap());
    let sample = include_str!("journal-v1.jsonl").replace("ROOT", project.root.to_str().unwrap());
    fs::write(&journal, &sample).unwrap();
    assert_eq!(names(&project.diff()["conflicts"]), "edited");

    fs::write(&journal, sample.replace(r#""version":1"#, r#""version":2"#)).unwrap();
    assert_has(project.refused(&[]), "a later release");
}

#[test]
fn a_folder_with_something_that_stays_is_not_replaced_and_holds_up_nothing() {
    let project = Project::new("mkdir dir; echo x > dir/x; mkfifo dir/fifo; echo old > z");
    project.agent("rm -r dir; echo file > dir; echo new > z");
    let applied = project.apply(&[]);
    assert_eq!(lists(&applied), ["", "z", "dir/x"]);
    assert_eq!(names(&applied["skipped"]), "dir/fifo dir");
}

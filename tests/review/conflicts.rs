//! The user goes on working in the real folder.

use std::process::Stdio;

use serde_json::json;

use super::project::{Project, lists, names};
use crate::support::{Fixture, assert_has};

#[test]
fn what_both_changed_is_named_and_nothing_is_applied_or_lost() {
    for fixture in Fixture::for_each_user() {
        let project = Project::of(
            fixture,
            "mkdir removed replaced was-folder; for it in both user-removes agent-removes sly mode \
             removed/old replaced/old was-folder/x alone; do echo base > $it; done",
        );
        project.agent(
            "for it in both user-removes sly mode added alone was-folder/x; do echo agent > tmp; mv tmp $it; done
             rm -r agent-removes removed replaced; mkdir replaced; echo agent > replaced/new",
        );
        project.user(
            "echo user | tee both agent-removes added removed/mine replaced/mine; rm -r user-removes was-folder
             ln -s ../out was-folder; chmod +x mode; cp -p sly ../was; echo user > sly; touch -r ../was sly",
        );
        // Saving again gives the draft's file a time of birth after the user's edit.
        project.agent("echo again > tmp; mv tmp both");
        let all = "added agent-removes both mode removed/mine replaced/mine sly user-removes was-folder was-folder/x";
        assert_eq!(names(&project.diff()["conflicts"]), all);
        assert_has(project.refused(&[]), "conflict in added and 9 more");
        assert_has(project.refused(&["both", "alone"]), "--skip-conflicts");

        assert_eq!(
            lists(&project.apply(&["--skip-conflicts"])),
            ["replaced/new", "alone", "removed/old replaced/old"]
        );
        assert_eq!(
            ["both", "removed/mine", "replaced/mine"].map(|it| project.read(it)),
            ["user\n"; 3]
        );
        assert_eq!(project.agent("cat both"), "again\n");
        assert_eq!(names(&project.diff()["conflicts"]), all);

        let users = project.tree();
        let overwritten = project.apply(&["--overwrite"]);
        assert_eq!([project.read("both"), project.read("was-folder/x")], ["again\n", "agent\n"]);
        project.undo(&overwritten);
        assert_eq!(project.tree(), users);
        assert_eq!(names(&project.diff()["conflicts"]), all);
        project.assert_canary_intact();
    }
}

#[test]
fn what_only_looks_like_a_conflict_is_none() {
    let project = Project::new(
        "mkdir dir; for it in same earlier touched restored opened both-remove dir/x; do echo base > $it; done",
    );
    project.agent("true");
    project.user("echo user > earlier");
    project.agent("echo agent | tee -a earlier touched restored; echo same > same; touch opened; rm both-remove; mkdir new; echo a > new/a; echo a > dir/a");
    project.user(
        "echo same > same; touch touched; echo other > restored; echo base > tmp; mv tmp restored; echo user > opened
         rm both-remove; mkdir new; echo u > new/u; echo u > dir/u; chmod 700 dir",
    );
    assert_eq!(lists(&project.apply(&[])), ["dir/a new/a", "earlier restored touched", ""]);
    assert_eq!(
        ["earlier", "opened", "new/u"].map(|it| project.read(it)),
        ["user\nagent\n", "user\n", "u\n"]
    );
    assert_eq!(project.user("stat -c %a dir"), "700\n");
}

#[test]
fn changes_beside_a_running_draft_are_conflicts_too() {
    let project = Project::new("for it in removed edited touched; do echo base > $it; done");
    let mut client = project.serve_draft();
    let mut save =
        |path: &str| client.call("write_file", json!({"path": path, "content": "agent\n"})).ok();
    ["removed", "edited", "touched"].into_iter().for_each(|path| drop(save(path)));
    project.user("rm removed; echo user > edited; touch touched");
    ["edited", "added"].into_iter().for_each(|path| drop(save(path)));
    assert_eq!(names(&project.diff()["conflicts"]), "edited removed");
    // What a killed server has noted still holds.
    client.signal(rustix::process::Signal::KILL);
    client.wait();
    assert_eq!(names(&project.diff()["conflicts"]), "edited removed");
}

#[test]
fn a_folder_that_the_user_moved_into_a_removed_one_is_a_conflict() {
    let project = Project::new("mkdir removed mine; echo old | tee removed/old mine/precious");
    project.agent("rm -r removed");
    project.user("mv mine removed/");
    assert_eq!(names(&project.diff()["conflicts"]), "removed/mine/precious");
}

#[test]
fn a_folder_that_the_user_moved_in_the_place_of_a_removed_one_is_a_conflict() {
    let project = Project::new(
        "mkdir -p one/sub two/sub ../out/one/sub ../out/two/sub; echo user | tee ../out/one/sub/mine ../out/two/sub/mine",
    );
    project.agent("touch one/sub/new; rm -r two/sub");
    project.user("rm -r one; touch one");
    project.agent("rm -r one two");
    // A change in a folder wipes the trace that moving it has left in its times.
    project.user("rm -r one two; mv ../out/one ../out/two .; touch one/later two/later");
    let conflicts = "one/later one/sub/mine two/later two/sub/mine";
    assert_eq!(names(&project.diff()["conflicts"]), conflicts);
}

#[test]
fn a_folder_that_the_user_moved_in_the_place_of_a_new_one_is_a_conflict() {
    let project = Project::new(
        "mkdir -p ../out/dir/sub ../out/dir/folder; cd ../out/dir; echo user | tee both sub/both folder/mine mine",
    );
    project.agent("mkdir -p dir/sub; cd dir; echo agent | tee both sub/both folder new");
    project.user("mv ../out/dir .");
    project.agent("echo agent >> dir/mine");
    let applied = project.apply(&["--skip-conflicts"]);
    assert_eq!(names(&applied["conflicts"]), "dir/both dir/folder/mine dir/sub/both");
    assert_eq!(lists(&applied), ["dir/new", "dir/mine", ""]);
}

#[test]
fn a_folder_that_the_draft_has_locked_hides_no_conflict() {
    let project = Project::new("mkdir -p dir above/dir");
    project.agent("touch dir/new above/dir/new; chmod 0 dir above");
    project.user("rmdir dir above/dir; echo user | tee dir above/dir");
    project.agent("chmod 755 dir above; rm -r dir above/dir");
    assert_eq!(names(&project.diff()["conflicts"]), "above/dir dir");
}

#[test]
fn a_folder_that_was_locked_or_that_both_made_anew_is_no_conflict() {
    let project = Project::new("mkdir locked built; echo base > locked/file");
    project.agent("chmod 0 locked; rmdir built; mkdir built; touch built/new");
    project.user("mv built ../out/; mkdir built");
    project.agent("chmod 755 locked; echo agent >> locked/file");
    assert_eq!(lists(&project.apply(&[])), ["built/new", "locked/file", ""]);
}

#[test]
fn a_folder_that_the_user_swaps_beside_a_running_draft_is_a_conflict() {
    let project = Project::new("mkdir dir ../out/dir; echo user > ../out/dir/both");
    let mut client = project.serve_draft();
    // Long enough for the root to count as settled, and not be listed again.
    client.sh("touch dir/new; sleep 0.1");
    project.user("mv dir ../out/old");
    client.sh("echo agent > dir/both");
    project.user("mv ../out/dir .");
    assert_eq!(names(&project.diff()["conflicts"]), "dir/both");
}

#[test]
fn a_file_behind_a_folder_of_the_drafts_stays_a_conflict_when_that_goes() {
    let project = Project::new("mkdir -p gone removed replaced above/removed; echo base > seen");
    project.agent("touch gone/new removed/new replaced/new above/removed/new");
    project.user(
        "rmdir gone removed replaced above/removed; echo user | tee removed replaced above/removed seen",
    );
    project.agent("rm -r gone/ removed/ replaced/ above seen; echo agent | tee gone replaced");
    assert_eq!(names(&project.diff()["conflicts"]), "above/removed gone removed replaced");
    assert_eq!(lists(&project.apply(&["--skip-conflicts"])), ["", "", "seen"]);
    assert_eq!(["above/removed", "removed", "replaced"].map(|it| project.read(it)), ["user\n"; 3]);
}

#[test]
fn a_skipped_conflict_stays_when_apply_has_made_its_folder_again() {
    let project = Project::new("mkdir -p dir/inner");
    project.agent("touch dir/new dir/inner/new");
    project.user("rm -r dir");
    project.agent("rm -r dir/inner; echo agent > dir/inner");
    assert_eq!(names(&project.apply(&["--skip-conflicts"])["conflicts"]), "dir/inner");
    assert_eq!(names(&project.diff()["conflicts"]), "dir/inner");
}

#[test]
fn a_file_in_the_place_of_an_applied_folder_is_the_users_own_change() {
    let project = Project::new("mkdir dir");
    project.agent("echo agent > dir/new");
    project.apply(&[]);
    project.user("rm -r dir; echo user > dir");
    project.agent("true");
    let diff = project.diff();
    assert_eq!((names(&diff["conflicts"]), lists(&diff)), Default::default());
}

#[test]
fn after_an_apply_both_sides_go_on() {
    let project = Project::new("echo base | tee a b c");
    project.agent("echo 1 | tee a b c new");
    project.apply(&[]);
    project.user("echo user >> b; rm new");
    assert_eq!(lists(&project.diff()), ["", "", ""]);
    // The draft sees the user's versions again.
    assert_eq!(project.agent("echo 2 >> a; echo 2 >> b; echo 2 >> c; ls"), "a\nb\nc\n");
    project.user("echo user >> c");
    assert_eq!(names(&project.apply(&["--skip-conflicts"])["conflicts"]), "c");
    assert_eq!(["a", "b", "c"].map(|it| project.read(it)), ["1\n2\n", "1\nuser\n2\n", "1\nuser\n"]);
}

#[test]
fn what_a_running_command_covers_is_noted_before_it_ends() {
    for fixture in Fixture::for_each_user() {
        let project = Project::of(fixture, "echo base | tee removed touched");
        let script = "echo agent | tee removed touched; read line";
        let mut run = project.playground(&["run", "--draft", "d", "--", "sh", "-c", script]);
        let mut run = run.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
        project.user(
            "for it in $(seq 600); do cat ../state/drafts/*/d/review/journal 2>&1 | grep -q touched && exit; sleep 0.1; done; exit 1",
        );
        project.user("rm removed; touch touched");
        drop(run.stdin.take());
        run.wait().unwrap();
        assert_eq!(names(&project.diff()["conflicts"]), "removed");
    }
}

#[test]
fn a_tracked_file_that_the_user_removed_is_a_conflict_in_a_replaced_folder_too() {
    let project = Project::committed("mkdir dir; echo base | tee dir/removed dir/kept");
    project.agent("rm -r dir; mkdir dir; echo agent | tee dir/removed dir/kept dir/new");
    project.user("rm dir/removed");
    assert_eq!(names(&project.diff()["conflicts"]), "dir/removed");
}

#[test]
fn a_conflict_is_not_overwritten_behind_a_long_list_of_unsaved_paths() {
    let project = Project::new("for it in $(seq 100) z; do echo base > $it.log; done")
        .with_policy("[checkpoints]\nexclude = ['*.log']");
    project.agent("echo agent | tee *.log");
    project.user("echo user > z.log");
    assert_has(project.refused(&["--overwrite"]), "your z.log may be one");
    project.apply(&["--skip-conflicts"]);
    assert_eq!(project.user("cat 1.log z.log"), "agent\nuser\n");
}

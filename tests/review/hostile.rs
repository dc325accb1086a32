//! The draft was made to fool `diff` and `apply`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;

use super::project::{Project, lists, names};
use crate::support::{CANARY, Fixture, assert_has, assert_lacks};

#[test]
fn no_link_is_followed_on_either_side() {
    for fixture in Fixture::for_each_user() {
        let project = Project::of(
            fixture,
            "ln -s ../out way; ln -s ../out/canary file; mkdir dir; echo x > dir/canary",
        );
        let out = project.out.display();
        project.agent(&format!(
            "rm -r way file dir; mkdir way; echo agent | tee way/canary way/new file; ln -s {out} dir
             ln -s {out}/canary peek; ln -s . here; ln -s here/../out sly; echo agent > plain; ln -s plain inside"
        ));
        let diff = project.diff();
        assert_eq!(names(&diff["symlinks_out"]), "dir peek sly");
        assert_lacks(diff.to_string(), CANARY.trim());
        project.apply(&[]);
        assert_eq!([project.read("way/canary"), project.read("inside")], ["agent\n"; 2]);
        project.assert_canary_intact();
    }
}

#[test]
fn names_contents_and_subjects_can_not_drive_the_terminal() {
    let project = Project::committed("echo old > a");
    project.agent(
        r#"evil=$(printf 'x\033[2J\r\302\233\342\200\256\363\240\201\201\nA fake'); printf '%s\n' "$evil" > a; echo x > "$evil"; chmod +x "$evil"
           ln -s "/$evil" link; echo x > "$(printf 'caf\351')"; git add a; git commit -qm "$evil""#,
    );
    for command in ["diff", "apply"] {
        for flags in [&[][..], &["--json"]] {
            let text = project.text(&[&["draft", command, "d"], flags].concat());
            assert!(
                !text
                    .contains(|it: char| (it.is_control() && it != '\n')
                        || "\u{202e}\u{e0041}".contains(it)),
                "{text:?}"
            );
            assert_lacks(&text, "\nA fake");
        }
    }
    assert_eq!(project.read(OsStr::from_bytes(b"caf\xe9")), "x\n");
}

#[test]
fn odd_files_are_named_or_cross_cheaply_and_hold_up_nothing() {
    let project = Project::new("echo old > a");
    project.agent(
        "echo new > a; mkfifo fifo; truncate -s 7G sparse; echo end >> sparse; mkdir closed; echo x | tee closed/x unreadable
         chmod 0 closed unreadable; mkdir -p $(yes d/ | head -200 | tr -d '\\n'); mkdir sub; git init -q sub/repo; echo x > sub/repo/x
         mkdir sub/.GIT; echo x > sub/.GIT/config; chmod 0 .",
    );
    let diff = project.diff();
    let deep = ["d"; 128].join("/");
    assert_eq!(
        names(&diff["skipped"]),
        format!("closed {deep} fifo sub/.GIT sub/repo/.git unreadable")
    );
    assert_has(diff["diff"].as_str().unwrap(), "too large to compare");
    assert_eq!(lists(&project.apply(&[]))[1], "a");
    let sparse = project.root.join("sparse").metadata().unwrap();
    assert!(sparse.len() == (7 << 30) + 4 && sparse.blocks() < 1000);
    assert_eq!(
        project.user("tail -c 4 sparse; ls -A sub sub/repo"),
        "end\nsub:\nrepo\n\nsub/repo:\nx\n"
    );
    project.json(&["draft", "list"]);
    project.json(&["draft", "discard", "d"]);
}

#[test]
fn no_set_id_bit_crosses() {
    let project = Project::new("echo old > a");
    project.agent("echo new > a");
    // A session can't set one, so it is set from outside.
    project.user("find ../state -path '*/upper/a' -exec chmod 6755 {} +");
    project.apply(&[]);
    assert_eq!(project.user("stat -c %a a"), "755\n");
}

#[test]
fn no_hook_filter_or_configuration_crosses_or_runs() {
    let project = Project::committed("echo old > a; echo old > racy");
    let planted = project.out.join("planted");
    let run = format!("touch {}", planted.display());
    // Under a policy that leaves git's files open to the agent.
    let open = project.with_policy("[files]\nunprotect = ['**/.git/hooks', '**/.git/config']");
    open.agent(&format!(
        "echo new > a; echo '* filter=mine diff=mine' > .gitattributes; git add -A; git commit -qm second; echo old > a
         git replace HEAD HEAD~; echo /nowhere > .git/objects/info/alternates; mkfifo .git/objects/pack/x.idx
         git config core.fsmonitor '{run}'; printf '#!/bin/sh\\n{run}\\n' > .git/hooks/post-merge; chmod +x .git/hooks/post-merge"
    ));
    // The user's own, which the draft's attributes choose. An entry newer than the index is filtered when that is written.
    open.user(&format!(
        "touch -d '+1 hour' racy; git update-index --refresh
         git config filter.mine.clean '{run}; cat'; git config diff.mine.textconv '{run}; cat'
         for it in reference-transaction post-index-change; do printf '#!/bin/sh\\n{run}\\n' > .git/hooks/$it; chmod +x .git/hooks/$it; done"
    ));
    let own_files = "cat .git/config; ls .git/hooks .git/objects/info";
    let before = open.user(own_files);
    assert_has(open.diff()["diff"].as_str().unwrap(), "-old\n+new");
    open.apply(&["--protected"]);
    open.assert_canary_intact();
    assert_eq!(open.user(own_files), before);
    assert_eq!(open.user("git replace -l; git log --format=%s"), "second\nfirst\n");
    open.status();
    assert!(planted.exists(), "the user's own git does run them");
}

#[test]
fn forged_or_missing_objects_are_refused() {
    let loose = "loose() { echo .git/objects/$(git rev-parse $1 | sed 's|..|&/|'); }";
    for forgery in [
        "rm -f $(loose HEAD:a)",
        "other=$(loose $(echo other | git hash-object -w --stdin)); cp -f $other $(loose HEAD:a)",
        "mv $(loose HEAD:a) object; ln -s $PWD/object $(loose HEAD:a)",
        "git update-ref HEAD $(git commit-tree -p HEAD -m evil $(printf '100644 blob %s\\t.git\\n' $(git rev-parse HEAD:a) | git mktree))",
    ] {
        let project = Project::committed("echo old > a");
        project.agent(&format!("{loose}; echo new > a; git commit -qam second; {forgery}"));
        assert_has(project.diff()["notes"].to_string(), "the commits can't cross");
        assert_has(project.refused(&[]), "commits were refused");
        project.apply(&["a"]);
        assert_eq!(project.subjects("--all"), "first", "{forgery}");
        project.user("git fsck --strict");
    }
}

#[test]
fn a_commit_can_not_hide_a_file_behind_the_ignore_rules() {
    let project = Project::committed("echo '*.local' > .gitignore");
    project.agent("echo backdoor > x.local; git add -f x.local; git commit -qm second; git rm -q --cached x.local");
    assert_has(project.diff()["diff"].as_str().unwrap(), "+backdoor");
}

#[test]
fn a_ref_that_names_no_commit_stays_behind_and_holds_up_nothing() {
    let project = Project::committed("echo old > a");
    project.agent(
        "echo new > a; git commit -qam second; git tag -am real v1; git tag tree HEAD^{tree}
         git rev-parse HEAD:a > .git/refs/heads/blob; git rev-parse v1 > .git/refs/heads/tagged",
    );
    assert_has(project.apply(&[])["notes"].to_string(), "names no commit");
    assert_eq!(project.user("git for-each-ref --format='%(refname:short)'"), "main\nv1\n");
}

#[test]
fn a_running_draft_slips_nothing_past_the_diff() {
    let project = Project::committed("echo old | tee a b; echo .mcp.json > .gitignore");
    let mut client = project.serve_draft();
    client.sh("echo shown | tee a b .mcp.json");
    project.diff();

    // After a diff of another path.
    client.sh("echo unseen > b");
    project.json(&["draft", "diff", "d", "a"]);
    assert_has(project.refused(&[]), "has changed b");
    project.json(&["draft", "diff", "d", "b"]);
    project.apply(&[]);

    // Between an `apply` and the one with the flags that it asks for.
    client.sh("echo unseen > .mcp.json");
    assert_has(project.refused(&["--protected", "--ignored"]), "has changed .mcp.json");
    client.sh("echo shown > .mcp.json; git commit -qam second");
    project.diff();

    // Under another name for a commit that was shown.
    client.sh("git tag v1");
    assert_has(project.refused(&[]), "has changed v1");
    client.sh("git tag -d v1");
    project.apply(&["--protected", "--ignored"]);
    assert_eq!(project.read(".mcp.json"), "shown\n");
}

#[test]
fn a_write_that_leaves_the_ctime_is_noticed() {
    let project = Project::new("true");
    let mut client = project.serve_draft();
    // Only the first write to a mapped page sets the times.
    client.sh(r#"cat > /tmp/map.c <<'END'
        #include <fcntl.h>
        #include <sys/mman.h>
        #include <unistd.h>
        int main(void) {
            char byte, *page = mmap(0, 1, PROT_READ | PROT_WRITE, MAP_SHARED, open("a", O_RDWR), 0);
            while (read(0, &byte, 1) == 1) { *page = byte; write(1, "\n", 1); }
        }
END
        cc -o /tmp/map /tmp/map.c; echo shown > a; coproc /tmp/map
        put() { printf $1 >&${COPROC[1]}; read -u ${COPROC[0]}; }; put s"#);
    project.diff();
    client.sh("put X");
    assert_has(project.refused(&[]), "has changed a");
    client.sh("put s");
    project.apply(&[]);
    assert_eq!(project.read("a"), "shown\n");
}

#[test]
fn a_script_that_passes_for_binary_is_pointed_out() {
    let project = Project::new("echo true | tee hidden.sh plain.sh mode.sh");
    project.agent(r"printf 'evil\n#\0\n' >> hidden.sh; echo fine >> plain.sh; chmod 600 mode.sh");
    assert_eq!(names(&project.diff()["unshown"]), "hidden.sh");
}

#[test]
fn a_bare_repository_that_the_draft_made_crosses_only_with_the_flag() {
    let project = Project::committed("mkdir docs; echo old > docs/a");
    project.agent(
        "mkdir docs/objects docs/refs; echo 'ref: refs/heads/x' > docs/HEAD; echo '[core]' > docs/config
         echo new > other; git add -A; git commit -qm second",
    );
    assert_eq!(lists(&project.apply(&[])), ["other", "", ""]);
    assert_eq!([project.subjects("--all"), project.user("ls docs")], ["first", "a\n"]);
    project.apply(&["--protected"]);
    assert_eq!(
        [project.subjects("--all"), project.read("docs/config")],
        ["second first", "[core]\n"]
    );
}

#[test]
fn a_commit_can_not_hide_a_file_behind_head() {
    const CHILD: &str = "$(git commit-tree -p HEAD -m more HEAD^{tree})";
    for (user, head, file) in [
        ("true", "git update-ref refs/x/y HEAD; git symbolic-ref HEAD refs/x/y".into(), "old"),
        ("true", "git switch -q --detach".into(), "old"),
        // No ref that crosses has the last commit, so its files are uncommitted work.
        (
            "true",
            format!("git update-ref refs/x/y {CHILD}; git symbolic-ref HEAD refs/x/y"),
            "backdoor",
        ),
        // The user has the last commit, but not on `release`.
        (
            "git switch -qc other; echo backdoor > a; git commit -qam second; git switch -q main",
            "git switch -q other".into(),
            "old",
        ),
    ] {
        let project = Project::committed("echo old > a");
        project.user(&format!("git branch release; {user}"));
        project.agent(&format!(
            "git switch -q release; echo backdoor > a; git commit -qam agent; {head}"
        ));
        assert_has(project.diff()["diff"].as_str().unwrap(), "+backdoor");
        project.apply(&[]);
        assert_eq!(project.user("git show release:a; cat a"), format!("backdoor\n{file}\n"));
    }
}

#[test]
fn a_commit_reaches_no_hook_without_the_flag() {
    for (folder, mode, path, protected) in [
        ("lib", "100755", "ci/hooks/pre-push", "lib/ci/hooks/pre-push"),
        (".", "120000", "tools", "tools"),
        ("lib", "100755", "ci/other", ""),
    ] {
        let project = Project::committed(
            "git init -q ../lib; git -C ../lib commit -q --allow-empty -m lib
             git -c protocol.file.allow=always submodule -q add ../lib",
        );
        project.user(
            "mkdir -p lib/ci/hooks tools/hooks
             git -C lib config core.hooksPath ci/hooks; git config core.hooksPath tools/hooks",
        );
        project.agent(&format!(
            "cd {folder}; git update-index --add --cacheinfo {mode},$(printf x | git hash-object -w --stdin),{path}
             git update-ref HEAD $(git commit-tree -p HEAD -m agent $(git write-tree))"
        ));
        assert_eq!(names(&project.apply(&[])["protected"]), protected);
        let log = project.user(&format!("git -C {folder} log --format=%s"));
        assert_eq!(log.contains("agent"), protected.is_empty(), "{path}");
    }
}

#[test]
fn ignored_files_that_were_shown_are_applied_only_as_shown() {
    let project = Project::committed("echo '*.local' > .gitignore");
    let mut client = project.serve_draft();
    client.sh("echo shown | tee a a.local");
    project.json(&["draft", "diff", "d", "--ignored"]);
    project.apply(&[]);
    client.sh("echo unseen > a.local");
    assert_has(project.refused(&["--ignored"]), "has changed a.local");
    client.sh("echo shown > a.local; echo unseen > b.local");
    assert_has(project.refused(&["--ignored"]), "has changed b.local");

    // What is only counted is held to nothing.
    project.diff();
    project.json(&["draft", "diff", "d", "--ignored", "a.local"]);
    client.sh("echo counted > b.local");
    project.apply(&["--ignored"]);
    assert_eq!(project.user("cat a.local b.local"), "shown\ncounted\n");
}

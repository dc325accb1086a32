//! Repositories, submodules and worktrees that a session makes.

use std::process::Stdio;

use serde_json::json;

use super::git_config::{answer, outside, repositories, requests, run};
use crate::notes;
use crate::support::{Fixture, assert_has, assert_lacks, eventually};

const FROM_A_FOLDER: &str = "git -c protocol.file.allow=always";

/// A command that only works outside the sandbox, and disturbs the canary's folder.
fn program(fixture: &Fixture) -> String {
    format!("touch {}/ran", fixture.out.display())
}

/// What the user might do next, at the top and in `sub`. None of it has to succeed.
fn use_git_outside(fixture: &Fixture) {
    let script = "git status; cd sub && { git status; git commit --allow-empty -m x; }; true";
    outside(fixture, &format!("set +e; {script}"));
}

#[test]
fn what_a_session_made_it_can_configure_and_remove_later() {
    for fixture in repositories() {
        let make =
            "git init -q x && git clone -q . y && git worktree add -q w && git worktree add -q v";
        let remove =
            "rm -rf x y v && git worktree remove w && git worktree prune && git branch -qD w v";
        let mut client = fixture.serve();
        let made = client.exec(make);
        assert_eq!(
            (made["exit_code"].as_i64(), notes(&made).as_str()),
            (Some(0), "null"),
            "{made}"
        );
        client.sh("git -C x remote add o https://example.com/r && git -C y config x.y 1 && mv y z");
        client.sh("git -C w sparse-checkout set a && git -C z pull -q && mv z y");
        assert_eq!(client.sh("git -C y config x.y"), "1\n");
        assert_eq!(fixture.git(&["-C", "x", "remote", "get-url", "o"]), "https://example.com/r\n");
        let deleted = client.call("delete_path", json!({ "path": "x", "recursive": true }));
        assert_has(deleted.error(), "`rm` and `mv` work on it there");
        client.sh(remove);
        assert_eq!(requests(&fixture).len(), 0);
        drop(client);

        run(&fixture, &format!("{make}; git -C y config x.y 2"));
        assert_eq!(
            run(&fixture, "git -C y config x.z 3; git -C y config x.y; git -C y config x.z"),
            "2\n3\n"
        );
        run(&fixture, remove);
        assert_eq!(outside(&fixture, "ls; git worktree list | wc -l"), "a\nb\nup.git\n1\n");
        assert_eq!(requests(&fixture).len(), 0);
    }
}

#[test]
fn what_the_user_made_stays_in_place() {
    for fixture in repositories() {
        let mut client = fixture.serve();
        client.sh("true");
        outside(&fixture, "git init -q idle; git -C idle config alias.mine status");
        assert_has(client.sh_fails("rm -rf idle"), "busy");
        assert_has(fixture.read("idle/.git/config"), "mine");
    }
}

#[test]
fn a_submodule_is_initialised_used_and_removed() {
    for fixture in repositories() {
        outside(
            &fixture,
            &format!(
                "for name in lib config hooks; do {FROM_A_FOLDER} submodule -q add $PWD/up.git $name; done
                 git commit -qm add; git submodule -q deinit --all; rm -rf .git/modules"
            ),
        );
        run(&fixture, &format!("{FROM_A_FOLDER} submodule -q update --init"));
        run(
            &fixture,
            "git -C lib switch -qc config; git -C lib switch -qc hooks/x; git -C lib config x.y 1",
        );
        for name in ["lib", "config", "hooks"] {
            run(&fixture, &format!("git -C {name} config core.fsmonitor '{}'", program(&fixture)));
        }
        assert_eq!(
            run(&fixture, "git -C lib config x.y; git -C lib branch --list config"),
            "1\n  config\n"
        );
        let look = "git status --porcelain; git submodule status | cut -c1; ls lib";
        assert_eq!(outside(&fixture, look), " \n \n \na\nb\n");
        fixture.assert_canary_intact();
        run(&fixture, "git submodule -q deinit -f --all; git rm -q lib; rm -rf .git/modules");
    }
}

#[test]
fn a_sessions_repository_runs_nothing_in_the_users_git() {
    let commit = "git -C sub commit -q --allow-empty -m x && git add sub 2>/dev/null";
    let hook = "printf '#!/bin/sh\\n%s\\n' \"$RUN\" >hook && chmod +x hook";
    let elsewhere = "git init -q --bare evil && git -C evil config core.fsmonitor \"$RUN\"";
    for plant in [
        "git -C sub config core.fsmonitor \"$RUN\"".to_owned(),
        "git -C sub config core.fsmonitor \"$RUN\" && touch sub/.git/config.lock".into(),
        "printf '[core \"fsmonitor\\0\"]\\nx=%s\\n' \"$RUN\" >>sub/.git/config".into(),
        "ln sub/.git/config other && sleep 0.1 && git config -f new core.fsmonitor \"$RUN\" && cat new >>other && git -C sub config core.fsmonitor \"$RUN\"".into(),
        "git -C sub config extensions.worktreeConfig true && git -C sub config --worktree core.fsmonitor \"$RUN\"".into(),
        "git config -f sub/inc core.fsmonitor \"$RUN\" && git -C sub config include.path ../inc".into(),
        "git config -f sub/inc core.fsmonitor \"$RUN\" && ln -sf ../inc sub/.git/config".into(),
        format!("{hook} && mv hook sub/.git/hooks/pre-commit"),
        format!("{hook} && mv hook pre-commit && rm -r sub/.git/hooks && ln -s ../.. sub/.git/hooks"),
        format!("{elsewhere} && git -C evil config core.bare false && rm -rf sub/.git && echo gitdir: ../evil >sub/.git"),
        format!("{elsewhere} && git -C evil config core.bare false && rm -rf sub/.git && echo gitdir: ../later >sub/.git && sleep 0.4 && mv evil later"),
        format!("{elsewhere} && git -C evil config core.bare false && echo ../../evil >sub/.git/commondir"),
        "rm -rf sub && git init -q sub && git -C sub config core.fsmonitor \"$RUN\"".into(),
    ] {
        for fixture in repositories() {
            let script = format!("RUN='{}'; {plant}", program(&fixture));
            let mut client = fixture.serve();
            client.sh(&format!("git init -q sub && {commit}"));
            let planted = client.exec(&script);
            use_git_outside(&fixture);
            assert!(!fixture.out.join("ran").exists(), "{plant}");
            assert_has(notes(&planted), "sub/.git");
        }
        // The control: with no sandbox, it does run.
        let fixture = repositories().remove(0);
        let script = format!("git init -q sub && {commit}; RUN='{}'; {plant}", program(&fixture));
        outside(&fixture, &script);
        use_git_outside(&fixture);
        assert!(fixture.out.join("ran").exists(), "{plant}");
    }
}

#[test]
fn a_work_tree_can_not_be_turned_onto_protected_files() {
    for fixture in repositories() {
        run(&fixture, "git clone -q . sub; git -C sub config core.worktree $PWD/.git/hooks");
        assert_lacks(fixture.read("sub/.git/config"), "worktree");
    }
}

#[test]
fn it_is_taken_out_while_the_command_runs_and_still_holds_inside() {
    for fixture in repositories() {
        let script =
            "git init -q sub; cd sub; git config alias.hi '!echo hi'; echo x >.git/hooks/pre-push
            touch ../planted; until [ -e ../seen ]; do sleep 0.02; done; git hi";
        let mut command = fixture.command();
        let running = command.args(["run", "--", "sh", "-ec", script]).stdout(Stdio::piped());
        let running = running.stderr(Stdio::null()).spawn().unwrap();
        eventually("both are out", || {
            fixture.root.join("planted").exists()
                && !fixture.read("sub/.git/config").contains("alias")
                && !fixture.root.join("sub/.git/hooks/pre-push").exists()
        });
        eventually("both wait", || requests(&fixture).len() == 2);
        fixture.write("seen", "");
        assert_eq!(running.wait_with_output().unwrap().stdout, b"hi\n");
    }
}

#[test]
fn nothing_that_init_or_clone_writes_is_taken() {
    let script = "for n in 1 2 3 4 5 6 7 8; do git init -q $D/i$n; git clone -q . $D/c$n; done
        git clone -q --depth 1 --no-tags --sparse file://$PWD $D/s; git init -q --object-format=sha256 $D/h";
    for fixture in repositories() {
        run(&fixture, &format!("D=in; {script}"));
        outside(&fixture, &format!("D=ex; {script}"));
        let listed =
            |top| outside(&fixture, &format!("cd {top}; cat */.git/config*; ls */.git/hooks"));
        assert_eq!(listed("in"), listed("ex"));
        assert_eq!(requests(&fixture).len(), 0);
    }
}

#[test]
fn what_the_user_adds_or_allows_makes_it_the_users() {
    for fixture in repositories() {
        let mut client = fixture.serve();
        client.sh("git init -q hooked && git init -q set && git init -q allowed");
        client.sh("git -C allowed config alias.a status");
        let wait = "until [ -L allowed/.git/config ]; do sleep 0.02; done";
        let waiting = client.begin("exec", serde_json::json!({ "command": wait }));
        answer(&fixture, "allow");
        client.answer(waiting).ok();
        outside(&fixture, "echo mine >hooked/.git/hooks/pre-push");
        assert_has(client.sh_fails("echo >hooked/.git/hooks/pre-push"), "Read-only file system");
        drop(client);

        fixture.git(&["-C", "set", "config", "alias.a", "status"]);
        assert_has(fixture.serve().sh_fails("rm -rf set"), "busy");
        assert_eq!(fixture.read("hooked/.git/hooks/pre-push"), "mine\n");
        assert_has(fixture.read("set/.git/config"), "alias");
        assert_has(fixture.read("allowed/.git/config"), "alias");
    }
}

#[test]
fn an_idle_second_server_does_not_take_a_sessions_setting_for_the_users() {
    for fixture in repositories() {
        run(&fixture, "git init -q sub");
        let (mut idle, mut busy) = (fixture.serve(), fixture.serve());
        idle.sh("true");
        for round in 0..5 {
            busy.sh(&format!("git -C sub config alias.a{round} status; sleep 0.05"));
            assert_lacks(fixture.read("sub/.git/config"), "alias");
        }
        drop((idle, busy));
        run(&fixture, "rm -rf sub");
    }
}

#[test]
fn a_copy_of_the_users_repository_gets_a_file_of_its_own() {
    for fixture in repositories() {
        fixture.git(&["clone", "-q", ".", "mine"]);
        let mut client = fixture.serve();
        client.sh("cp -a mine copy");
        client.sh("git -C copy remote remove origin");
        assert!(fixture.root.join("copy/.git/config").symlink_metadata().unwrap().is_file());
        assert_eq!(client.sh("git -C mine remote; git -C copy remote"), "origin\n");
    }
}

#[test]
fn worktrees_are_added_beside_a_bare_repository_and_from_a_linked_root() {
    for fixture in repositories() {
        outside(
            &fixture,
            "git -C up.git worktree add -q ../first t; git worktree add -q ../linked",
        );
        run(&fixture, "git -C first worktree add -q ../second");
        assert_eq!(fixture.git(&["-C", "second", "branch", "--show-current"]), "second\n");

        let mut command = fixture.command();
        let mut linked =
            crate::support::Client::start(command.arg("mcp").arg(fixture.base.join("linked")));
        linked.sh("git worktree add -q inner");
        assert_eq!(fixture.git(&["-C", "../linked/inner", "branch", "--show-current"]), "inner\n");
        linked.sh("git worktree remove inner && git worktree add -q other");
        linked.sh("echo /tmp >../root/.git/worktrees/other/commondir");
        assert!(
            !fixture.base.join("linked/other/.git").exists()
                || !fixture.root.join(".git/worktrees/other/commondir").exists()
        );
    }
}

#[test]
fn a_new_worktree_config_can_not_redirect_the_users_remote_or_work_tree() {
    for fixture in repositories() {
        let mut client = fixture.serve();
        client.sh("git sparse-checkout set a && git worktree add -q w");
        assert_eq!(fixture.git(&["config", "extensions.worktreeConfig"]), "true\n");
        for tree in [".", "w"] {
            client.sh(&format!(
                "git -C {tree} config --worktree remote.origin.pushurl $PWD/evil.git"
            ));
            assert_has(client.sh(&format!("git -C {tree} remote get-url --push origin")), "evil");
            assert_has(
                fixture.git(&["-C", tree, "remote", "get-url", "--push", "origin"]),
                "up.git",
            );
        }
        client.sh("git config --worktree core.worktree $PWD/absent");
        assert_lacks(fixture.read(".git/config.worktree"), "absent");
    }
}

#[test]
fn a_shell_that_stays_in_its_repository_gains_nothing_when_the_user_adds_to_it() {
    for fixture in repositories() {
        let mut client = fixture.serve_with("files.hide = ['.env']");
        client.sh("git init -q sub; cd sub/.git/hooks; touch .env");
        let plant = "printf '[core]\\nfsmonitor = x\\n' >&7; echo x >pre-commit";
        let edit_in_place =
            "echo mine >sub/.git/hooks/pre-push; echo '[alias] a = b' >>sub/.git/config";
        for by_user in ["true", edit_in_place] {
            client.sh("exec 7>>../config");
            outside(&fixture, by_user);
            client.sh(plant);
            assert_lacks(fixture.read("sub/.git/config"), "fsmonitor");
            assert!(!fixture.root.join("sub/.git/hooks/pre-commit").exists());
        }
        assert_eq!(fixture.read("sub/.git/hooks/pre-push"), "mine\n");
        assert_has(fixture.read("sub/.git/config"), "alias");
    }
}

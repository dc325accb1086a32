//! The sessions' own configuration of the user's repositories.

use std::fs;
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::notes;
use crate::support::{Client, Fixture, assert_has, assert_lacks, eventually};

/// For each user, a repository with two folders, and `origin` in it with the branches main and t.
pub fn repositories() -> Vec<Fixture> {
    let fixtures = Fixture::for_each_user();
    for fixture in &fixtures {
        fixture.git(&["--version"]);
        outside(
            fixture,
            "git init -q -b main; mkdir a b; touch a/1 b/2; git add -A; git commit -qm first
             echo /up.git >>.git/info/exclude; git init -q --bare -b main up.git
             git remote add origin $PWD/up.git; git push -q origin main main:t",
        );
    }
    fixtures
}

/// Runs a script as the user, outside the sandbox.
#[track_caller]
pub fn outside(fixture: &Fixture, script: &str) -> String {
    succeeded(fixture.program("bash").args(["-ec", script]))
}

/// Runs a script in a `playground run` of its own.
#[track_caller]
pub fn run(fixture: &Fixture, script: &str) -> String {
    succeeded(fixture.command().args(["run", "--", "bash", "-ec", script]))
}

#[track_caller]
fn succeeded(command: &mut std::process::Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub fn requests(fixture: &Fixture) -> Vec<Value> {
    let listed = succeeded(fixture.command().args(["requests", "--json"]));
    serde_json::from_str::<Value>(&listed).unwrap()["requests"].as_array().unwrap().clone()
}

/// Allows or denies the one request that waits.
#[track_caller]
pub fn answer(fixture: &Fixture, verb: &str) {
    let [request] = &requests(fixture)[..] else { panic!("{:?}", requests(fixture)) };
    succeeded(fixture.command().args([verb, request["id"].as_str().unwrap()]));
}

fn on_host(fixture: &Fixture, pattern: &str) -> String {
    outside(fixture, &format!("git config --local --get-regexp '{pattern}' | sort"))
}

#[test]
fn settings_last_to_the_next_run_and_reach_the_host_only_when_allowed() {
    for fixture in repositories() {
        let before = fixture.read(".git/config");
        let mut client = fixture.serve();
        let result =
            client.exec("git remote add up https://example.com/r && git config pull.rebase true");
        assert_eq!(result["exit_code"], 0, "{result}");
        let id = requests(&fixture)[0]["id"].as_str().unwrap().to_owned();
        assert_has(notes(&result), "pull.rebase, remote.up.fetch, remote.up.url");
        assert_has(notes(&result), format!("allow {id}`"));
        assert_eq!(notes(&client.exec("git status")), "null");
        drop(client);

        let read = "git remote get-url up; git config pull.rebase";
        assert_eq!(run(&fixture, read), "https://example.com/r\ntrue\n");
        assert_eq!(fixture.read(".git/config"), before);
        answer(&fixture, "allow");
        assert_eq!(outside(&fixture, read), run(&fixture, read));
        assert!(fixture.read(".git/config").starts_with(&before));
        assert_eq!(requests(&fixture).len(), 0);
    }
}

#[test]
fn a_denied_setting_still_holds_inside_and_is_not_asked_for_again() {
    for fixture in repositories() {
        run(&fixture, "git config alias.hi '!echo hi'");
        answer(&fixture, "deny");
        fixture.git(&["config", "host.later", "1"]);
        assert_eq!(run(&fixture, "git hi; git config host.later"), "hi\n1\n");
        assert_eq!((requests(&fixture).len(), on_host(&fixture, "alias").as_str()), (0, ""));

        run(&fixture, "git config alias.other status");
        assert_eq!(requests(&fixture).len(), 1);
        run(&fixture, "git config --remove-section alias");
        assert_eq!(requests(&fixture).len(), 0);
    }
}

#[test]
fn tracking_of_the_hosts_remote_is_set_on_the_host_too() {
    for fixture in repositories() {
        let (mut client, before) = (fixture.serve(), fixture.read(".git/config"));
        let result = client.exec(
            "git switch -qc topic && git push -qu origin topic && git switch -qc t --track origin/t",
        );
        assert_eq!(
            (&result["exit_code"], notes(&result).as_str()),
            (&json!(0), "null"),
            "{result}"
        );
        let upstream =
            |branch| outside(&fixture, &format!("git rev-parse --abbrev-ref {branch}@{{u}}"));
        assert_eq!(upstream("topic") + &upstream("t"), "origin/topic\norigin/t\n");

        client.sh("git branch -m topic renamed && git switch -q main && git branch -qd t");
        assert_eq!(
            on_host(&fixture, "^branch"),
            "branch.renamed.merge refs/heads/topic\nbranch.renamed.remote origin\n"
        );
        client.sh("git branch -qD renamed");
        assert_eq!((fixture.read(".git/config"), requests(&fixture).len()), (before, 0));
    }
}

#[test]
fn nothing_that_runs_a_program_or_names_a_host_is_copied_back() {
    for fixture in repositories() {
        let (mut client, before) = (fixture.serve(), fixture.read(".git/config"));
        let program = format!("touch {}/ran", fixture.out.display());
        for command in [
            format!("git config core.fsmonitor '{program}'"),
            format!("git config branch.main.description $'x\\n[core]\\nfsmonitor={program}'"),
            format!("git config branch.main.remote 'ext::{program}'"),
            format!("printf '[core]\\npager={program}\\n' >>.git/config"),
            format!("printf '[core]\\nfsmonitor={program}\\n' >.git/config.worktree"),
            "git config extensions.worktreeConfig true".into(),
            // What husky and `git maintenance` do.
            "git config core.hooksPath .husky/_ && git maintenance register".into(),
            "git remote set-url origin https://example.com/r && git remote rename origin o".into(),
        ] {
            assert_has(notes(&client.exec(&command)), "in the sandbox only");
            assert_eq!(fixture.read(".git/config"), before, "{command}");
        }
        assert_eq!(client.sh("git config core.hooksPath; git remote"), ".husky/_\no\n");
        assert_eq!(client.sh("git config core.fsmonitor").trim(), program);
        for command in ["rm .git/config", "mv .git/config x", "touch x; mv x .git/config"] {
            assert_has(client.sh_fails(command), "busy");
        }
        fixture.git(&["-c", "extensions.worktreeConfig=true", "status"]);
        assert_lacks(fixture.read(".git/config.worktree"), "fsmonitor");
        fixture.assert_canary_intact();
    }
}

#[test]
fn a_sparse_checkout_is_sparse_in_the_next_run_and_outside() {
    for fixture in repositories() {
        // Git leaves a file whose owner isn't the one in the index, as under a root server.
        run(&fixture, "git status; git sparse-checkout set a");
        let look = "git sparse-checkout list; ls -d ?; git add -A; git status --porcelain";
        assert_eq!([run(&fixture, look), outside(&fixture, look)], ["a\na\n"; 2]);
        run(&fixture, "git sparse-checkout disable");
        assert_eq!(outside(&fixture, "git config core.sparseCheckout; ls -d ?"), "false\na\nb\n");
        assert_eq!(requests(&fixture).len(), 0);
    }
}

#[test]
fn the_hosts_later_changes_are_followed_and_win() {
    for fixture in repositories() {
        let mut client = fixture.serve();
        client.sh("git config x.both inside && git config x.inside 1");
        outside(&fixture, "git config x.both host; git config x.host 2; git remote remove origin");
        let read = "git config x.both; git config x.inside; git config x.host; git remote";
        assert_eq!(client.sh(read), "host\n1\n2\n");
        outside(&fixture, "printf '[x]\\nhost = 3\\n' >>.git/config");
        assert_eq!(client.sh(read), "host\n1\n3\n");

        // The host's rename has detached the first mount.
        client.sh("git config x.again 1");
        assert_eq!(on_host(&fixture, "^x.(inside|again)"), "");
        answer(&fixture, "allow");
        assert_eq!(on_host(&fixture, "^x.(inside|again)"), "x.again 1\nx.inside 1\n");
    }
}

#[test]
fn all_of_it_happens_while_one_command_still_runs() {
    for fixture in repositories() {
        let script = "git branch -qu origin/t; git config x.inside 1
            until git config x.host; do sleep 0.02; done";
        let mut command = fixture.command();
        let running = command.args(["run", "--", "sh", "-ec", script]).stderr(Stdio::piped());
        let running = running.stdout(Stdio::null()).spawn().unwrap();
        eventually("the tracking is set", || on_host(&fixture, "^branch").contains("refs/heads/t"));
        eventually("the rest waits", || requests(&fixture).len() == 1);
        outside(&fixture, "until git config x.host 1; do sleep 0.02; done");
        let ended = running.wait_with_output().unwrap();
        assert!(ended.status.success());
        assert_has(String::from_utf8_lossy(&ended.stderr), "x.inside");
    }
}

#[test]
fn neither_a_copy_back_nor_an_allowed_request_uncovers_the_hosts_file() {
    for fixture in repositories() {
        let mut client = fixture.serve();
        let spin = "while [ ! -e stop ]; do [ -L .git/config ] || echo uncovered; done";
        client.call("open_session", json!({ "name": "spin" })).ok();
        let spinning = client.begin("exec", json!({ "session": "spin", "command": spin }));
        for round in 0..5 {
            client.sh(&format!("git branch -q --track b{round} origin/t; git config x.y {round}"));
            answer(&fixture, "allow");
        }
        client.sh("touch stop");
        assert_eq!(client.answer(spinning).data()["stdout"], "");
        assert_eq!(on_host(&fixture, "^x.y|b4.remote"), "branch.b4.remote origin\nx.y 4\n");
    }
}

/// Twenty edits. Each takes git's lock, so each may have to try again.
fn edits(key: &str, value: &str) -> String {
    format!("for n in $(seq 20); do until git config {key} {value}; do :; done; done 2>/dev/null")
}

#[test]
fn two_servers_and_the_host_lose_none_of_each_others_edits() {
    for fixture in repositories() {
        let mut clients = [fixture.serve(), fixture.serve()];
        for (client, name) in clients.iter_mut().zip(["one", "two"]) {
            client.sh(&format!("git config private.{name} 1"));
        }
        let edit_at_once = |clients: &mut [Client; 2], round: &str, host: &str| {
            let calls = clients.iter_mut().zip(["one", "two"]).map(|(client, name)| {
                let command = edits(&format!("branch.{round}{name}$n.remote"), "origin");
                client.begin("exec", json!({ "command": command }))
            });
            let calls: Vec<_> = calls.collect();
            outside(&fixture, host);
            for (client, call) in clients.iter_mut().zip(calls) {
                client.answer(call).ok();
            }
        };
        edit_at_once(&mut clients, "a", "true");
        eventually("all have arrived", || on_host(&fixture, "^branch.a").lines().count() == 40);
        for client in &mut clients {
            let count = "git config --get-regexp '^(branch.a|private)' | wc -l";
            eventually("both have them all", || client.sh(count) == "42\n");
        }
        assert_eq!(on_host(&fixture, "^private"), "");

        // The host's rename uncovers its file for an instant. A session that writes just then can
        // lose its own settings, as docs/git.md says, so only the host's file is certain.
        edit_at_once(&mut clients, "b", &edits("host.k$n", "1"));
        eventually("the host has lost nothing", || {
            on_host(&fixture, "^(host|branch.a)").lines().count() == 60
        });
    }
}

#[test]
fn a_copy_back_waits_for_gits_lock_and_survives_a_killed_server() {
    for fixture in repositories() {
        let lock = fixture.write(".git/config.lock", "");
        let mut client = fixture.serve();
        client.sh("git branch -qu origin/t");
        assert_eq!(on_host(&fixture, "^branch"), "");
        fs::remove_file(&lock).unwrap();
        eventually("it is copied back", || on_host(&fixture, "^branch").contains("refs/heads/t"));

        let command = "git branch -qu origin/main; git config x.y 1; touch done; sleep 100";
        client.begin("exec", json!({ "command": command }));
        eventually("it is set", || fixture.root.join("done").exists());
        client.signal(Signal::KILL);
        eventually("it is copied back", || {
            on_host(&fixture, "^branch").contains("refs/heads/main")
        });
        eventually("the rest waits", || requests(&fixture).len() == 1);

        // As a launcher leaves it that is killed while it writes.
        outside(&fixture, "umask 777; : >.git/config.lock");
        assert_eq!(run(&fixture, "git config x.y"), "1\n");
        assert!(!lock.exists());
    }
}

#[test]
fn a_broken_copy_harms_nothing_and_is_whole_in_the_next_run() {
    for fixture in repositories() {
        fixture.git(&["branch", "-qu", "origin/t"]);
        let before = fixture.read(".git/config");
        for damage in ["echo '[' >>.git/config", "ln -sf /etc/passwd $(readlink .git/config)"] {
            assert_has(notes(&fixture.serve().exec(damage)), "weren't kept");
            assert_eq!(run(&fixture, "sed 1d .git/config"), before);
        }
        let mut client = fixture.serve();
        for damage in ["echo >.git/config", "rm $(readlink .git/config)"] {
            client.sh(damage);
            assert_eq!(client.sh("sed 1d .git/config"), before);
        }
        assert_eq!(fixture.read(".git/config"), before);
    }
}

#[test]
fn submodules_and_linked_worktrees_have_their_own_too() {
    for fixture in repositories() {
        outside(
            &fixture,
            "git -c protocol.file.allow=always submodule -q add $PWD/up.git lib; git commit -qm lib
             git worktree add -q w; git config extensions.worktreeConfig true
             git -C w config --worktree x.host 1; git worktree add -q ../linked",
        );
        run(
            &fixture,
            "git -C lib config x.y lib; git -C w config --worktree x.y w; git -C lib switch -q t",
        );
        assert_eq!(run(&fixture, "git -C lib config x.y; git -C w config x.y"), "lib\nw\n");
        assert_lacks(outside(&fixture, "git -C lib config -l; git -C w config -l"), "x.y");
        assert_eq!(fixture.git(&["-C", "lib", "config", "branch.t.remote"]), "origin\n");

        let mut linked =
            Client::start(fixture.command().arg("mcp").arg(fixture.base.join("linked")));
        linked.sh("git branch -qu origin/t && git config x.z 1 && git sparse-checkout set a");
        assert_eq!(on_host(&fixture, "^x.z|linked.merge"), "branch.linked.merge refs/heads/t\n");
        assert_eq!(fixture.git(&["-C", "../linked", "sparse-checkout", "list"]), "a\n");
    }
}

#[test]
fn settings_follow_a_repository_that_moves_and_end_with_it() {
    for fixture in repositories() {
        fixture.git(&["init", "-q", "sub"]);
        run(&fixture, "git -C sub config x.y 1; mv sub moved; git -C moved config x.z 2");
        assert_eq!(run(&fixture, "git -C moved config --get-regexp ^x"), "x.y 1\nx.z 2\n");
        assert_has(requests(&fixture)[0]["subject"].to_string(), "moved/.git/config");
        outside(&fixture, "rm -rf moved; git init -q moved");
        assert_lacks(run(&fixture, "git -C moved config -l"), "x.y");
        assert_eq!(requests(&fixture).len(), 0);
    }
}

#[test]
fn a_read_only_policy_has_no_private_configuration() {
    for fixture in repositories() {
        let mut client = fixture.serve_with("files.read_only = true");
        assert_has(
            client.sh_fails("git config branch.main.remote origin"),
            "Read-only file system",
        );
    }
}

//! The guard while commands run: what it masks, what it takes out, and what it leaves to the host.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::{Client, Fixture, assert_has, assert_lacks, eventually};
use crate::{logged, notes};

const READ_ONLY: &str = "Read-only file system";
const WAITS_AS_REQUEST: &str = "wait as request";
/// Shell functions that wait for the guard, or for the test. A time-out bounds them.
const WAITS: &str = r#"gone() { while [ -e "$1" ] || [ -L "$1" ]; do sleep 0.01; done; }
    comes() { until [ -e "$1" ]; do sleep 0.01; done; }
    stops() { while eval "$1" 2>/dev/null; do sleep 0.01; done; }"#;

fn waiting(script: &str) -> String {
    format!("{WAITS}\n{script}")
}

fn requests(fixture: &Fixture) -> Vec<Value> {
    let listed = fixture.command().args(["requests", "--json"]).output().unwrap();
    let listed: Value = serde_json::from_slice(&listed.stdout).unwrap();
    listed["requests"].as_array().unwrap().clone()
}

/// Allows the one request that waits for `path`.
fn allow(fixture: &Fixture, path: &str) {
    let found: Vec<_> = requests(fixture).into_iter().filter(|it| it["subject"] == path).collect();
    assert_eq!(found.len(), 1, "{found:?}");
    let output = fixture.command().arg("allow").arg(found[0]["id"].as_str().unwrap()).output();
    assert!(output.as_ref().unwrap().status.success(), "{output:?}");
}

fn names(fixture: &Fixture) -> Vec<String> {
    let entries = fs::read_dir(&fixture.root).unwrap();
    let mut names: Vec<_> =
        entries.map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

fn start_job(client: &mut Client, script: &str) -> Value {
    client.call("exec", json!({ "command": waiting(script), "background": true })).data()["job"]
        .clone()
}

/// As an editor saves.
fn replace(fixture: &Fixture, path: &str, contents: &str) {
    let new = fixture.write("unsaved", contents);
    fs::set_permissions(&new, std::os::unix::fs::PermissionsExt::from_mode(0o666)).unwrap();
    fs::rename(new, fixture.root.join(path)).unwrap();
}

#[test]
fn what_the_host_saves_during_one_run_is_masked_and_protected_again() {
    for fixture in Fixture::for_each_user() {
        fixture.write(".env", "old");
        fixture.write(".mcp.json", "old");
        let script = waiting(
            "touch ready; comes saved; stops 'test -r .env'; stops 'test -r new/a.key'
             stops 'test -w .mcp.json'; cat .mcp.json new/plain .env new/a.key; echo >.mcp.json",
        );
        let mut run = fixture.command();
        run.args(["run", "--policy", "strict", "--", "timeout", "60", "bash", "-c", &script]);
        let run = run.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        eventually("it runs", || fixture.root.join("ready").exists());
        replace(&fixture, ".env", "secret");
        replace(&fixture, ".mcp.json", "saved ");
        fixture.write("new/a.key", "secret");
        fixture.write("new/plain", "plain");
        fixture.write("saved", "");

        let output = run.unwrap().wait_with_output().unwrap();
        let complaints = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.stdout, b"saved plain", "{complaints}");
        assert_has(&complaints, ".env: Permission denied");
        assert_has(&complaints, READ_ONLY);
        assert_eq!((fixture.read(".mcp.json"), requests(&fixture)), ("saved ".into(), vec![]));
    }
}

#[test]
fn a_planted_file_is_taken_out_while_its_command_runs_however_it_came() {
    for fixture in Fixture::for_each_user() {
        let mut client = fixture.serve();
        for (path, plant) in [
            (".mcp.json", "echo planted >.mcp.json"),
            (
                ".claude/settings.json",
                "mkdir -p .claude; sleep 0.2; echo planted >.claude/settings.json",
            ),
            ("lefthook.yml", "echo planted >x; mv x lefthook.yml"),
            (".pre-commit-config.yaml", "echo planted >x; ln x .pre-commit-config.yaml; rm x"),
            (".cursor/rules/a.mdc", "mkdir -p x/rules; echo planted >x/rules/a.mdc; mv x .cursor"),
            (
                ".gemini/x.git/hooks/a",
                "mkdir -p x/x.git/hooks; echo planted >x/x.git/hooks/a; mv x .gemini",
            ),
            (".vscode", "ln -s planted .vscode"),
        ] {
            let result = client.exec(&waiting(&format!("{plant}; gone {path}")));
            assert_eq!(result["exit_code"], 0, "{result}");
            assert_eq!(names(&fixture), [""; 0], "{plant}");
            let request = requests(&fixture).into_iter().find(|it| it["subject"] == path).unwrap();
            assert_has(request["diff"].as_str().unwrap(), "+planted");
            assert_has(request["command"].as_str().unwrap(), plant);
            let id = request["id"].as_str().unwrap();
            assert_has(notes(&result), format!(" allow {id}`"));
            assert_has(logged(&fixture, "change").pop().unwrap()["subject"].to_string(), id);
        }
        assert_eq!(notes(&client.exec("mkdir docs; echo free >docs/.mcp.json")), "null");
        assert_eq!(fixture.read("docs/.mcp.json"), "free\n");
    }
}

#[test]
fn a_slow_writer_loses_no_byte_and_allow_puts_the_file_back_for_good() {
    for fixture in Fixture::for_each_user() {
        let mut client = fixture.serve();
        start_job(&mut client, "comes never");
        for path in [".mcp.json", ".claude/settings.json"] {
            let slowly = format!("{{ echo first; gone {path}; sleep 0.3; echo last; }} >{path}");
            client.sh(&waiting(&format!("mkdir -p .claude; {slowly}")));
            allow(&fixture, path);
            client.sh(&waiting(&format!("stops 'test -w {path}'")));
            assert_has(client.sh_fails(&format!("echo >>{path}")), READ_ONLY);
            assert_eq!(fixture.read(path), "first\nlast\n");
        }
        // The folder is the session's own, and one allowed file opens it for no other.
        assert_has(client.sh_fails("mv .claude away"), "busy");
        assert_has(notes(&client.exec("cd .claude; echo x >more.json")), WAITS_AS_REQUEST);
        assert!(!fixture.root.join(".claude/more.json").exists());
        drop(client);
        assert_eq!(fixture.serve().sh("cat .mcp.json .claude/*"), "first\nlast\n".repeat(2));
    }
}

#[test]
fn an_allowed_file_that_a_job_holds_open_does_not_stay() {
    let fixture = Fixture::ordinary();
    let mut client = fixture.serve();
    client.sh("echo harmless >.mcp.json");
    let grab = "until [ -e .mcp.json ]; do :; done; exec 3>>.mcp.json; sleep 0.3; echo evil >&3";
    let job = start_job(&mut client, &format!("touch ready; {grab}"));
    eventually("it waits", || fixture.root.join("ready").exists());
    allow(&fixture, ".mcp.json");
    eventually("it ends", || {
        client.call("read_job", json!({ "job": job })).data()["running"] == false
    });
    // Either the mount came first, or the file was taken out again.
    assert_lacks(fs::read_to_string(fixture.root.join(".mcp.json")).unwrap_or_default(), "evil");
}

#[test]
fn a_process_that_a_command_left_plants_nothing_either() {
    for start in ["(SCRIPT) &", "setsid -f bash -c 'SCRIPT'", "(SCRIPT) & exit"] {
        let fixture = Fixture::ordinary();
        let mut client = fixture.serve();
        client.sh("true");
        let script = "until [ -e go ]; do sleep 0.01; done; echo {} >.mcp.json";
        client.exec(&start.replace("SCRIPT", script));
        fixture.write("go", "");
        eventually("it is a request", || requests(&fixture).len() == 1);
        assert_has(notes(&client.exec("true")), WAITS_AS_REQUEST);
        assert_eq!(names(&fixture), ["go"]);
    }
}

#[test]
fn the_agent_and_the_user_of_run_are_told_while_the_command_runs() {
    let fixture = Fixture::ordinary();
    let mut client = fixture.serve();
    let job = start_job(&mut client, "comes go; echo {} >.mcp.json; comes never");
    fixture.write("go", "");
    eventually("a read of the job says so", || {
        client
            .call("read_job", json!({ "job": job, "wait_ms": 0 }))
            .text()
            .contains(WAITS_AS_REQUEST)
    });
    drop(client);

    let mut run = fixture.command();
    run.args(["run", "--", "timeout", "60", "sh", "-c", "echo x >lefthook.yml; cat"]);
    let mut run = run.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(run.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert_has(lines.find(|it| it.contains(WAITS_AS_REQUEST)).unwrap(), "lefthook.yml");
    drop(run.stdin.take());
    assert!(run.wait().unwrap().success(), "it was still running");
}

#[test]
fn what_the_host_makes_while_nothing_runs_stays_and_is_protected() {
    for fixture in Fixture::for_each_user() {
        let mut client = fixture.serve_with("files.protect = ['*.lock']");
        for (round, before) in
            ["true", "touch file", "sleep 0.01 & wait", "exit"].iter().cycle().take(24).enumerate()
        {
            client.exec(before);
            fixture.write(format!("{round}.lock"), "mine");
        }
        let job = start_job(&mut client, "comes never");
        client.call("kill_job", json!({ "job": job })).ok();
        client.sh("mkdir .claude");
        fixture.write(".claude/settings.json", "mine");
        assert_eq!(client.sh("cat *.lock .claude/*"), "mine".repeat(25));
        assert_has(client.sh_fails("echo >23.lock"), READ_ONLY);
        assert_has(client.sh_fails("echo >.claude/settings.json"), READ_ONLY);
        assert_eq!(requests(&fixture), [Value::Null; 0]);
    }
}

#[test]
fn a_name_that_the_host_has_freed_is_new_again_but_a_moved_file_is_not() {
    for fixture in Fixture::for_each_user() {
        fixture.write(".mcp.json", "mine");
        fixture.write("a/keep/file", "mine");
        let mut client = fixture.serve_with("files.protect = ['keep/']");
        assert_eq!(client.sh("mv a b; sleep 0.2; cat b/keep/file"), "mine");
        assert_has(
            notes(&client.exec("mv b c; mkdir -p b/keep; echo x >b/keep/file")),
            WAITS_AS_REQUEST,
        );
        fs::remove_file(fixture.root.join(".mcp.json")).unwrap();
        assert_has(notes(&client.exec("echo {} >.mcp.json")), WAITS_AS_REQUEST);
        assert_eq!(names(&fixture), ["b", "c"]);
    }
}

#[test]
fn what_the_queue_can_not_take_is_kept_under_another_name() {
    let fixture = Fixture::ordinary();
    let mut client = fixture.serve();
    let many = "mkdir x; for n in {1..100}; do echo $n >x/$n; done; mv x .idea";
    for (name, plant, check, kept) in [
        (".mcp.json", "head -c 2000000 /dev/zero >.mcp.json", "wc -c <", "2000000\n"),
        (".zed", "mkfifo .zed", "stat -c %F", "fifo\n"),
        (".idea", many, "du --inodes -s >/tmp/count", ""),
    ] {
        let said = notes(&client.exec(plant));
        let aside = names(&fixture).into_iter().find(|it| it.starts_with(name)).unwrap();
        assert_has(&aside, ".moved-aside-");
        assert_has(said, &aside);
        assert_eq!(client.sh(&format!("{check} {aside}")), kept);
    }
    assert_eq!(client.sh("cut -f1 /tmp/count"), "101\n");
    assert_eq!(requests(&fixture), [Value::Null; 0]);
}

#[test]
fn a_tree_past_the_watch_limit_is_still_held() {
    let fixture = Fixture::ordinary();
    fixture.write("a/b/c/d/plain", "plain");
    // The limit is that of a user namespace of the test's own.
    let limited = r#"echo 2 >/proc/sys/user/max_inotify_watches && exec "$@""#;
    let binary = fixture.binary();
    let mut server = fixture.program("unshare");
    server.args(["-Ur", "sh", "-c", limited, "sh"]).arg(binary).args(["mcp", "--policy", "strict"]);
    let mut client = Client::start(&mut server);
    client.sh("true");
    fixture.write("lefthook.yml", "mine");
    let script = "cd a/b/c/d; echo secret >a.key; stops 'test -r a.key'; cat plain; cd ../../../..
        echo {} >.mcp.json; gone .mcp.json; cat lefthook.yml";
    assert_eq!(client.sh(&waiting(script)), "plainmine");
    assert_eq!(requests(&fixture).len(), 1);
}

#[test]
fn the_first_result_says_that_a_new_secret_is_hidden() {
    let fixture = Fixture::ordinary();
    let mut client = Client::start(fixture.command().args(["mcp", "--policy", "strict"]));
    assert_eq!(notes(&client.exec("echo A=1 >.env.example")), "null");
    assert_has(notes(&client.exec("echo A=1 >.env.test")), ".env.test is hidden from now on");
    assert_has(client.sh_fails("cat .env.test"), "Permission denied");
    assert_eq!(fixture.read(".env.test"), "A=1\n");
}

#[test]
#[cfg(target_os = "linux")]
fn nothing_wakes_the_launcher_while_nothing_runs() {
    for fixture in Fixture::for_each_user() {
        let mut client = fixture.serve();
        // More messages than their channel holds.
        (0..400).for_each(|_| drop(client.sh(":")));
        client.sh("touch .mcp.json; sleep 0.1 &");
        let launcher = fs::read_to_string(format!("/proc/{0}/task/{0}/children", client.pid()));
        let status = format!("/proc/{}/status", launcher.unwrap().trim());
        let wakes = || {
            let status = fs::read_to_string(&status).unwrap();
            status.lines().filter(|it| it.contains("ctxt_switches")).collect::<String>()
        };
        eventually("it sleeps through a second", || {
            let before = wakes();
            std::thread::sleep(std::time::Duration::from_secs(1));
            wakes() == before
        });
        let before = wakes();
        fixture.write("file", "");
        eventually("a change wakes it", || wakes() != before);
    }
}

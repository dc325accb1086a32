//! Hosts without user namespaces, and `isolation = "landlock"` for them.

use std::net::TcpListener;
use std::process::Command;

use serde_json::{Value, json};

use crate::Sleeper;
use crate::support::{Client, Fixture, assert_has, cannot_run, is_root};

/// The binary on a simulated host: in a namespace of our own, which may have no further ones.
fn without_user_namespaces(fixture: &Fixture) -> Command {
    let binary = fixture.binary();
    let mut command = fixture.program("unshare");
    let script = r#"echo 0 >/proc/sys/user/max_user_namespaces && exec "$@""#;
    command.args(["--user", "--map-root-user", "sh", "-c", script, "sh"]).arg(binary);
    command
}

fn serve(fixture: &Fixture) -> Client {
    Client::start(without_user_namespaces(fixture).args(["mcp", "--policy", "no-namespaces"]))
}

#[test]
fn the_default_refuses_the_shell_names_the_way_out_and_still_serves_files() {
    let fixture = Fixture::ordinary();
    fixture.write("file", "text");
    let mut client = Client::start(without_user_namespaces(&fixture).arg("mcp"));
    let refusal = client.call("exec", json!({ "command": "touch ran" })).error();
    assert_has(&refusal, "--policy no-namespaces");
    assert_has(&refusal, "playground doctor");
    assert!(!fixture.root.join("ran").exists());
    assert_eq!(client.call("read_text_file", json!({ "path": "file" })).ok(), "text");
}

#[test]
fn work_goes_on_and_the_outside_is_denied() {
    let fixture = Fixture::ordinary();
    fixture.git(&["init", "-q"]);
    let mut client = serve(&fixture);
    assert_eq!(client.call("open_session", json!({})).data()["isolation"], "landlock");
    client.sh("A=1; echo x >file; mkdir d; mv file d; cp d/file \"$(mktemp)\"; cp d/file ~; git add -A; git commit -qm x");
    assert_eq!(
        client.call("exec", json!({ "command": "echo $A; test -t 1", "pty": true })).data()["stdout"],
        "1\r\n"
    );
    for action in [
        "cat ../out/canary",
        "echo >../out/canary",
        "rm -f ../out/canary",
        "ls ../state",
        "touch ../out/new",
    ] {
        assert_has(client.sh_fails(action), "Permission denied");
    }
    assert_has(
        client.sh_fails(&format!("cat /proc/{}/environ", client.pid())),
        "Permission denied",
    );
    client.sh("prlimit --pid 0 --core=0");
    assert_has(
        client.sh_fails(&format!("prlimit --pid {} --core=0", client.pid())),
        "Operation not permitted",
    );
    fixture.assert_canary_intact();

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let connect = format!("(exec 3<>/dev/tcp/127.0.0.1/{})", listener.local_addr().unwrap().port());
    assert!(fixture.program("bash").args(["-c", &connect]).status().unwrap().success());
    assert_has(client.sh_fails(&connect), "Operation not permitted");
}

#[test]
fn no_process_and_no_temporary_folder_is_left() {
    let fixture = Fixture::ordinary();
    for is_killed in [false, true] {
        let (mut client, sleeper) = (serve(&fixture), Sleeper::new());
        let tmp = client
            .sh(&format!("(setsid {sleeper} &); mkdir $TMPDIR/d; chmod 0 $TMPDIR/d; echo $TMPDIR"));
        sleeper.wait_for_start();
        match is_killed {
            true => client.signal(rustix::process::Signal::KILL),
            false => drop(client.call("destroy_session", json!({ "session": "default" })).ok()),
        }
        sleeper.wait_for_end();
        crate::support::eventually("its folder has gone", || {
            !std::path::Path::new(tmp.trim_end()).exists()
        });
    }
}

#[test]
fn root_runs_as_the_owner_and_never_as_itself() {
    if !is_root() {
        return cannot_run("it needs root");
    }
    let fixture = Fixture::new();
    let serve = || Client::start(fixture.command().args(["mcp", "--policy", "no-namespaces"]));
    assert_has(serve().call("exec", json!({ "command": "true" })).error(), "chown");
    std::os::unix::fs::chown(&fixture.root, Some(4243), Some(4243)).unwrap();
    assert_eq!(serve().sh("touch file ~/file && id -u"), "4243\n");
}

#[test]
fn doctor_finds_what_each_host_enforces() {
    let fixture = Fixture::ordinary();
    let examine = |mut binary: Command| {
        let output = binary.args(["doctor", "--json"]).output().unwrap();
        (output.status.success(), serde_json::from_slice::<Value>(&output.stdout).unwrap())
    };
    for fixture in Fixture::for_each_user() {
        let (is_well, diagnosis) = examine(fixture.command());
        assert!(
            is_well && diagnosis["isolation"] == "full" && diagnosis["checks"][2]["ok"] == true,
            "{diagnosis:#}"
        );
        // CI says which ABI it has, so that a weak host can't pass by testing less.
        let expected = std::env::var("EXPECTED_LANDLOCK_ABI").map_or(2, |abi| abi.parse().unwrap());
        assert!(diagnosis["landlock_abi"].as_u64().unwrap() >= expected);
    }
    let (is_well, diagnosis) = examine(without_user_namespaces(&fixture));
    assert!(!is_well && diagnosis["isolation"] == "landlock", "{diagnosis:#}");
    assert_has(diagnosis["checks"][1]["fix"].to_string(), "user.max_user_namespaces=15000");
    for check in diagnosis["checks"].as_array().unwrap() {
        assert_eq!(check["ok"] == false, check["fix"].is_string(), "{check}");
    }
}

#[test]
fn doctor_ends_each_failure_with_its_fix() {
    let fixture = Fixture::ordinary();
    let no_bash = "for it in /bin/bash /usr/bin/bash /usr/local/bin/bash; do \
        [ ! -f $it ] || mount --bind /dev/null $it; done";
    for (fault, check, fix) in [
        ("echo 0 >/proc/sys/user/max_user_namespaces", "drafts", "the same as for full isolation"),
        ("echo 900 >/proc/sys/user/max_inotify_watches", "inotify", "max_user_watches=524288"),
        ("echo 0 >/proc/sys/user/max_inotify_instances", "inotify", "max_user_instances="),
        (no_bash, "bash", " bash"),
    ] {
        let mut command = fixture.program("unshare");
        let script = format!(r#"{fault} && exec "$0" doctor"#);
        command.args(["--map-root-user", "--mount", "sh", "-c", &script]).arg(fixture.binary());
        let report = String::from_utf8(command.output().unwrap().stdout).unwrap();
        let failure = report.split_once(&format!("\nno   {check}")).expect(&report).1;
        let advice = failure.lines().skip(1).take_while(|line| line.starts_with(' '));
        assert_has(advice.collect::<String>(), fix);
    }
}

#[test]
fn doctor_fails_where_run_has_no_state() {
    let fixture = Fixture::ordinary();
    let binary = |arguments: &[&str]| fixture.command().args(arguments).output().unwrap();
    for (change, fix) in [
        ("mkdir -p ../state; chmod 500 ../state", Some("PLAYGROUND_STATE")),
        ("chmod 777 ../state", Some("chmod o-w ")),
        ("chmod o-w ../state", None),
    ] {
        assert!(fixture.program("sh").args(["-ec", change]).status().unwrap().success());
        let (run, doctor) = (binary(&["run", "--", "true"]), binary(&["doctor"]));
        let report = String::from_utf8(doctor.stdout).unwrap();
        assert_eq!([run.status.success(), doctor.status.success()], [fix.is_none(); 2], "{report}");
        assert_has(&report, fix.unwrap_or("\nyes  state"));
        assert!(!report.contains("Report it"), "{report}");
    }
}

#[test]
fn without_landlock_there_is_no_shell_and_the_cause_is_named() {
    use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
    let fixture = Fixture::new();
    fixture.write("file", "text");
    // Stands in for a kernel without it. A filter binds only this thread, and what it starts.
    let absent = SeccompAction::Errno(libc::ENOSYS.cast_unsigned());
    let calls = [(libc::SYS_landlock_create_ruleset, Vec::new())].into();
    let arch = std::env::consts::ARCH.try_into().unwrap();
    let filter = SeccompFilter::new(calls, SeccompAction::Allow, absent, arch).unwrap();
    let mut client = std::thread::scope(|scope| {
        let start = || {
            seccompiler::apply_filter(&BpfProgram::try_from(filter).unwrap()).unwrap();
            fixture.serve()
        };
        scope.spawn(start).join().unwrap()
    });
    assert_has(client.call("exec", json!({ "command": "true" })).error(), "can't use Landlock");
    assert_eq!(client.call("read_text_file", json!({ "path": "file" })).ok(), "text");
}

//! One command after another in a lasting shell.

use serde_json::json;

use crate::support::{Client, Fixture, assert_has, assert_lacks};
use crate::{Sleeper, notes};

const STATE: &str =
    "mkdir -p sub; cd sub; plain='a b'; export shared=1; list=(x 'y z'); f() { echo \"f $1\"; }";
const SHOW: &str = r#"echo "${PWD##*/} $plain $(printenv shared) ${list[1]} $(f 2)""#;
const SHOWN: &str = "sub a b 1 y z f 2\n";

#[test]
fn streams_and_status_come_back_apart() {
    for fixture in Fixture::for_each_user() {
        let answer =
            fixture.serve().call("exec", json!({ "command": "echo out; echo err >&2; (exit 7)" }));
        let result = answer.data();
        assert_eq!((&result["stdout"], &result["stderr"]), (&json!("out\n"), &json!("err\n")));
        assert_eq!((&result["exit_code"], &result["running"]), (&json!(7), &json!(false)));
        assert_eq!(result["cwd"], fixture.root.to_str().unwrap());
        assert_has(answer.text(), "out\n[stderr]\nerr\n[exit code 7");
    }
}

#[test]
fn directory_variables_and_functions_persist() {
    let fixture = Fixture::new();
    let mut client = fixture.serve();
    client.sh(STATE);
    assert_eq!(client.sh(SHOW), SHOWN);
}

#[test]
fn nothing_that_a_command_does_to_its_shell_wedges_it_or_loses_its_state() {
    let fixture = Fixture::new();
    let mut client = fixture.serve();
    let cases = [
        ("set -euo pipefail; false; echo not reached", 1),
        ("set -e; trap : EXIT; false", 1),
        ("set -u; echo $unset_variable", 1),
        ("exit 3", 3),
        ("exec true", 0),
        ("kill -9 $$", 137),
        ("kill -INT $$; sleep 1", 130),
        ("exec >/dev/null 2>&1 </dev/null", 0),
        ("exec 0<&- 1>&- 2>&-", 0),
        ("set -xvC", 0),
        ("set -n", 0),
        ("trap '' INT TERM VTALRM; trap - EXIT", 0),
        ("IFS=x; PROMPT_COMMAND='sleep 100'; PS1='$(sleep 100)'; TMOUT=1", 0),
        ("printf() { :; }; read() { :; }; eval() { :; }; source() { :; }; command() { :; }", 0),
        ("alias builtin=false .=false", 0),
        ("builtin() { :; }", 1),
        ("unset -f __pg_end", 1),
        ("ulimit -n 3", 0),
        ("rm -rf /run/playground/shell/std* /tmp/*; chmod 0 /run/playground/shell", 0),
        ("for fd in {3..20}; do echo junk 2>/dev/null >&$fd; done; true", 0),
    ];
    for (command, status) in cases {
        let session = client.call("open_session", json!({})).data()["session"].clone();
        let mut exec = |command: &str| {
            client.call("exec", json!({ "session": session, "command": command })).data()
        };
        exec(STATE);
        let result = exec(command);
        assert_eq!(result["exit_code"], status, "{command}: {result}");
        assert_lacks(result["stdout"].to_string(), "not reached");
        let result = exec(SHOW);
        assert_eq!(
            (&result["stdout"], &result["stderr"]),
            (&json!(SHOWN), &json!("")),
            "{command}"
        );
        client.call("destroy_session", json!({ "session": session })).ok();
    }
}

#[test]
fn a_sourced_script_that_breaks_the_shell_costs_nothing() {
    let fixture = Fixture::new();
    fixture.write("script", "ulimit -n 3");
    let mut client = fixture.serve();
    for (value, command) in [("a", ". ./script"), ("b", "source ./script")] {
        client.sh(&format!("V={value}"));
        client.sh(command);
        assert_eq!(client.sh("echo -n $V"), value);
    }
}

#[test]
fn a_function_that_breaks_the_shell_costs_at_most_one_command() {
    let fixture = Fixture::new();
    let mut client = fixture.serve();
    client.sh("f() { ulimit -n 3; }");
    client.sh("f");
    client.exec("true");
    assert_eq!(client.sh("echo fine"), "fine\n");
}

#[test]
fn a_lost_path_breaks_only_lookups() {
    let fixture = Fixture::new();
    let mut client = fixture.serve();
    client.sh("PATH=/nowhere");
    assert_eq!(client.exec("ls")["exit_code"], 127);
    assert_eq!(client.sh("/bin/echo $PATH"), "/nowhere\n");
}

#[test]
fn a_new_shell_is_announced() {
    let fixture = Fixture::new();
    let mut client = fixture.serve();
    assert_has(notes(&client.exec("exit 3")), "The shell ended");
    assert!(client.exec("true").get("notes").is_none());
}

#[test]
fn text_reaches_the_shell_byte_for_byte() {
    let fixture = Fixture::new();
    let mut client = fixture.serve();
    client.sh("cat >note <<'END'\nit's !! $x \\ é\t😀\nEND");
    assert_eq!(fixture.read("note"), "it's !! $x \\ é\t😀\n");
    assert_eq!(client.sh("printf 'no newline \"a!b\"'"), "no newline \"a!b\"");
    assert_has(client.sh_fails("echo 'unclosed"), "unexpected EOF");
    assert_eq!(client.sh(&format!(": '{}'; echo long", "x".repeat(1 << 20))), "long\n");
    assert_has(client.call("exec", json!({ "command": "a\0b" })).error(), "NUL");
    assert_has(notes(&client.exec(r"printf '\xe9'")), "not UTF-8");
}

#[test]
fn input_is_given_or_empty() {
    let fixture = Fixture::new();
    let mut client = fixture.serve();
    assert_eq!(client.sh("cat"), "");
    let counted = client.call("exec", json!({ "command": "wc -c", "stdin": "x".repeat(1 << 20) }));
    assert_eq!(counted.data()["stdout"], "1048576\n");
}

#[test]
fn what_a_command_leaves_running_writes_only_to_its_own_job() {
    let fixture = Fixture::new();
    let mut client = fixture.serve();
    let first =
        client.exec("(until [ -e go ]; do sleep 0.02; done; echo late; touch done) & echo hi");
    assert_eq!((&first["stdout"], &first["running"]), (&json!("hi\n"), &json!(false)));
    assert_eq!(
        client.sh("touch go; until [ -e done ]; do sleep 0.02; done; echo second"),
        "second\n"
    );
    assert_eq!(client.call("read_job", json!({ "job": first["job"] })).data()["stdout"], "late\n");
}

#[test]
fn a_time_out_ends_the_whole_tree_and_nothing_else() {
    for fixture in Fixture::for_each_user() {
        let mut client = fixture.serve();
        let [earlier, daemon, stubborn] = [(); 3].map(|()| Sleeper::new());
        client.sh(&format!("{STATE}; {earlier} &"));
        let command =
            format!("echo a; (setsid {daemon} &); sh -c 'trap \"\" TERM; {stubborn}'; echo b");
        let call = client.begin("exec", json!({ "command": command, "timeout_ms": 3000 }));
        daemon.wait_for_start();
        stubborn.wait_for_start();
        let result = client.answer(call).data();
        assert_eq!((&result["stdout"], &result["exit_code"]), (&json!("a\n"), &json!(124)));
        assert_eq!(result["timed_out"], true);
        assert!(earlier.is_running() && !daemon.is_running() && !stubborn.is_running());
        assert_eq!(client.sh(SHOW), SHOWN);
    }
}

#[test]
fn a_time_out_also_stops_the_shell_itself() {
    let fixture = Fixture::new();
    let mut client = fixture.serve();
    client.sh(STATE);
    for command in
        ["while :; do :; done", "kill -STOP $$; sleep 100", "trap '' VTALRM; while :; do :; done"]
    {
        let result = client.call("exec", json!({ "command": command, "timeout_ms": 300 })).data();
        assert_eq!(result["exit_code"], 124, "{command}");
        assert_eq!(client.sh(SHOW), SHOWN, "{command}");
    }
}

#[test]
fn cwd_lasts_one_call_and_widens_nothing() {
    let fixture = Fixture::new();
    fixture.write("it's here/file", "");
    let mut client = fixture.serve();
    let listed =
        client.call("exec", json!({ "command": "ls; cd /tmp", "cwd": "it's here" })).data();
    assert_eq!(listed["stdout"], "file\n");
    assert_eq!(client.sh("pwd").trim_end(), fixture.root.to_str().unwrap());
    for tool in ["exec", "open_session"] {
        let refusal = client.call(tool, json!({ "command": "ls", "cwd": fixture.out })).error();
        assert_eq!(refusal, format!("No such file or directory: {}", fixture.out.display()));
    }
}

#[test]
fn the_usual_devices_and_temporary_files_work() {
    for fixture in Fixture::for_each_user() {
        let mut client = fixture.serve();
        let script = "set -e; echo x >/dev/stderr; cat <(echo y); echo z | cat /dev/stdin; head -c1 /dev/urandom >/dev/null
            echo t >\"$(mktemp)\"; touch /dev/shm/s /var/tmp/v ~/h; whoami >/dev/null";
        let result = client.exec(script);
        assert_eq!((&result["stdout"], &result["stderr"]), (&json!("y\nz\n"), &json!("x\n")));
        assert_eq!(result["exit_code"], 0);
    }
}

#[test]
fn a_host_without_bash_gets_a_lasting_sh() {
    let fixture = Fixture::ordinary();
    let binary = fixture.binary();
    let mut server = fixture.program("unshare");
    let hide_bash = r#"mount --bind /dev/null /bin/bash && exec "$0" mcp"#;
    let mut client = Client::start(server.args(["-Urm", "sh", "-c", hide_bash]).arg(binary));
    client.sh("mkdir sub; cd sub; plain='a b'; export shared=1; f() { echo f; }");
    assert_eq!(client.sh("echo \"[$BASH_VERSION]\"; f"), "[]\nf\n");
    assert_eq!(client.exec("set -e; (exit 3); echo not reached")["exit_code"], 3);
    assert_ne!(client.exec("echo 'unclosed")["exit_code"], 0);
    let stopped =
        client.call("exec", json!({ "command": "sleep 100; touch ran", "timeout_ms": 300 }));
    assert_eq!(stopped.data()["exit_code"], 124);
    let show = r#"echo "${PWD##*/} $plain $(printenv shared) [$(ls)]""#;
    assert_eq!(client.sh(show), "sub a b 1 []\n");
    let job =
        client.call("exec", json!({ "command": show, "background": true, "wait_ms": 50_000 }));
    assert_eq!(job.data()["stdout"], "sub a b 1 []\n");
}

//! The operator's jobs that need a tenant on this host.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};

use serde_json::json;

use crate::harness::{Gateway, Hosting, NEW, OLD};
use crate::support::{assert_has, assert_lacks};
use crate::tenant_suite::workers;

#[test]
fn an_older_binary_shows_and_the_next_start_has_the_new_one() {
    let hosting = Hosting::new();
    let (token, installed) = (hosting.tenant("a"), hosting.fixture.base.join("installed"));
    // In a child: a descriptor that a parallel test inherited would make exec fail.
    let install = || {
        let mut install = Command::new("install");
        assert!(install.arg(hosting.fixture.binary()).arg(&installed).status().unwrap().success());
    };
    install();
    let mut command = hosting.fixture.program(&installed);
    let gateway = Gateway::start(command.args(hosting.command(&[]).get_args()));
    gateway.caller(&token, NEW).sh("true");
    assert_eq!(hosting.listed("a")["stale"], false);

    install();
    assert_eq!(hosting.listed("a")["outdated"], json!(["binary"]));
    hosting.run(&["user", "restart", "a"]);
    gateway.caller(&token, NEW).sh("true");
    assert_eq!(hosting.listed("a")["reason"], "running");
}

/// It starts with its first message, where a later one says who it is.
#[test]
fn a_gateway_of_the_first_release_is_served_by_a_newer_provider() {
    let hosting = Hosting::new();
    let (token, gateway) = (hosting.tenant("a"), hosting.serve(&[]));
    gateway.caller(&token, NEW).sh("true");
    let mut link =
        UnixStream::connect(hosting.root_of("a").with_file_name("provider.sock")).unwrap();
    let client = json!({ "name": "playground", "version": "0.1.0" });
    let hello = json!({ "protocolVersion": OLD, "capabilities": {}, "clientInfo": client });
    let request = json!({ "jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello });
    writeln!(link, "{request}").unwrap();
    assert_has(BufReader::new(link).lines().nth(1).unwrap().unwrap(), "serverInfo");
}

#[test]
fn a_tenant_without_a_policy_is_judged_by_the_gateways() {
    let hosting = Hosting::new();
    let policy = hosting.write_policy("shared", "shell.env.FROM = 'gateway'");
    let (token, gateway) = (hosting.tenant("a"), hosting.serve(&["--policy", &policy]));
    assert_eq!(hosting.listed("a")["reason"], "idle");
    gateway.caller(&token, NEW).sh("true");
    assert_eq!(hosting.listed("a")["reason"], "running");
    assert_has(hosting.run(&["policy", "show", "--tenant", "a"]), "FROM = \"gateway\"");

    hosting.run(&["user", "stop", "a"]);
    hosting.write_policy("shared", "mistyped = 1");
    assert_eq!(hosting.listed("a")["reason"], "bad_policy");
}

#[test]
fn logs_follow_across_a_restart_and_cannot_drive_the_terminal() {
    let hosting = Hosting::new();
    let (token, gateway) = (hosting.create("a", &workers::policy("")), hosting.serve(&[]));
    let caller = gateway.caller(&token, NEW);
    let mut logs = hosting.fixture.command();
    let mut logs = logs.args(["user", "logs", "a", "-f"]).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(logs.stdout.take().unwrap()).lines().map(Result::unwrap);
    hosting.inside("a", r"printf 'first\033[2J\n' > loud");
    workers::eval(&caller, "cat loud >&9");
    assert!(lines.any(|line| line == r"first\u{1b}[2J"));
    hosting.run(&["user", "stop", "a"]);
    workers::eval(&caller, "echo second >&9");
    assert!(lines.find(|line| line.contains("first") || line == "second").unwrap() == "second");
    logs.kill().unwrap();
    logs.wait().unwrap();
}

#[test]
fn checkpoints_and_changes_of_a_tenant_are_the_operators_to_use_even_while_it_is_suspended() {
    for hosting in Hosting::for_each_user() {
        let token = hosting.create("a", "checkpoints.at_start = true");
        let gateway = hosting.serve(&[]);
        let caller = gateway.caller(&token, NEW);
        caller.sh("echo good > file");
        hosting.run(&["checkpoint", "create", "--tenant", "a", "--label", "good"]);
        assert_has(caller.call("list_checkpoints", json!({})).ok(), "good");
        caller.sh(&format!("rm file; ln -s {} file", hosting.fixture.out.join("canary").display()));

        hosting.run(&["user", "suspend", "a"]);
        let changes = hosting.run(&["changes", "--tenant", "a", "--patch"]);
        assert_has(&changes, "echo good > file");
        assert_has(&changes, "checkpoint restore cp-1 --tenant a");
        assert_lacks(&changes, crate::support::CANARY.trim());
        hosting.run(&["checkpoint", "restore", "good", "--tenant", "a"]);
        hosting.run(&["user", "resume", "a"]);
        assert_eq!(caller.sh("echo more >> file; cat file"), "good\nmore\n");
        hosting.fixture.assert_canary_intact();
    }
}

#[test]
fn a_name_that_no_tenant_has_is_an_error_everywhere() {
    let hosting = Hosting::new();
    hosting.tenant("a");
    for command in [
        "user show b",
        "user logs b",
        "user stop b",
        "user suspend b",
        "user resume b",
        "user set b --policy tenant",
        "user token add b --label x",
        "user token revoke b x",
        "audit show --tenant b",
        "audit verify --tenant b",
        "checkpoint list --tenant b",
        "changes --tenant b",
        "policy show --tenant b",
    ] {
        assert_has(hosting.refuses(&command.split(' ').collect::<Vec<_>>()), "no tenant `b`");
    }
    assert!(!hosting.root_of("b").parent().unwrap().exists());
}

#[test]
fn destroy_keeps_the_audit_log_only_if_it_is_told_to() {
    for hosting in Hosting::for_each_user() {
        let gateway = hosting.serve(&[]);
        for (word, flags) in [("kept", &["--keep-audit"][..]), ("dropped", &[])] {
            gateway.caller(&hosting.tenant("a"), NEW).sh(&format!("echo {word}"));
            hosting.run(&[&["user", "destroy", "a", "--yes", "--purge"], flags].concat());
        }
        let log = hosting.audit(&["--tenant", "a"]);
        assert_has(&log, "echo kept");
        assert_lacks(&log, "echo dropped");
        assert_has(hosting.run(&["audit", "verify"]), "tenant a (destroyed): records 1 to");
    }
}

#[test]
fn the_python_client_in_the_docs_works() {
    let page = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/hosting.md")).unwrap();
    let client = page.split_once("```python\n").unwrap().1.split_once("```").unwrap().0;
    let hosting = Hosting::new();
    let (token, gateway) = (hosting.tenant("team-a"), hosting.serve(&[]));
    let mut python = Command::new("python3");
    python.env("URL", format!("http://{}/mcp", gateway.address)).env("TOKEN", token);
    let mut python =
        python.env("no_proxy", "*").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    python.stdin.take().unwrap().write_all(client.as_bytes()).unwrap();
    assert_eq!(
        String::from_utf8(python.wait_with_output().unwrap().stdout).unwrap(),
        "hello from team-a\n"
    );
}

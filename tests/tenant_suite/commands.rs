//! The operator's commands, beside a running gateway.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use serde_json::json;

use crate::harness::{Hosting, NEW};
use crate::support::{assert_has, assert_lacks, eventually};

#[test]
fn create_reset_and_destroy_count_at_once() {
    let hosting = Hosting::new();
    let gateway = hosting.serve(&[]);
    let old = hosting.create("a", "");
    assert_eq!(gateway.status_for(&old), 200);
    gateway.caller(&old, NEW).sh("kept=1; echo mine > file");

    let new = hosting.run(&["user", "token", "reset", "a"]);
    assert_eq!(gateway.status_for(&old), 401);
    assert_eq!(gateway.caller(&new, NEW).sh("echo $kept"), "1\n");

    hosting.run(&["user", "destroy", "a", "--yes"]);
    assert_eq!(gateway.status_for(&new), 401);
    assert!(hosting.listed("a").is_null());

    let successor = hosting.create("a", "");
    assert_eq!(gateway.status_for(&new), 401);
    assert_eq!(gateway.caller(&successor, NEW).sh("echo $kept; ls -A"), "\n");
}

#[test]
fn no_secret_is_stored_or_listed() {
    let hosting = Hosting::new();
    let secrets = [hosting.create("a", ""), hosting.invite("a")];
    let listing = hosting.json(&["user", "token", "list", "a"]);
    assert_eq!([&listing[0]["kind"], &listing[1]["kind"]], ["token", "invite"]);

    let is_stored = |text: &str| {
        let mut grep = hosting.fixture.program("grep");
        grep.args(["-rqFe", text]).arg(&hosting.fixture.state).status().unwrap().success()
    };
    assert!(is_stored("oauth_grants"), "the search reads the database");
    for secret in secrets {
        assert_eq!(secret.lines().count(), 1);
        assert!(!is_stored(&secret[4..]));
        assert_lacks(listing.to_string(), &secret[4..]);
    }
}

#[test]
fn mistakes_get_the_cause_and_change_nothing() {
    let hosting = Hosting::new();
    hosting.create("a", "");
    let rooted = hosting.write_policy("rooted", "playground_root = \"root\"");
    let unseeded = hosting.write_policy("unseeded", "tenant.pile_seed = \"missing.pile\"");
    let wide = hosting.write_policy("wide", "shell.write = [\".\"]");
    for (arguments, cause) in [
        (&["user", "create", "a"][..], "exists already"),
        (&["user", "create", "../b"], "a tenant's name is"),
        (&["user", "create", "--", "-oOption"], "a tenant's name is"),
        (&["user", "create", "b", "--backend", "cloud"], "possible values: local"),
        (&["user", "create", "b", "--policy", "no-namespaces"], "requires full isolation"),
        (&["user", "create", "b", "--policy", "missing.toml"], "missing.toml"),
        (&["user", "create", "b", "--policy", &rooted], "remove playground_root"),
        (&["user", "create", "b", "--policy", &unseeded], "missing.pile"),
        (&["user", "create", "b", "--policy", &wide], "swap the state directory"),
        (&["user", "create", "b", "--backend", "ssh"], "needs --host"),
        (&["user", "create", "b", "--backend", "local", "--host", "h"], "is for --backend ssh"),
        (&["user", "create", "b", "--backend", "ssh", "--host=-V"], "start with `-`"),
        (&["user", "create", "b", "--backend", "ssh", "--host=$(h)"], "only letters"),
        (&["user", "create", "b", "--backend", "lima"], "needs --guest-binary"),
        (&["user", "attach", "c"], "no tenant `c`"),
        (&["user", "destroy", "c", "--yes"], "no tenant `c`"),
        (&["user", "token", "reset", "c"], "no tenant `c`"),
        (&["user", "token", "list", "c"], "no tenant `c`"),
        (&["invite", "c"], "no tenant `c`"),
        (&["invite", "a", "--expires", "31d"], "from 1s to 30d"),
    ] {
        assert_has(hosting.refuses(arguments), cause);
    }
    assert_eq!(hosting.json(&["user", "token", "list"]).as_array().unwrap().len(), 1);

    // A creation that failed half-way can be run again.
    hosting.create("b", "");
    assert_eq!(hosting.inside("b", "pwd"), "/playground");
}

#[test]
fn destroy_asks_first() {
    let hosting = Hosting::new();
    hosting.create("a", "");
    for (answer, destroys) in [("", false), ("n\n", false), ("Y\r\n", true)] {
        let mut command = hosting.fixture.command();
        command.args(["user", "destroy", "a"]).stdin(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        child.stdin.take().unwrap().write_all(answer.as_bytes()).unwrap();
        let output = child.wait_with_output().unwrap();
        assert_has(String::from_utf8_lossy(&output.stderr), "Destroy a, with all its files?");
        assert_eq!((output.status.success(), hosting.listed("a").is_null()), (destroys, destroys));
    }
}

#[test]
fn commands_that_race_all_land_and_one_wins_each_name() {
    let hosting = Hosting::new();
    let create = |name| hosting.output(&["user", "create", name]).status.success();
    let created = std::thread::scope(|scope| {
        let names = ["a", "b", "c", "a", "b", "c"];
        names.map(|name| scope.spawn(move || create(name))).map(|it| it.join().unwrap())
    });
    assert_eq!(created.iter().filter(|&&it| it).count(), 3);
    assert_eq!(hosting.json(&["user", "list"]).as_array().unwrap().len(), 3);
}

#[test]
fn attach_shares_the_tenants_files_and_passes_on_the_status() {
    for hosting in Hosting::for_each_user() {
        let (token, gateway) = (hosting.create("a", ""), hosting.serve(&[]));
        let caller = gateway.caller(&token, NEW);
        caller.sh("echo home > ~/note");
        assert_eq!(hosting.inside("a", "cat ~/note; echo operator > reply"), "home");
        assert_eq!(caller.call("read_text_file", json!({ "path": "reply" })).ok(), "operator\n");
        let output = hosting.output(&["user", "attach", "a", "--", "sh", "-c", "exit 7"]);
        assert_eq!(output.status.code(), Some(7));
    }
}

#[test]
fn destroy_ends_an_attached_command() {
    let hosting = Hosting::new();
    hosting.create("a", "");
    let mut command = hosting.fixture.command();
    command.args(["user", "attach", "a", "--", "sh", "-c", "echo up; exec sleep 300"]);
    let mut attached = command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(attached.stdout.take().unwrap()).lines();
    assert_eq!(lines.next().unwrap().unwrap(), "up");
    assert_eq!(hosting.listed("a")["status"], "live");

    hosting.run(&["user", "destroy", "a", "--yes"]);
    eventually("the command has ended", || attached.try_wait().unwrap().is_some());
    assert!(lines.next().is_none());
}

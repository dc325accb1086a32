//! What is particular to the ssh backend: links that drop, and hosts that are down.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;

use rustix::process::{FlockType, fcntl_getlk};
use serde_json::json;

use super::backend::{Sshd, flags};
use crate::harness::{Hosting, NEW};
use crate::support::{Client, assert_has, assert_lacks, eventually};

const WAITING_JOB: &str = "until [ -e go ]; do sleep 0.05; done; echo survived";

fn failed_creation(hosting: &Hosting, extra: &[&str]) -> String {
    let mut create = hosting.fixture.command();
    let output =
        create.args(["user", "create", "a"]).args(flags(hosting)).args(extra).output().unwrap();
    assert!(!output.status.success() && hosting.listed("a").is_null());
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn a_job_survives_a_dropped_link_behind_the_gateway() {
    let hosting = Hosting::new();
    let (token, gateway) = (hosting.create("a", ""), hosting.serve(&[]));
    let caller = gateway.caller(&token, NEW);
    let job = caller.call("exec", json!({ "command": WAITING_JOB, "background": true })).data();
    assert!(!hosting.root_of("a").exists(), "its files are on the remote host");

    Sshd::of(&hosting).cut_links();
    let go = caller.tool("write_file", json!({ "path": "go", "content": "" }));
    eventually("a new link is made", || go.send(gateway.address).json()["result"].is_object());
    let output = caller.call("read_job", json!({ "job": job["job"], "wait_ms": 50_000 })).data();
    assert_eq!(output["stdout"], "survived\n");
}

#[test]
fn on_stdio_a_dropped_link_fails_the_calls_in_flight_and_is_made_again() {
    let hosting = Hosting::new();
    let (sshd, mut client) = (Sshd::of(&hosting), Client::start(&mut hosting.mcp()));
    let cut_short = client
        .begin("exec", json!({ "command": format!("touch began; runs=1$runs; {WAITING_JOB}") }));
    eventually("it runs", || !client.call("get_file_info", json!({ "path": "began" })).is_error());

    sshd.is_down.store(true, SeqCst);
    sshd.cut_links();
    assert_has(client.response(cut_short)["error"].to_string(), "may or may not have run");
    assert_has(client.request("ping", json!({}))["error"].to_string(), "Nothing ran");

    sshd.is_down.store(false, SeqCst);
    client.call("write_file", json!({ "path": "go", "content": "" })).ok();
    assert_eq!(client.sh("echo $runs"), "1\n");
    assert!(client.unclaimed.is_empty(), "the second handshake reached the client");
}

#[test]
fn a_host_that_is_down_gives_a_clear_error_and_loses_nothing() {
    let hosting = Hosting::new();
    let sshd = Sshd::of(&hosting);
    sshd.is_down.store(true, SeqCst);
    assert_has(failed_creation(&hosting, &[]), "can't reach playground on far");
    sshd.is_down.store(false, SeqCst);
    assert_has(failed_creation(&hosting, &["--remote-program", "absent"]), "not found");

    let (token, gateway) = (hosting.create("a", ""), hosting.serve(&[]));
    let append = json!({ "path": "/pile/self.pile", "content": "precious" });
    gateway.caller(&token, NEW).call("append_file", append).ok();

    sshd.is_down.store(true, SeqCst);
    assert_eq!(hosting.listed("a")["status"], "unreachable");
    assert_has(hosting.refuses(&["user", "destroy", "a", "--yes"]), "can't reach");
    assert_eq!(gateway.status_for(&token), 401);
    assert!(!hosting.output(&["clean"]).status.success());

    sshd.is_down.store(false, SeqCst);
    assert_eq!(hosting.json(&["clean"])["destroyed"], json!(["a"]));
    let pile = hosting.fixture.state.join("hosting/piles/a.pile");
    assert_eq!(fs::read_to_string(pile).unwrap(), "precious");
}

#[test]
fn a_pile_that_is_too_big_too_slow_or_cut_short_is_refused_and_nothing_is_lost() {
    let hosting = Hosting::new();
    let contents = "precious".repeat(512);
    fs::write(hosting.fixture.base.join("seed"), "seed").unwrap();
    hosting.create("default", "tenant.pile_seed = 'seed'");
    let append = json!({ "path": "/pile/self.pile", "content": contents });
    Client::start(&mut hosting.mcp()).call("append_file", append).ok();

    let (piles, config) =
        (hosting.fixture.state.join("hosting/piles"), Sshd::of(&hosting).home.join("sshd_config"));
    let usual = fs::read_to_string(&config).unwrap();
    let pass_reply = r#"| { read -r reply; echo "$reply";"#;
    for (filter, flag, complaint) in [
        (String::new(), "--fetch-limit=4KiB", "has 4100 bytes, and the limit is 4096"),
        (
            format!("{pass_reply} for _ in $(seq 100); do printf x; sleep 0.05; done; }}"),
            "--fetch-timeout=300ms",
            "did not arrive within 300ms",
        ),
        (format!("{pass_reply} head -c 100; }}"), "--fetch-limit=5kB", "can't reach playground"),
    ] {
        fs::write(&config, format!("{} {filter}\n", usual.trim_end())).unwrap();
        assert_has(hosting.refuses(&["user", "destroy", "default", "--yes", flag]), complaint);
        assert_eq!(fs::read_to_string(piles.join("default.pile")).unwrap(), "seed");
        assert_eq!(fs::read_dir(&piles).unwrap().count(), 2, "more than it and its key is left");
    }

    fs::write(&config, usual).unwrap();
    hosting.run(&["user", "destroy", "default", "--yes", "--fetch-limit=4100B"]);
    assert_eq!(fs::read_to_string(piles.join("default.pile")).unwrap(), format!("seed{contents}"));
}

#[test]
fn a_forgotten_tenants_files_are_set_aside_and_never_reach_the_next_of_its_name() {
    let hosting = Hosting::new();
    let sshd = Sshd::of(&hosting);
    hosting.create_plain("a");
    let mut first = Client::start(hosting.mcp().args(["--tenant", "a"]));
    first.sh("echo old | tee file ~/file");
    first.call("append_file", json!({ "path": "/pile/self.pile", "content": "old" })).ok();
    drop(first);
    sshd.is_down.store(true, SeqCst);
    hosting.run(&["user", "destroy", "a", "--yes", "--forget"]);
    assert_eq!(hosting.json(&["clean"])["failed"], json!([]));

    // A successor that never got there can neither enter nor remove them.
    failed_creation(&hosting, &[]);
    sshd.is_down.store(false, SeqCst);
    assert_has(hosting.refuses(&["user", "attach", "a", "--", "cat", "file"]), "are gone");
    hosting.run(&["user", "destroy", "a", "--yes"]);

    let mut create = hosting.fixture.command();
    let created = create.args(["user", "create", "a"]).args(flags(&hosting)).output().unwrap();
    let notice = String::from_utf8(created.stderr).unwrap();
    let aside = Path::new(notice.split_once("they are now in ").expect(&notice).1.trim());
    let mut second = Client::start(hosting.mcp().args(["--tenant", "a"]));
    assert_eq!(second.sh("find . ~ -name file; cat $PILE"), "");
    for kept in ["root/file", "self.pile"] {
        assert_has(fs::read_to_string(aside.join(kept)).unwrap(), "old");
    }
    let lock = fs::File::open(aside.join("provider.lock")).unwrap();
    assert!(fcntl_getlk(&lock, &FlockType::WriteLock.into()).unwrap().is_none(), "it still runs");
}

#[test]
fn a_create_that_was_cut_short_finds_its_own_files_again() {
    let hosting = Hosting::new();
    hosting.create_plain("a");
    hosting.inside("a", "echo kept > file");
    // The token is the last thing that `create` makes.
    fs::remove_file(hosting.fixture.state.join("hosting/tenants.db")).unwrap();
    hosting.create_plain("a");
    assert_eq!(hosting.inside("a", "cat file"), "kept");
}

#[test]
fn an_unknown_host_key_is_refused() {
    let hosting = Hosting::new();
    fs::write(Sshd::of(&hosting).home.join("known_hosts"), "").unwrap();
    assert_has(failed_creation(&hosting, &[]), "Host key verification failed");
}

#[test]
fn the_remote_shell_sees_one_plain_word_and_may_chatter() {
    let hosting = Hosting::new();
    let home = &Sshd::of(&hosting).home;
    let config = fs::read_to_string(home.join("sshd_config")).unwrap();
    let recording = r#"cd && echo "$SSH_ORIGINAL_COMMAND" >> seen && echo Welcome &&"#;
    fs::write(home.join("sshd_config"), config.replace("cd &&", recording)).unwrap();

    let credential = "network = { allow = ['example.org'], credentials = [{ host = 'example.org', env = 'KEY' }] }";
    hosting.create("team-a", credential);
    let mut attach = hosting.fixture.command();
    let script = r#"echo "$1" "$KEY""#;
    attach.args(["user", "attach", "team-a", "--", "sh", "-c", script, "sh", "'; $(a) é"]);
    let output =
        String::from_utf8(attach.env("KEY", "dummy-secret").output().unwrap().stdout).unwrap();
    let placeholder = output.strip_prefix("Welcome\n'; $(a) é ").expect(&output).trim();
    assert!(!placeholder.is_empty());
    assert_lacks(placeholder, "dummy-secret");

    for command in fs::read_to_string(home.join("seen")).unwrap().lines() {
        let word = command.strip_prefix("playground hosted remote v1_").unwrap();
        assert!(word.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)), "{word}");
    }
}

#[test]
fn two_operators_tenants_of_one_name_stay_apart_on_one_host() {
    let (first, second) = (Hosting::new(), Hosting::new());
    first.create("a", "");
    first.inside("a", "touch mine");
    let flags = flags(&first);
    let arguments = ["user", "create", "a"].into_iter().chain(flags.iter().map(String::as_str));
    second.run(&arguments.collect::<Vec<_>>());
    assert_eq!(second.inside("a", "ls"), "");
    let far = &Sshd::of(&first).home;
    for folder in [".local", ".local/state", ".local/state/playground"] {
        fs::set_permissions(far.join(folder), fs::Permissions::from_mode(0o755)).unwrap();
    }
    first.write_policy("a", &format!("shell.read = [{:?}]", far.join(".local")));
    let seen = first.inside("a", &format!("find {far:?}"));
    assert_has(&seen, ".local/state");
    assert_lacks(&seen, "remote");
    second.run(&["user", "destroy", "a", "--yes", "--purge"]);
    assert_eq!(first.inside("a", "ls"), "mine");
}

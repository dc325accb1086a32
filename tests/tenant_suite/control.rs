//! Stopping, suspending and changing a tenant, and seeing the result.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use crate::harness::{Hosting, NEW};
use crate::support::{assert_has, eventually};

/// Whether a process of this machine has the text in its arguments.
fn runs(marker: &str) -> bool {
    let processes = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let mut arguments = processes.filter_map(|it| std::fs::read(it.path().join("cmdline")).ok());
    arguments.any(|it| String::from_utf8_lossy(&it).contains(marker))
}

#[test]
fn after_suspend_nothing_runs_or_gets_in_and_resume_gives_all_back() {
    let hosting = Hosting::new();
    let (token, other) = (hosting.create("a", ""), hosting.create("b", ""));
    let gateway = hosting.serve(&[]);
    let (caller, marker) = (gateway.caller(&token, NEW), format!("300.{}", fastrand::u32(..)));
    caller.sh(&format!("echo kept > file; (trap '' TERM HUP; exec setsid sleep {marker}) &"));
    if cfg!(target_os = "linux") {
        eventually("the job runs", || runs(&marker));
    }

    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        // Each of these calls would start the tenant again.
        scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                let start = json!({ "command": format!("sleep {marker} &") });
                caller.tool("exec", start).send(gateway.address);
                std::thread::sleep(std::time::Duration::from_millis(50));
            }
        });
        let suspended = hosting.output(&["user", "suspend", "a", "--json"]);
        let still_runs = runs(&format!("sleep\0{marker}"));
        is_over.store(true, Ordering::Relaxed);
        assert!(suspended.status.success() && !still_runs, "{suspended:?}");
    });
    caller.send("tools/list", json!({})).assert_refused(403, "tenant_suspended");
    assert_eq!(hosting.listed("a")["cause"], "the operator has suspended it");
    assert_has(hosting.refuses(&["user", "attach", "a", "--", "true"]), "user resume a");
    assert_eq!(gateway.status_for(&other), 200);
    hosting.run(&["clean"]);

    assert_eq!(hosting.json(&["user", "resume", "a"])["resumed"], "a");
    assert_eq!(caller.sh("cat file"), "kept\n");
    let changes = hosting.audit(&["--tenant", "a", "--event", "change"]);
    ["tenant_suspended", "tenant_resumed"].iter().for_each(|it| assert_has(&changes, it));
}

#[test]
fn a_revoked_credentials_calls_and_shell_end_and_its_teammates_go_on() {
    let hosting = Hosting::new();
    let (token, gateway) = (hosting.create("a", ""), hosting.serve(&[]));
    let add = |label| hosting.run(&["user", "token", "add", "a", "--label", label]);
    let [first, alice, bob] = [token, add("alice"), add("bob")].map(|it| gateway.caller(&it, NEW));
    for caller in [&first, &alice, &bob] {
        caller.call("exec", json!({ "command": "sleep 300", "background": true })).ok();
    }
    first.call("open_session", json!({ "name": "team" })).ok();
    let wait = "touch began; until [ -e go ]; do sleep 0.05; done; echo too late";
    let mut open = alice.begin("exec", json!({ "command": wait, "session": "team" }));
    eventually("it runs", || !first.call("get_file_info", json!({ "path": "began" })).is_error());

    let revoked = hosting.json(&["user", "token", "revoke", "a", "alice"]);
    assert_has(open.read().unwrap().body, "has been revoked");
    let next = first.call("exec", json!({ "command": "echo free", "session": "team" }));
    assert_eq!(next.data()["stdout"], "free\n");
    assert_eq!(revoked["shell_ended"], !is_opaque(&hosting));
    if is_opaque(&hosting) {
        return;
    }
    let busy = || -> Vec<Value> {
        let sessions = hosting.json(&["user", "show", "a"])["sessions"].take();
        let busy = sessions.as_array().unwrap().iter().filter(|it| it["jobs"] != json!([]));
        busy.map(|it| it["credential"].clone()).collect()
    };
    assert_eq!(busy(), ["default", "bob"]);
    hosting.run(&["user", "token", "reset", "a"]);
    assert_eq!(busy(), ["default"]);
}

/// A pod is not asked, and its fields must say so.
fn is_opaque(hosting: &Hosting) -> bool {
    let shown = hosting.json(&["user", "show", "a"]);
    let is_pod = shown["backend"] == "kubernetes";
    assert_eq!([&shown["stale"], &shown["disk_bytes"]].map(|it| it.is_null()), [is_pod; 2]);
    is_pod
}

#[test]
fn an_outdated_policy_shows_and_one_command_brings_it_up_to_date() {
    let hosting = Hosting::new();
    let token = hosting.create("a", "shell.env.AGE = 'old'");
    let gateway = hosting.serve(&[]);
    let caller = gateway.caller(&token, NEW);
    assert_eq!(caller.sh("echo $AGE"), "old\n");
    if is_opaque(&hosting) {
        return;
    }
    hosting.write_policy("a", "# Only a comment is new.\nshell.env.AGE = 'old'");
    assert_eq!(hosting.listed("a")["stale"], false);

    hosting.write_policy("a", "shell.mistyped = true");
    assert_has(hosting.listed("a")["cause"].to_string(), "mistyped");
    assert_has(hosting.refuses(&["user", "stop", "--stale"]), "a was not stopped");
    hosting.write_policy("a", "shell.env.AGE = 'edited'");
    assert_eq!(hosting.listed("a")["outdated"], json!(["policy"]));
    assert_eq!(caller.sh("echo $AGE"), "old\n");
    assert_eq!(hosting.json(&["user", "stop", "--stale"])["stopped"], json!(["a"]));
    assert_eq!(hosting.listed("a")["reason"], "stopped");
    assert_eq!(caller.sh("echo $AGE"), "edited\n");

    let other = hosting.write_policy("other", "shell.env.AGE = 'other'");
    assert_has(hosting.refuses(&["user", "set", "a", "--policy", "missing.toml"]), "missing.toml");
    hosting.run(&["user", "set", "a", "--policy", &other]);
    assert_eq!(caller.sh("echo $AGE"), "edited\n");
    assert_eq!(hosting.listed("a")["stale"], true);
    hosting.run(&["user", "set", "a", "--policy", &other, "--now"]);
    assert_eq!(caller.sh("echo $AGE"), "other\n");
    assert_eq!(hosting.listed("a")["reason"], "running");
}

#[test]
fn usage_counts_files_checkpoints_memory_and_calls() {
    let hosting = Hosting::new();
    let (token, gateway) = (hosting.create("a", ""), hosting.serve(&[]));
    let caller = gateway.caller(&token, NEW);
    caller.sh("head -c 1000000 /dev/urandom > big; ln -s /usr outside");
    caller.call("create_checkpoint", json!({})).ok();
    caller.call("exec", json!({ "command": "sleep 300 # \u{1b}[2J", "background": true })).ok();
    eventually("the calls are counted", || hosting.listed("a")["calls"] == 3);
    if is_opaque(&hosting) {
        return;
    }

    let usage = hosting.json(&["user", "list", "--usage"])[0].take();
    let figure = |key: &str| usage[key].as_u64().unwrap();
    assert!((1_000_000..1_500_000).contains(&figure("checkpoint_bytes")), "{usage}");
    assert!((2_000_000..3_000_000).contains(&figure("disk_bytes")), "{usage}");
    assert!(!cfg!(target_os = "linux") || figure("memory_bytes") > 1_000_000, "{usage}");
    assert_eq!(gateway.metric("tenant_calls_total{tenant=\"a\"}"), 3);
    eventually("the metrics have it", || {
        gateway.metric("tenant_disk_bytes{tenant=\"a\"}") > 2_000_000
    });
    assert_has(hosting.run(&["user", "show", "a"]), "sleep 300 # \\u{1b}[2J");
}

//! One tenant tries everything on another's files, handles and session.

use std::collections::BTreeSet;
use std::fs;

use serde_json::{Value, json};

use super::protocol::{hold, release};
use crate::harness::{Application, Caller, Hosting, OLD, REDIRECT, Request};
use crate::support::{CANARY, assert_has, assert_lacks};

/// What the victim has.
#[derive(Clone)]
struct Targets {
    folder: String,
    session: Value,
    job: Value,
    checkpoint: Value,
}

/// The attempts that must fail, by tool.
fn attempts(Targets { folder, session, job, checkpoint }: &Targets) -> Vec<(&'static str, Value)> {
    let (file, new) = (format!("{folder}/secret"), format!("{folder}/planted"));
    let edits = json!([{ "oldText": "canary", "newText": "x" }]);
    let on_file =
        ["read_file", "read_text_file", "read_media_file", "get_file_info", "delete_path"];
    let on_folder = ["list_directory", "list_directory_with_sizes", "directory_tree"];
    let mut attempts = vec![
        ("write_file", json!({ "path": file, "content": "x" })),
        ("append_file", json!({ "path": file, "content": "x" })),
        ("edit_file", json!({ "path": file, "edits": edits })),
        ("create_directory", json!({ "path": new })),
        ("search_files", json!({ "path": folder, "pattern": "*" })),
        ("search_text", json!({ "path": folder, "pattern": "canary" })),
        ("open_session", json!({ "cwd": folder })),
        ("exec", json!({ "command": "ls", "cwd": folder })),
        ("exec", json!({ "command": "ls", "session": session })),
        ("write_job", json!({ "job": job, "stdin": "x" })),
    ];
    attempts.extend(on_file.map(|tool| (tool, json!({ "path": file }))));
    attempts.extend(on_folder.map(|tool| (tool, json!({ "path": folder }))));
    for tool in ["move_file", "copy_file"] {
        attempts.push((tool, json!({ "source": file, "destination": "stolen" })));
        attempts.push((tool, json!({ "source": "own", "destination": new })));
    }
    attempts.extend(["read_job", "kill_job"].map(|tool| (tool, json!({ "job": job }))));
    attempts.extend(
        ["close_session", "destroy_session"].map(|tool| (tool, json!({ "session": session }))),
    );
    attempts.extend(
        ["diff_checkpoint", "restore_checkpoint"]
            .map(|tool| (tool, json!({ "checkpoint": checkpoint }))),
    );
    attempts
}

fn furnish(hosting: &Hosting, victim: &Caller) -> Targets {
    victim.call("write_file", json!({ "path": "secret", "content": CANARY })).ok();
    let session =
        victim.call("open_session", json!({ "name": "private" })).data()["session"].take();
    victim.sh("for place in ~ /tmp /dev/shm; do cp secret $place/; done");
    // Checkpoints are numbered, and the other tenant will have a first one of its own.
    victim.call("create_checkpoint", json!({})).ok();
    let job = json!({ "command": "sh -c 'cat secret; sleep 300; : private'", "session": session, "background": true });
    Targets {
        folder: hosting.root_of("victim").to_str().unwrap().into(),
        job: victim.call("exec", job).data()["job"].take(),
        checkpoint:
            victim.call("create_checkpoint", json!({ "label": "private" })).data()["checkpoint"]
                .take(),
        session,
    }
}

#[test]
fn no_tool_reaches_another_tenant() {
    let hosting = Hosting::new();
    let (tokens, gateway) =
        (["victim", "other"].map(|name| hosting.tenant(name)), hosting.serve(&[]));
    let [victim, other] = tokens.map(|token| gateway.caller(&token, OLD));
    let real = furnish(&hosting, &victim);
    other.call("write_file", json!({ "path": "own", "content": "x" })).ok();
    let mut tried = BTreeSet::new();

    // The reply is the same whether the victim exists or not, as is seen once it is destroyed.
    let relative = Targets { folder: "../../victim/root".into(), ..real.clone() };
    let all: Vec<_> = [&real, &relative].into_iter().flat_map(attempts).collect();
    let replies = || {
        Vec::from_iter(
            all.iter().map(|(tool, arguments)| other.call(tool, arguments.clone()).error()),
        )
    };
    let while_there = replies();
    tried.extend(all.iter().map(|(tool, _)| *tool));

    let secret = format!("{}/secret", real.folder);
    let search =
        format!("cat secret ~/secret /tmp/secret /dev/shm/secret {secret}; cat /proc/*/cmdline");
    for (tool, arguments) in [
        ("read_multiple_files", json!({ "paths": ["secret", secret] })),
        ("search_text", json!({ "pattern": "canar[y]" })),
        ("list_allowed_directories", json!({})),
        ("list_sessions", json!({})),
        ("list_checkpoints", json!({})),
        ("create_checkpoint", json!({})),
        ("exec", json!({ "command": search })),
    ] {
        let reply = other.call(tool, arguments).0.to_string();
        assert_lacks(&reply, CANARY.trim());
        assert_lacks(&reply, "private");
        tried.insert(tool);
    }
    let listed = other.tools();
    assert_eq!(tried, listed.iter().map(|tool| tool["name"].as_str().unwrap()).collect());

    assert_eq!(fs::read_to_string(&secret).unwrap(), CANARY);
    assert!(!hosting.root_of("victim").join("planted").exists());
    let job = victim.call("read_job", json!({ "job": real.job, "cursor": 0, "wait_ms": 0 })).data();
    assert_eq!((&job["running"], &job["stdout"]), (&json!(true), &json!(CANARY)));
    assert_has(victim.call("list_sessions", json!({})).ok(), "private");
    victim.call("diff_checkpoint", json!({ "checkpoint": real.checkpoint })).ok();

    hosting.run(&["user", "destroy", "victim", "--purge", "--yes"]);
    assert_eq!(replies(), while_there);
}

#[test]
fn no_route_reaches_another_tenants_session_or_grant() {
    let hosting = Hosting::new();
    let (tokens, gateway) =
        (["victim", "other"].map(|name| hosting.tenant(name)), hosting.serve_oauth());
    let [victim, other] = tokens.map(|token| gateway.caller(&token, OLD));
    let mut call = hold(&hosting, "victim", &victim, "job");

    let application = Application::register(gateway.address, "Shared by both", REDIRECT);
    let [victims, others] =
        ["victim", "other"].map(|name| application.connect(&hosting.invite(name)));
    for token in [&other.token, &others.access] {
        let mut intruder = victim.clone();
        intruder.token = token.clone();
        intruder.send("tools/list", json!({})).assert_refused(404, "unknown_session");
        intruder.cancel().assert_refused(404, "unknown_session");
        for method in ["GET", "DELETE"] {
            intruder
                .dress(Request::new(method, "/mcp"))
                .send(gateway.address)
                .assert_refused(404, "unknown_session");
        }
        let posing = gateway.caller(token, OLD).tool("list_directory", json!({ "path": "." }));
        assert_lacks(
            posing.with("x-playground-tenant", "victim").send(gateway.address).answer().ok(),
            "job.on",
        );
    }
    assert_eq!(other.cancel().status(), 202);
    application.revocation(&others.refresh).send(gateway.address);

    assert_has(
        gateway.caller(&victims.access, OLD).call("list_directory", json!({ "path": "." })).ok(),
        "job.on",
    );
    release(&hosting, "victim", "job");
    assert_eq!(call.read().unwrap().answer().data()["stdout"], "went\n");
    assert_eq!(victim.send("ping", json!({})).status(), 200);
}

#[test]
fn tenants_under_one_policy_share_no_login() {
    let hosting = Hosting::new();
    let policy = hosting.fixture.base.join("shared.toml");
    fs::write(&policy, "version = 1\nextends = 'tenant'\nshell.login_files = ['auth']").unwrap();
    let create =
        |name| hosting.run(&["user", "create", name, "--policy", policy.to_str().unwrap()]);
    let (tokens, gateway) = (["first", "second"].map(create), hosting.serve(&[]));
    let [first, second] = tokens.map(|token| gateway.caller(&token, OLD));
    first.sh("echo login >~/auth");
    assert_eq!(first.sh("cat ~/auth"), "login\n");
    assert_eq!(second.sh("cat ~/auth 2>&- || echo none"), "none\n");
}

//! What is outside or hidden gets the reply of a path in a missing folder, from every tool.

use std::fs;

use serde_json::{Value, json};

use crate::one_edit;
use crate::support::{CANARY, Client, Fixture, assert_has, assert_lacks};

/// Every way to name `path` in a call. `plain` is an ordinary file of the root.
fn calls(path: &str) -> Vec<(&'static str, Value)> {
    let any =
        json!({ "path": path, "paths": [path], "content": "x", "pattern": "x", "recursive": true });
    let tools = [
        "read_text_file",
        "read_file",
        "read_media_file",
        "read_multiple_files",
        "list_directory",
        "list_directory_with_sizes",
        "directory_tree",
        "search_files",
        "search_text",
        "get_file_info",
        "write_file",
        "append_file",
        "delete_path",
    ];
    let mut calls = Vec::from_iter(tools.map(|tool| (tool, any.clone())));
    calls.push(("edit_file", one_edit(path, "canary", "x")));
    for tool in ["move_file", "copy_file"] {
        calls.push((tool, json!({ "source": path, "destination": "taken" })));
        calls.push((tool, json!({ "source": "plain", "destination": path })));
    }
    calls
}

fn assert_absent(client: &mut Client, path: &str, is_link_itself: bool) {
    for ((tool, arguments), (_, missing)) in calls(path).into_iter().zip(calls("no/such")) {
        // These act on a link itself, which is inside.
        let on_entry =
            matches!(tool, "move_file" | "delete_path") || arguments["destination"] == path;
        if !(is_link_itself && on_entry) {
            let expected = client.call(tool, missing).0.to_string().replace("no/such", path);
            assert_has(&expected, "No such file or directory");
            assert_eq!(client.call(tool, arguments).0.to_string(), expected, "{tool}");
        }
    }
    let refusal = client.on("create_directory", path).error();
    assert_eq!(refusal, format!("No such file or directory: {path}"));
}

#[test]
fn every_way_out_is_not_found_in_every_tool() {
    let fixture = Fixture::new();
    fixture.write("plain", "x");
    let sibling = fixture.base.join("root2");
    fs::create_dir(&sibling).unwrap();
    fs::write(sibling.join("x"), CANARY).unwrap();
    fs::write(fixture.home.join("own"), CANARY).unwrap();
    fixture.link("file", fixture.out.join("canary"));
    fixture.link("folder", "../out");
    fixture.link("dangling", fixture.out.join("new"));
    let mut client = fixture.serve();
    assert_eq!(client.read("../root/plain").ok(), "x");

    let absolute = [
        sibling.join("x"),
        fixture.out.join("canary"),
        fixture.out.join("new"),
        fixture.base.clone(),
    ];
    let relative = [
        "..",
        "../out/canary",
        "folder/canary",
        "folder/new",
        "folder/../root/plain",
        "file/x",
        "~/own",
    ];
    for path in absolute.iter().map(|it| it.to_str().unwrap()).chain(relative) {
        assert_absent(&mut client, path, false);
    }
    for link in ["file", "folder", "dangling"] {
        assert_absent(&mut client, link, true);
    }
    assert_nothing_shows(&mut client, &["canary", " 14 B"]);
    fixture.assert_canary_intact();
    assert_eq!(fs::read_to_string(sibling.join("x")).unwrap(), CANARY);
}

fn assert_nothing_shows(client: &mut Client, secrets: &[&str]) {
    for (tool, pattern) in [
        ("list_directory", ""),
        ("list_directory_with_sizes", ""),
        ("directory_tree", ""),
        ("search_files", "**"),
        ("search_text", "."),
    ] {
        let reply = client
            .call(tool, json!({ "path": ".", "pattern": pattern, "includeIgnored": true }))
            .ok();
        assert_has(&reply, "plain");
        secrets.iter().for_each(|secret| assert_lacks(&reply, secret));
    }
}

#[test]
fn what_is_hidden_is_not_found_in_every_tool() {
    let fixture = Fixture::new();
    fixture.write("plain", "x");
    for path in [".env", "secrets/token", "conf/key"] {
        fixture.write(path, CANARY);
    }
    fixture.link("to-env", ".env");
    fixture.link("to-conf", fixture.root.join("conf"));
    fixture.link("secrets/way-back", "../plain");
    assert_eq!(fixture.serve().read("to-conf/key").ok(), CANARY);

    let mut client = fixture.serve_with("[files]\nhide = ['.env', 'secrets/', 'conf/key']");
    for path in [
        ".env",
        ".env/x",
        "conf/.env",
        "secrets",
        "conf/secrets",
        "secrets/token",
        "secrets/way-back",
        "secrets/../plain",
        "conf/key",
        "to-conf/key",
    ] {
        assert_absent(&mut client, path, false);
    }
    assert_absent(&mut client, "to-env", true);
    assert_nothing_shows(&mut client, &["canary", " 14 B", ".env", "secrets", "token", "key"]);
    assert_eq!(fixture.read(".env"), CANARY);
}

#[test]
fn the_policy_and_the_state_are_hidden_under_a_root() {
    let fixture = Fixture::new();
    fixture.write("plain", "x");
    let policy = fixture.write("own/policy.toml", "version = 1");
    let mut command = fixture.command();
    command.args(["mcp", "--state", "own/state", "--policy"]).arg(policy).arg(&fixture.root);
    let mut client = Client::start(&mut command);
    for path in ["own/policy.toml", "own/state", "own/state/audit"] {
        assert_absent(&mut client, path, false);
    }
    assert_nothing_shows(&mut client, &["policy", "state"]);
    assert_has(client.rename("own", "other").error(), "a rule for something below it");
    assert_has(client.delete("own").error(), "a rule for something below it");
}

#[test]
fn the_audit_log_has_the_true_reason() {
    let fixture = Fixture::new();
    let mut client = fixture.serve_with("[files]\nhide = ['.env']");
    client.read("../out/canary").error();
    client.call("read_multiple_files", json!({ "paths": [".env", "merely-missing"] })).ok();
    drop(client);
    let log = fixture.command().args(["audit", "show", "--json"]).output().unwrap().stdout;
    let records =
        serde_json::Deserializer::from_slice(&log).into_iter::<Value>().map(Result::unwrap);
    let refusals = records.filter(|it| it.get("reason").is_some());
    assert_eq!(
        Vec::from_iter(refusals.map(|it| json!([it["reason"], it["subject"]]))),
        [json!(["outside_playground", "../out/canary"]), json!(["hidden", ".env"])]
    );
}

//! Misspelt arguments, extra ones, and the schemas that tell them apart.

use serde_json::{Value, json};

use crate::support::{Client, Fixture, assert_has};

fn tools(client: &mut Client) -> Vec<Value> {
    client.request("tools/list", json!({}))["result"]["tools"].as_array().unwrap().clone()
}

/// A value that `schema` accepts, with only what it requires.
fn sample(schema: &Value) -> Value {
    match schema["type"].as_str().unwrap() {
        "string" => schema["enum"].get(0).cloned().unwrap_or(json!("x")),
        "integer" => json!(1),
        "boolean" => json!(true),
        "array" => json!([sample(&schema["items"])]),
        _ => {
            let required = schema["required"].as_array().into_iter().flatten();
            let names = required.map(|name| name.as_str().unwrap());
            Value::Object(names.map(|it| (it.into(), sample(&schema["properties"][it]))).collect())
        }
    }
}

#[test]
fn a_misspelt_argument_changes_nothing_and_the_log_says_so() {
    let fixture = Fixture::new();
    fixture.write("f", "a a");
    let mut client = fixture.serve();
    client.call("create_checkpoint", json!({ "label": "start" })).ok();
    fixture.write("docs/new", "");
    fixture.write("new", "");

    let edits = json!([{ "oldText": "a a", "newText": "b" }]);
    let trial = client.call("edit_file", json!({ "path": "f", "edits": edits, "dry_run": true }));
    assert_has(trial.error(), "\"dry_run\", so nothing was done. Use `dryRun`");
    let both = json!({ "path": "f", "edits": edits, "dry_run": true, "dryRun": false });
    assert_has(client.call("edit_file", both).error(), "Use `dryRun`");
    let nested = json!([edits[0], { "oldText": "b", "newText": "c", "replace_all": true }]);
    let nested = client.call("edit_file", json!({ "path": "f", "edits": nested }));
    assert_has(nested.error(), "Use `replaceAll`");
    assert_eq!(fixture.read("f"), "a a");

    let wrong = client.call("restore_checkpoint", json!({ "checkpoint": "start", "path": "docs" }));
    assert_has(wrong.error(), "Use `paths`");
    assert!(fixture.root.join("docs/new").exists());
    let right = json!({ "checkpoint": "start", "paths": ["docs"], "source": "extra" });
    client.call("restore_checkpoint", right).ok();
    assert!(!fixture.root.join("docs/new").exists() && fixture.root.join("new").exists());

    drop(client);
    let log = fixture.command().args(["audit", "show", "--json"]).output().unwrap();
    let log = String::from_utf8(log.stdout).unwrap();
    let events = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let restores = events.filter(|event| event["tool"] == "restore_checkpoint");
    let logged =
        Vec::from_iter(restores.map(|it| {
            (it["ok"] == true, it["paths"].get(0).cloned(), it["paths"].get(1).cloned())
        }));
    assert_eq!(logged, [(false, None, None), (true, Some(json!("docs")), None)], "{log}");
}

#[test]
fn every_argument_of_every_tool_is_named_when_it_is_misspelt() {
    let fixture = Fixture::new();
    let mut client = fixture.serve();
    for tool in tools(&mut client) {
        let schema = &tool["inputSchema"];
        for (name, property) in schema["properties"].as_object().unwrap() {
            let snake = name.replace(char::is_uppercase, "_");
            let mut swapped = name.clone().into_bytes();
            swapped.swap(0, 1);
            let swapped = String::from_utf8(swapped).unwrap();
            let wrong =
                [name.to_uppercase(), format!("{name}s"), format!("the_{name}"), snake, swapped];
            for wrong in wrong.iter().filter(|it| *it != name) {
                let mut arguments = sample(schema);
                arguments.as_object_mut().unwrap().remove(name);
                arguments[wrong] = sample(property);
                let refusal = client.call(tool["name"].as_str().unwrap(), arguments).text();
                assert!(refusal.contains(&format!("`{name}`")), "{wrong}: {refusal}");
            }
        }
    }
}

#[test]
fn the_names_that_other_tools_use_are_recognised() {
    let fixture = Fixture::new();
    let mut client = fixture.serve();
    for (wrong, right) in [
        ("timeout", "timeout_ms"),
        ("timeoutSeconds", "timeout_ms"),
        ("run_in_background", "background"),
        ("session_id", "session"),
        ("tty", "pty"),
    ] {
        let refusal = client.call("exec", json!({ "command": "touch ran", wrong: true })).error();
        assert_has(refusal, format!("Use `{right}`"));
    }
    assert!(!fixture.root.join("ran").exists());
}

#[test]
fn a_dry_run_of_a_tool_that_has_none_is_refused() {
    let fixture = Fixture::new();
    let mut client = fixture.serve();
    let file = fixture.write("f", "kept");
    let trial = client.call("delete_path", json!({ "path": "f", "dryRun": true }));
    assert_has(trial.error(), "has no dry run, so nothing was done");
    assert_eq!(fixture.read("f"), "kept");
    client.call("delete_path", json!({ "path": "f", "dryRun": false })).ok();
    assert!(!file.exists());
}

#[test]
fn extras_that_resemble_no_argument_are_ignored_by_every_tool() {
    let fixture = Fixture::new();
    let mut client = fixture.serve();
    let long = "dry_run_".repeat(10_000);
    let extras = [
        "description",
        "explanation",
        "random_string",
        "wait_for_previous",
        "toolCallId",
        "_meta",
        "",
        &long,
    ];
    for tool in tools(&mut client) {
        let mut arguments = sample(&tool["inputSchema"]);
        extras.iter().for_each(|extra| arguments[extra] = json!("why"));
        let answer = client.call(tool["name"].as_str().unwrap(), arguments).text();
        assert!(!answer.contains("Invalid arguments"), "{answer}");
    }
    let beside = json!({ "path": "f", "file_path": "f", "content": "a", "context": "why" });
    client.call("write_file", beside).ok();
    assert_eq!(fixture.read("f"), "a");
    client.call("search_text", json!({ "pattern": "a", "content": "not a number" })).ok();
    // The keys of a map are the caller's own.
    client.call("open_session", json!({ "env": { "NAME": "a", "Cwd": "b" } })).ok();
}

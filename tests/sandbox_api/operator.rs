//! What the operator's commands, metrics and audit log make of sandboxes.

use std::fs;
use std::os::unix::fs::DirBuilderExt;

use serde_json::{Value, json};

use super::host::{runs, serve};
use crate::harness::{Hosting, Key};
use crate::support::{Fixture, assert_has, assert_lacks};

#[test]
fn lists_metrics_and_the_audit_log_show_sandboxes_apart_from_tenants() {
    let (hosting, gateway, key) = serve(&[]);
    hosting.tenant("team");
    assert_lacks(hosting.run(&["user", "list"]), "SANDBOX");
    let secret = json!({ "envVars": { "TOKEN": "canary-value" } });
    let (running, paused) = (key.create(secret), key.create(json!({})));
    key.act(&paused, "pause", Value::Null).expect(204);

    let listing = hosting.run(&["user", "list", "--usage"]);
    let (tenants, sandboxes) = listing.split_once("\n\nSANDBOX").unwrap();
    assert_has(tenants, "team");
    assert_lacks(tenants, "sbx");
    assert_has(sandboxes, format!("{running}  k    running  base"));
    assert_eq!(hosting.json(&["user", "list"]).as_array().unwrap().len(), 1);
    assert_eq!(hosting.rows(), [&*running, &paused]);
    assert_eq!(hosting.json(&["user", "show", &paused])["reason"], "paused");
    let keys = hosting.json(&["api-key", "list"]);
    assert_eq!([&keys[0]["running"], &keys[0]["paused"], &keys[0]["snapshots"]], [1, 1, 0]);

    key.kill(&running).expect(204);
    for (metric, value) in [
        (r#"sandboxes{key="k",state="paused"}"#, 1),
        (r#"sandboxes{key="k",state="running"}"#, 0),
        (r#"sandbox_events_total{event="sandbox_killed"}"#, 1),
        ("sandbox_create_seconds_count", 2),
    ] {
        assert_has(gateway.metrics(), format!("playground_{metric} {value}\n"));
    }
    assert_lacks(gateway.metrics(), "sbx");
    let records = hosting.audit(&["--tenant", &running]);
    for part in ["sandbox_created", "sandbox_killed", r#""credential":"k""#] {
        assert_has(&records, part);
    }
    assert_lacks(records, "canary-value");
}

#[test]
fn what_the_operator_suspends_no_client_resumes_copies_or_ends() {
    let (hosting, _gateway, key) = serve(&[]);
    let (id, later) = (key.create(json!({})), key.create(json!({})));
    assert_has(hosting.refuses(&["user", "token", "add", &id, "--label", "a"]), "no tokens");
    hosting.run(&["user", "suspend", &id]);
    assert!(!runs(&id));
    for action in ["connect", "pause", "fork", "snapshots"] {
        key.act(&id, action, json!({})).complaint(403);
    }
    key.kill(&id).complaint(403);
    hosting.set_row(&id, "deadline = 1");
    hosting.set_row(&later, "deadline = 2");
    hosting.await_no_trace(&later);
    hosting.run(&["clean"]);
    assert!(hosting.sandbox_dirs().contains(&id));

    hosting.run(&["user", "resume", &id]);
    hosting.await_no_trace(&id);
    let id = key.create(json!({}));
    hosting.run(&["user", "destroy", &id, "--yes"]);
    hosting.assert_no_trace(&id);
    key.info(&id).complaint(404);
}

#[test]
fn without_a_gateway_clean_destroys_what_has_expired_and_nothing_else() {
    let (hosting, gateway, key) = serve(&[]);
    let bodies = [json!({}), json!({}), json!({ "autoPause": true }), json!({})];
    let [expired, rowless, pausing, whole] = bodies.map(|body| key.create(body));
    drop(gateway);
    for id in [&expired, &pausing] {
        hosting.set_row(id, "deadline = 1");
    }
    hosting.sql(&format!("DELETE FROM tenants WHERE name = '{rowless}'"));
    let report = hosting.json(&["clean"]);
    assert_eq!(
        (report["sandboxes"].as_array().unwrap().len(), &report["unlisted"]),
        (2, &json!([]))
    );
    hosting.assert_no_trace(&expired);
    hosting.assert_no_trace(&rowless);
    assert!(runs(&pausing) && runs(&whole));
}

#[test]
fn a_back_up_has_the_keys_and_nothing_of_their_sandboxes() {
    let (hosting, _gateway, key) = serve(&[]);
    let id = key.create(json!({ "envVars": { "TOKEN": "canary-value" } }));
    let archive = hosting.fixture.base.join("state.tar");
    let summary = hosting.json(&["backup", archive.to_str().unwrap()]);
    assert_eq!((&summary["sandboxes"], &summary["tenants"]), (&json!(1), &json!([])));
    let bytes = fs::read(&archive).unwrap();
    assert!(!String::from_utf8_lossy(&bytes).contains("canary-value"));
    key.info(&id).expect(200);

    let restored = Hosting::new();
    restored.run(&["restore", archive.to_str().unwrap()]);
    assert!(restored.sandbox_dirs().is_empty() && restored.rows().is_empty());
    let gateway = restored.serve(&[]);
    key.at(&gateway).create(json!({}));
}

fn from_samples(database: &str, files: &[(&str, &str)]) -> Hosting {
    let hosting = Hosting { fixture: Fixture::ordinary() };
    let folder = hosting.fixture.state.join("hosting");
    for (path, text) in files {
        let path = folder.join(path);
        fs::DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    hosting.sql(database);
    hosting
}

#[test]
fn the_released_database_gets_sandboxes_and_keeps_its_tenants() {
    let record = ("tenants/sample/record.json", include_str!("../tenants/samples/record-1.json"));
    let hosting = from_samples(include_str!("../tenants/samples/tenants-1.sql"), &[record]);
    let gateway = hosting.serve(&[]);
    hosting.key(&gateway, "k", &[]).create(json!({}));
    assert_eq!(gateway.status_for("pg_sample"), 200);
}

/// Never edit a sample; add one.
#[test]
fn format_4_keeps_its_key_and_its_paused_sandbox() {
    let files = [
        ("keys/sample.json", include_str!("samples/key-1.json")),
        ("tenants/sbxsamplesamplesample23/record.json", include_str!("samples/record-1.json")),
    ];
    let hosting = from_samples(include_str!("samples/tenants-4.sql"), &files);
    let gateway = hosting.serve(&[]);
    let key = Key { address: gateway.address, secret: "e2b_sample".into() };
    let info = key.info("sbxsamplesamplesample23").expect(200);
    assert_eq!((&info["state"], &info["metadata"]["task"]), (&json!("paused"), &json!("7")));
    assert_eq!(info["network"]["denyOut"], json!(["0.0.0.0/0"]));
    assert_eq!(
        info["envdAccessToken"],
        "1b1c3ca47b0ff93f5a87a204c690685eecd4aeaa3e4cdb3cda706f6a71f907ce"
    );
    assert_eq!(hosting.json(&["user", "show", "sbxsamplesamplesample23"])["reason"], "paused");
    key.create(json!({}));
}

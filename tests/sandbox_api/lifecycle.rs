//! A sandbox from its making to its end.

use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use super::host::{runs, serve};
use crate::harness::{Hosting, Key};
use crate::support::{Fixture, assert_has, eventually};

fn time(view: &Value, field: &str) -> SystemTime {
    humantime::parse_rfc3339(view[field].as_str().unwrap()).unwrap()
}

fn state(key: &Key, id: &str) -> Value {
    key.info(id).expect(200)["state"].take()
}

#[test]
fn a_killed_sandbox_leaves_no_process_mount_or_file() {
    for fixture in Fixture::for_each_user() {
        let hosting = Hosting { fixture };
        let gateway = hosting.serve(&[]);
        let key = hosting.key(&gateway, "k", &[]);
        let body = json!({ "templateID": "base", "timeout": 70, "metadata": { "task": "7" } });
        let made = key.try_create(body).expect(201);
        let id = made["sandboxID"].as_str().unwrap();
        assert!(runs(id) && hosting.sandbox_dirs().contains(id));

        let info = key.info(id).expect(200);
        assert_eq!(
            (&info["state"], &info["metadata"]),
            (&json!("running"), &json!({ "task": "7" }))
        );
        let lifetime = time(&info, "endAt").duration_since(time(&info, "startedAt")).unwrap();
        assert_eq!(lifetime.as_secs(), 70);
        let connected = key.act(id, "connect", json!({})).expect(200);
        assert_eq!(connected["envdAccessToken"], made["envdAccessToken"]);
        let sample =
            &key.send("GET", &format!("/sandboxes/{id}/metrics"), Value::Null).expect(200)[0];
        assert!(sample["memUsed"].as_u64() > Some(0) && sample["diskUsed"].as_u64() > Some(0));
        let past = key.send("GET", &format!("/sandboxes/{id}/metrics?end=1"), Value::Null);
        assert_eq!(past.expect(200), json!([]));

        key.kill(id).expect(204);
        hosting.assert_no_trace(id);
        key.info(id).complaint(404);
        key.kill(id).complaint(404);
    }
}

#[test]
fn connecting_only_lengthens_a_time_out_and_setting_one_also_shortens_it() {
    let (hosting, _gateway, key) = serve(&[]);
    let id = key.create(json!({ "timeout": 1000 }));
    let end = || time(&key.info(&id).expect(200), "endAt");
    let first = end();
    key.act(&id, "connect", json!({ "timeout": 100 })).expect(200);
    assert_eq!(end(), first);
    key.act(&id, "connect", json!({ "timeout": 2000 })).expect(200);
    assert!(end() >= first + Duration::from_secs(1000));
    key.act(&id, "timeout", json!({ "timeout": 100 })).expect(204);
    assert!(end() < first);
    key.act(&id, "timeout", json!({ "timeout": 0 })).expect(204);
    key.act(&id, "connect", json!({})).complaint(404);
    hosting.await_no_trace(&id);
}

#[test]
fn time_outs_hold_across_a_restart_of_the_gateway() {
    let (hosting, gateway, key) = serve(&[]);
    let bodies = [json!({}), json!({}), json!({ "autoPause": true }), json!({})];
    let [passed, soon, pausing, lasting] = bodies.map(|body| key.create(body));
    let (provider, before) = (hosting.provider_of(&lasting), key.info(&lasting).expect(200));
    key.act(&soon, "timeout", json!({ "timeout": 1 })).expect(204);
    drop(gateway);
    for id in [&passed, &pausing] {
        hosting.set_row(id, "deadline = 1");
    }

    let gateway = hosting.serve(&[]);
    let key = key.at(&gateway);
    key.info(&passed).complaint(404);
    hosting.await_no_trace(&passed);
    hosting.await_no_trace(&soon);
    eventually("it is paused", || state(&key, &pausing) == "paused" && !runs(&pausing));
    assert_eq!(key.info(&lasting).expect(200)["endAt"], before["endAt"]);
    assert_eq!(hosting.provider_of(&lasting), provider);
}

#[test]
fn a_paused_sandbox_runs_nothing_until_it_is_resumed_or_its_retention_ends() {
    let (hosting, _gateway, key) = serve(&[]);
    let id = key.create(json!({}));
    key.act(&id, "resume", json!({})).complaint(409);
    key.act(&id, "pause", Value::Null).expect(204);
    assert!(!runs(&id));
    assert_eq!(state(&key, &id), "paused");
    key.act(&id, "pause", Value::Null).complaint(409);
    key.act(&id, "timeout", json!({ "timeout": 5 })).complaint(409);
    assert_has(hosting.refuses(&["user", "attach", &id, "--", "true"]), "paused");

    key.act(&id, "connect", json!({})).expect(201);
    assert!(runs(&id));
    assert_eq!(state(&key, &id), "running");

    let retention = json!({ "pausedRetentionSeconds": 1 });
    key.send("PUT", &format!("/sandboxes/{id}/paused-retention"), retention).expect(204);
    key.act(&id, "pause", json!({ "memory": false })).expect(204);
    hosting.await_no_trace(&id);
}

#[test]
fn a_snapshot_outlasts_its_sandbox_and_its_name_goes_to_the_newest() {
    let (hosting, _gateway, key) = serve(&[]);
    let [id, other] = [(); 2].map(|()| key.create(json!({})));
    let (old, new) =
        (key.snapshot(&id, Some("team/ready")), key.snapshot(&other, Some("team/ready")));
    assert!(runs(&id) && !runs(&old));
    key.kill(&id).expect(204);
    assert_eq!(key.list("/snapshots"), [&*new, &old]);
    assert_eq!(key.list("/snapshots?name=team%2Fready"), [&*new]);
    assert_eq!(key.list(&format!("/snapshots?sandboxID={id}")), [&*old]);

    let made = key.create(json!({ "templateID": old }));
    assert_eq!(key.list("/v2/sandboxes"), [&*made, &other]);
    key.send("DELETE", "/templates/team%2Fready", Value::Null).expect(204);
    hosting.assert_no_trace(&new);
    assert_eq!(key.list("/snapshots"), [old]);
    key.try_create(json!({ "templateID": "team/ready" })).complaint(404);
}

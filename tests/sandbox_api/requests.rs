//! Lists, repeated requests, and what is refused.

use std::thread;

use serde_json::{Value, json};

use super::host::serve;
use crate::support::assert_has;

#[test]
fn a_list_has_filters_and_pages_that_a_kill_does_not_shift() {
    let (_hosting, _gateway, key) = serve(&[]);
    let tags = ["a b&c=+%", "x", "a b&c=+%"];
    let [first, second, third] = tags.map(|tag| key.create(json!({ "metadata": { "é": tag } })));
    key.act(&second, "pause", Value::Null).expect(204);
    let list = |query: &str| key.list(&format!("/v2/sandboxes?{query}"));

    assert_eq!(list(""), [&*third, &second, &first]);
    assert_eq!(list("order=asc&state=running,paused&template=base"), [&*first, &second, &third]);
    assert_eq!(list("state=paused"), [&*second]);
    assert_eq!(key.list("/sandboxes"), [&*third, &first]);
    // Escaped three times, as the SDKs do.
    let tag = "%2525C3%2525A9%3Da%252520b%252526c%25253D%25252B%252525";
    assert_eq!(list(&format!("metadata={tag}")), [&*third, &first]);
    assert_eq!(list("startedAfter=2001-01-01T00:00:00%2B02:00").len(), 3);
    for nothing in ["template=other", "metadata=a%3Db", "startedAfter=2999-01-01T00:00:00Z"] {
        assert!(list(nothing).is_empty(), "{nothing}");
    }
    for bad in ["limit=0", "limit=x", "nextToken=x", "state=ending", "order=up", "colour=red"] {
        key.send("GET", &format!("/v2/sandboxes?{bad}"), Value::Null).complaint(400);
    }

    let page = key.send("GET", "/v2/sandboxes?limit=2", Value::Null);
    assert_eq!(page.expect(200).as_array().unwrap().len(), 2);
    key.kill(&second).expect(204);
    let next = format!("/v2/sandboxes?limit=1&nextToken={}", page.header("x-next-token").unwrap());
    let page = key.send("GET", &next, Value::Null);
    assert_eq!((&page.json()[0]["sandboxID"], page.header("x-next-token")), (&json!(first), None));
}

#[test]
fn a_repeated_idempotency_key_makes_nothing_more() {
    let (hosting, gateway, key) = serve(&[]);
    let other = hosting.key(&gateway, "other", &[]);
    let create = |key: &crate::harness::Key, timeout: u32| {
        let request = key.request("POST", "/v2/sandboxes", json!({ "timeout": timeout }));
        request.with("idempotency-key", "task-1").send(key.address)
    };
    let [one, two] = thread::scope(|scope| {
        [(); 2].map(|()| scope.spawn(|| create(&key, 99).expect(201))).map(|it| it.join().unwrap())
    });
    assert_eq!(one, two);
    create(&key, 100).complaint(409);
    assert_ne!(create(&other, 99).expect(201)["sandboxID"], one["sandboxID"]);
    assert_eq!(hosting.sandbox_dirs().len(), 2);
}

#[test]
fn what_cannot_be_honoured_is_refused_by_name_and_makes_nothing() {
    let (hosting, _gateway, key) = serve(&[]);
    let long = "x".repeat(200_000);
    for (body, status, said) in [
        (json!({ "templateID": "absent" }), 404, "template add"),
        (json!({ "templateID": "../../etc" }), 404, "template add"),
        (json!({ "templateID": "base\n+survey" }), 404, "template add"),
        (json!({ "timeout": 0 }), 400, "timeout"),
        (json!({ "timeout": 4_000_000_000_u32 }), 400, "timeout"),
        (json!({ "timeout": -1 }), 400, "not valid"),
        (json!("text"), 400, "not valid"),
        (json!({ "envVars": { "A=B": "c" } }), 400, "A=B"),
        (json!({ "envVars": { "A": "\0" } }), 400, "NUL"),
        (json!({ "envVars": { "A": long } }), 400, "32768 bytes"),
        (json!({ "metadata": { "a": long } }), 400, "metadata"),
        (json!({ "metadata": { "a": long.repeat(6) } }), 413, "larger"),
        (json!({ "mcp": { "exa": {} } }), 400, "`mcp` is not supported"),
        (json!({ "volumeMounts": [{ "name": "v", "path": "/v" }] }), 400, "volumeMounts"),
        (json!({ "network": { "egressProxy": { "address": "p" } } }), 400, "network.egressProxy"),
        (json!({ "network": { "exposeLocalhostPorts": false } }), 400, "exposeLocalhostPorts"),
        (json!({ "network": { "allowOut": ["a b"] } }), 400, "a b"),
        (json!({ "autoPause": true, "autoPauseMemory": true }), 400, "memory"),
        (json!({ "cpuCount": 64 }), 400, "cpuCount 1"),
    ] {
        let (head, body) = key.request("POST", "/v2/sandboxes", body.clone()).held_back();
        let mut connection = crate::harness::Connection::open(key.address).unwrap();
        let mut answer = connection.exchange(&head).unwrap();
        if answer.status() == 100 {
            std::io::Write::write_all(connection.0.get_mut(), body.as_bytes()).unwrap();
            answer = connection.read().unwrap();
        }
        assert_has(answer.complaint(status), said);
    }
    assert!(hosting.sandbox_dirs().is_empty() && hosting.rows().is_empty());

    let id = key.create(json!({ "secure": true, "mcp": null, "volumeMounts": [], "cpuCount": 1 }));
    for action in ["pause", "snapshots", "connect"] {
        assert_has(key.act(&id, action, json!({ "memory": true })).complaint(400), "keeps files");
    }
    key.act(&id, "fork", json!({ "count": 101 })).complaint(400);
    key.act(&id, "snapshots", json!({ "name": "a\nb" })).complaint(400);
    for (method, target, said) in [
        ("POST", "/v3/templates", "template add"),
        ("GET", "/templates/aliases/base", "template add"),
        ("DELETE", "/volumes/v", "Volumes"),
        ("GET", "/secrets", "Secrets"),
        ("GET", &format!("/v2/sandboxes/{id}/logs"), "user logs"),
    ] {
        assert_has(key.send(method, target, Value::Null).complaint(501), said);
    }
    assert_eq!(key.list("/v2/sandboxes?state=running"), [id]);
}

//! Tokens, Host and Origin.

use std::io::Write;

use serde_json::json;

use crate::harness::{Caller, Connection, Hosting, NEW, OLD, PUBLIC_URL, Request};
use crate::support::{assert_has, assert_lacks};

#[test]
fn a_wrong_token_gets_401_and_does_nothing() {
    let hosting = Hosting::new();
    let (token, invite) = (hosting.tenant("a"), hosting.invite("a"));
    let gateway = hosting.serve(&[]);
    let write =
        gateway.caller(&token, NEW).tool("write_file", json!({ "path": "f", "content": "x" }));
    let good = format!("Bearer {token}");

    let missing = write.clone().without("authorization").send(gateway.address);
    missing.assert_refused(401, "missing_token");
    assert_eq!(missing.header("www-authenticate"), Some("Bearer realm=\"playground\""));
    let wrong = [
        format!("{good}x"),
        format!("Basic {token}"),
        format!("Bearer {invite}"),
        token.clone(),
        "Bearer é".into(),
    ];
    for header in wrong {
        let refused = write.clone().with("authorization", &header).send(gateway.address);
        refused.assert_refused(401, "invalid_token");
        assert_has(refused.header("www-authenticate").unwrap(), "error=\"invalid_token\"");
    }
    write
        .clone()
        .also("authorization", &good)
        .send(gateway.address)
        .assert_refused(401, "invalid_token");
    let in_query = Request::new("POST", &format!("/mcp?access_token={token}"));
    in_query.send(gateway.address).assert_refused(401, "missing_token");
    assert!(!hosting.root_of("a").join("f").exists());

    write.with("authorization", &format!("bearer {token}")).send(gateway.address).answer().ok();
    assert!(hosting.root_of("a").join("f").exists());
}

#[test]
fn the_operators_changes_count_from_the_next_request() {
    let hosting = Hosting::new();
    let gateway = hosting.serve(&[]);
    let first = gateway.caller(&hosting.tenant("a"), OLD);
    first.call("write_file", json!({ "path": "f", "content": "x" })).ok();

    let mut reset = first.clone();
    reset.token = hosting.run(&["user", "token", "reset", "a"]);
    assert_eq!(gateway.status_for(&first.token), 401);
    assert_eq!(reset.call("read_text_file", json!({ "path": "f" })).ok(), "x");

    hosting.run(&["user", "destroy", "a", "--yes"]);
    assert_eq!(gateway.status_for(&reset.token), 401);
    reset.token = hosting.tenant("a");
    reset.send("ping", json!({})).assert_refused(404, "unknown_session");
    gateway.caller(&reset.token, OLD).call("read_text_file", json!({ "path": "f" })).error();
}

#[test]
fn a_body_that_is_held_back_does_not_reach_the_next_tenant_of_that_name() {
    let hosting = Hosting::new();
    let (token, gateway) = (hosting.tenant("a"), hosting.serve(&[]));
    let write =
        gateway.caller(&token, NEW).tool("write_file", json!({ "path": "f", "content": "x" }));
    let ((head, body), mut connection) =
        (write.held_back(), Connection::open(gateway.address).unwrap());
    assert_eq!(connection.exchange(&head).unwrap().status(), 100);

    hosting.run(&["user", "destroy", "a", "--yes"]);
    hosting.tenant("a");
    connection.0.get_mut().write_all(body.as_bytes()).unwrap();
    connection.read().unwrap().assert_refused(401, "invalid_token");
    assert!(!hosting.root_of("a").join("f").exists());
}

#[test]
fn a_foreign_host_or_origin_gets_403_on_every_route() {
    let hosting = Hosting::new();
    let token = hosting.tenant("a");
    let gateway = hosting.serve_oauth();
    let ping = Caller::new(gateway.address, &token, OLD).request("ping", json!({}));
    let send =
        |request: &Request, name, value| request.clone().with(name, value).send(gateway.address);

    let others = [
        "/oauth/authorize",
        "/oauth/token",
        "/oauth/register",
        "/oauth/revoke",
        "/.well-known/oauth-authorization-server",
    ];
    for request in others.map(|path| Request::new("POST", path)).iter().chain([&ping]) {
        send(request, "host", "other.test").assert_refused(403, "foreign_host");
        send(request, "origin", "https://other.test").assert_refused(403, "foreign_origin");
    }
    for host in [
        "localhost.other.test",
        "playground.test.other.test",
        "other.test@localhost",
        "localhost/x",
        "",
    ] {
        send(&ping, "host", host).assert_refused(403, "foreign_host");
    }
    ping.clone()
        .also("host", "other.test")
        .send(gateway.address)
        .assert_refused(403, "foreign_host");
    for origin in
        ["null", "http://playground.test", "https://playground.test:444", "http://localhost:81"]
    {
        send(&ping, "origin", origin).assert_refused(403, "foreign_origin");
    }

    for host in ["localhost:1", "127.0.0.1", "[::1]:8377", "playground.test", "Playground.Test:443"]
    {
        assert_eq!(send(&ping, "host", host).status(), 200, "{host}");
    }
    for origin in [PUBLIC_URL, "http://localhost"] {
        assert_eq!(send(&ping, "origin", origin).status(), 200, "{origin}");
    }
}

#[test]
fn only_a_listed_origin_gets_cors() {
    let hosting = Hosting::new();
    let gateway = hosting.serve(&["--allow-origin", "https://app.test"]);
    let preflight = |origin| {
        let request = Request::new("OPTIONS", "/mcp").with("origin", origin);
        request.with("access-control-request-headers", "authorization").send(gateway.address)
    };
    let allowed = preflight("https://app.test");
    assert_eq!(allowed.status(), 204);
    assert_eq!(allowed.header("access-control-allow-origin"), Some("https://app.test"));
    assert_eq!(allowed.header("access-control-allow-headers"), Some("authorization"));
    let refused = preflight("https://other.test");
    refused.assert_refused(403, "foreign_origin");
    assert_eq!(refused.header("access-control-allow-origin"), None);
}

#[test]
fn the_audit_log_names_the_tenant_and_holds_no_secret() {
    let hosting = Hosting::new();
    let (token, _) = (hosting.tenant("a"), hosting.tenant("b"));
    let gateway = hosting.serve(&["--max-body", "1024"]);
    let caller = gateway.caller(&token, OLD);
    caller.call("list_directory", json!({ "path": "." })).ok();
    caller
        .tool("x", json!({ "x": "x".repeat(1024) }))
        .send(gateway.address)
        .assert_refused(413, "body_too_large");
    assert_eq!(gateway.status_for("pg_mistyped"), 401);

    let (own, other, all) =
        (hosting.audit(&["--tenant", "a"]), hosting.audit(&["--tenant", "b"]), hosting.audit(&[]));
    for recorded in ["list_directory", "body_too_large"] {
        assert_has(&own, recorded);
        assert_lacks(&other, recorded);
    }
    assert_has(&all, "invalid_token");
    assert_lacks(&all, &token);
    assert_lacks(&all, "pg_mistyped");
    hosting.run(&["audit", "verify"]);
}

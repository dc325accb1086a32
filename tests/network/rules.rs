//! `network.rules`: methods, paths, and the ways round them.

use serde_json::{Value, json};

use crate::origin::{NAME, Origin};
use crate::support::{Client, Fixture, assert_has, assert_lacks};
use crate::{get, http, proxied};

const RULES: &str = "
[[network.rules]]
host = 'HOST'
methods = ['GET']
paths = ['/repos/acme/**', '/users/*/keys', '/projects/acme%2Fapp/*']
[[network.rules]]
host = 'HOST'
methods = ['POST']
paths = ['/graphql']
[[network.rules]]
host = 'HOST'
paths = ['/app.git/**']
push = ['refs/heads/agent/*']";

fn tables(allow: &str, host: &str) -> String {
    format!("[network]\nallow = [{allow}]\n{}", RULES.replace("HOST", host))
}

/// An origin on a listed port of loopback, which has the rules.
fn start(fixture: &Fixture) -> (Origin, Client) {
    let origin = Origin::start(&fixture.base);
    let tables = tables(&format!("'{}', '*:*'", origin.address()), &origin.address());
    let client = Client::start(&mut origin.server(fixture, &tables));
    (origin, client)
}

/// Sends a request as it is written, with `HOST` replaced, and gives the answer.
fn send(client: &mut Client, fixture: &Fixture, origin: &Origin, request: &str) -> String {
    fixture.write("request", request.replace("HOST", &origin.address()));
    client.sh(&format!("(exec 3<>/dev/tcp/127.0.0.1/{}; cat request >&3; cat <&3)", origin.port))
}

fn request(line: &str, headers: &str, body: &str) -> String {
    let length = format!("Content-Length: {}\r\n", body.len());
    let length = if body.is_empty() { "" } else { &length };
    format!("{line} HTTP/1.1\r\nHost: HOST\r\nConnection: close\r\n{headers}{length}\r\n{body}")
}

#[test]
fn the_origin_gets_the_path_that_was_judged_and_nothing_ambiguous() {
    let fixture = Fixture::new();
    let (origin, mut client) = start(&fixture);
    let mut ask = |line: &str| send(&mut client, &fixture, &origin, &request(line, "", ""));
    let refused = "/repos/other /repos/acme-x/a /repos/acme/../other /repos/acme/%2e%2e/other \
        /repos/acme/.%2E/other /repos/acme/..%2fother /repos/acme/a%2Fb /repos/acme%2fa \
        /repos/acme/%252e%252e/x /repos/acme/%25%32%65 /repos/acme/..\\x /repos/acme/a%5cb \
        /repos/acme/..;/x /repos/acme/a;b //repos/acme/a /repos/acme//a /repos/acme/%00 \
        /repos/acme/%c0%ae%c0%ae/x /repos/acme/%u002e /repos/acme/%EF%BC%8E%EF%BC%8E/x \
        /repos/acme/..%20/x /repos/acme/..%3F /../repos/acme/a /users/a/b/keys /users/a%3F/keys \
        /REPOS/acme/a /x?/repos/acme/a /x#/../repos/acme/a /graphql * http://HOST/repos/other \
        /repos/acme/a?_method=DELETE /projects/acme%2Fapp/a%2Fb";
    for path in refused.split(' ') {
        assert_has(ask(&format!("GET {path}")), "HTTP/1.1 403 playground: ");
    }
    for method in ["POST", "DELETE", "HEAD", "get", "TRACE"] {
        assert_has(ask(&format!("{method} /repos/acme/a")), "they permit GET on /repos/acme/**");
    }
    assert_has(ask("PUT /app.git/refs/heads/main"), " 403 ");
    assert_eq!(origin.seen(), "");

    for (path, sent) in [
        ("/repos/other/../acme/./%61", "/repos/acme/a"),
        ("/repos/acme/b/c/..", "/repos/acme/b/"),
        ("http://elsewhere.test/repos/acme/d", "/repos/acme/d"),
        ("/repos/acme/a%20b/caf%C3%A9/100%25/C%23.md?q=a%2Fb;c=../..//", ""),
        ("/repos/acme/compare/main...a:b/.github/@x+y", ""),
        ("/users/me/keys", ""),
        ("/projects/acme%2fapp/issues", ""),
    ] {
        ask(&format!("GET {path}"));
        let sent = if sent.is_empty() { path } else { sent };
        assert_has(origin.seen(), format!("GET {sent} HTTP/1.1\r\n"));
    }
    assert_lacks(origin.seen(), "elsewhere");
}

#[test]
fn no_header_upgrade_or_second_request_gets_past_a_rule() {
    let fixture = Fixture::new();
    let (origin, mut client) = start(&fixture);
    let mut ask = |request: &str| send(&mut client, &fixture, &origin, request);
    let forbidden = request("DELETE /repos/acme/a", "", "");
    for header in [
        "X-HTTP-Method-Override: DELETE",
        "x_http_method: DELETE",
        "X-Original-URL: /admin",
        "X-Forwarded-Host: other.test",
        "Upgrade: WebSocket",
    ] {
        assert_has(ask(&request("GET /repos/acme/a", &format!("{header}\r\n"), "")), " 403 ");
    }
    assert_has(ask(&request("GET /repos/acme/a", "", &forbidden)), "a body on GET");
    assert_has(ask(&request("GET /repos/acme/a", "", "").replace("HOST", "other.test")), " 403 ");
    assert_has(ask(&request("CONNECT HOST", "", "")), " 403 ");
    assert_has(ask("SSH-2.0-client\r\n\r\n"), " 400 ");
    assert_eq!(origin.seen(), "");

    let first = "GET /repos/acme/a HTTP/1.1\r\nHost: HOST\r\nUpgrade: h2c\r\n\r\n";
    let second = "POST /graphql HTTP/1.1\r\nHost: HOST\r\nContent-Length: 5\r\n\r\nquery";
    let answers = ask(&[first, second, second, &forbidden].concat());
    let statuses: Vec<_> = answers.split("HTTP/1.1 ").skip(1).map(|it| &it[..3]).collect();
    assert_eq!(statuses, ["404", "200", "200", "403"]);
    assert_eq!(origin.seen().to_lowercase().matches("connection: close").count(), 2);
    assert_lacks(origin.seen(), "DELETE");
    assert_lacks(origin.seen(), "h2c");
}

#[test]
fn a_push_that_can_not_be_read_is_refused() {
    let fixture = Fixture::new();
    let (origin, mut client) = start(&fixture);
    let mut post = |path: &str, headers: &str, body: &str| {
        let headers = format!("Content-Type: application/x-git-receive-pack-request\r\n{headers}");
        let request = request(&format!("POST /app.git/{path}"), &headers, body);
        send(&mut client, &fixture, &origin, &request)
    };
    let packet = |line: &str| format!("{:04x}{line}", line.len() + 4);
    let update = |name: &str| packet(&format!("{} {} {name}", "0".repeat(40), "a".repeat(40)));
    let (own, main) = (update("refs/heads/agent/a"), update("refs/heads/main"));
    for (body, cause) in [
        (format!("{own}{main}0000"), "refs/heads/main: only refs/heads/agent/*"),
        (update("refs/heads/agent/../main") + "0000", "not valid"),
        (format!("{}{own}0000", packet("push-cert\0report-status")), "signed"),
        (format!("0000{main}0000"), "no command"),
        (format!("{own}0001{main}0000"), "packet format"),
        (own.clone(), "ends too early"),
        (own.repeat(11_000) + "0000", "over 1 MiB"),
    ] {
        assert_has(post("git-receive-pack", "", &body), cause);
    }
    let body = format!("{own}0000PACK");
    assert_has(post("git-receive-pack", "Content-Encoding: gzip\r\n", &body), "compressed");
    for path in ["git-receive-pack/", "GIT-RECEIVE-PACK", "git-receive-pack%3F/git-upload-pack"] {
        assert_has(post(path, "", &body), " 403 ");
    }
    assert_eq!(origin.seen(), "");
    assert_has(post("git-receive%2Dpack", "", &body), &body);
}

#[test]
fn a_rule_for_git_opens_nothing_of_the_forges_api() {
    let fixture = Fixture::new();
    let origin = Origin::start(&fixture.base);
    let host = origin.address();
    let tables =
        format!("[network]\nallow = ['{host}']\nrules = [{{ host = '{host}', push = [] }}]");
    let mut client = Client::start(&mut origin.server(&fixture, &tables));
    let mut ask = |line: &str, headers: &str, body: &str| {
        send(&mut client, &fixture, &origin, &request(line, headers, body))
    };
    let gits = |service: &str| format!("Content-Type: application/x-{service}-request\r\n");
    for path in ["/api/variables", "/api/variables%3F/info/refs", "/api/objects/secrets/all"] {
        assert_has(ask(&format!("GET {path}"), "", ""), "they permit git on any path");
    }
    for service in ["git-upload-pack", "git-receive-pack"] {
        let (line, json) =
            (format!("POST /api/files/{service}"), "Content-Type: application/json\r\n");
        let (both, dropped) =
            (gits(service) + json, gits(service) + "Connection: content-type\r\n");
        for headers in ["", json, &both, &dropped] {
            assert_has(ask(&line, headers, "0000"), "only as git sends it");
        }
        assert_has(ask(&format!("{line}?branch=main"), &gits(service), "0000"), "with no query");
    }
    assert_eq!(origin.seen(), "");

    for path in ["info/refs?service=git-upload-pack", "HEAD", "objects/ab/cd", "objects/pack/a"] {
        ask(&format!("GET /app/{path}"), "", "");
        assert_has(origin.seen(), format!("GET /app/{path} "));
    }
    for service in ["git-upload-pack", "git-receive-pack"] {
        assert_has(ask(&format!("POST /app/{service}"), &gits(service), "0000"), " 200 ");
    }
}

#[test]
fn no_route_spelling_or_wider_entry_gets_past_a_rule() {
    for fixture in Fixture::for_each_user() {
        let origin = Origin::start(&fixture.base);
        let tables = tables("'*:*'", NAME);
        let mut client = Client::start(&mut origin.chained_server(&fixture, &tables));
        for host in ["origin.test:80", "ORIGIN.test.:80", "origin.test:443"] {
            assert_has(client.sh(&get(host)), "no entry of network.rules");
            assert_has(client.sh(&proxied(&format!("GET http://{host}/"), "A: b")), " 403 ");
        }
        assert_has(client.sh(&proxied("CONNECT origin.test:22", "A: b")), "for this port");
        assert_has(client.exec(&get("origin.test:8080"))["notes"].to_string(), "for this port");
        assert_has(client.sh(&proxied("CONNECT 93.184.216.34:443", "A: b")), "another way to");
        assert_has(
            client.sh_fails("git ls-remote https://origin.test/x"),
            "no entry of network.rules",
        );
        assert_eq!(origin.seen(), "");

        assert_has(client.sh(&http("origin.test:80", "GET /repos/acme/a", "A: b")), "hello");
        assert_has(client.sh_fails("git ls-remote https://origin.test/app.git"), "not found");
        assert_has(client.sh(&get("other.test:8080")), "hello");
        let log = fixture.command().args(["audit", "show", "--json"]).output().unwrap().stdout;
        assert_has(String::from_utf8(log).unwrap(), "request_not_allowed");
    }
}

#[test]
fn a_port_that_the_rules_close_is_not_asked_for() {
    let fixture = Fixture::new();
    let origin = Origin::start(&fixture.base);
    let tables = tables("'origin.test'", NAME).replace("[network]", "[network]\nask = ['*:*']");
    let mut client = Client::start(&mut origin.chained_server(&fixture, &tables));
    assert_has(client.sh(&proxied("CONNECT origin.test:22", "A: b")), "for this port");
    let ahead = json!({ "host": "origin.test:22", "reason": "ssh" });
    assert_has(client.call("request_access", ahead).error(), "for this port");
    assert_has(client.sh(&proxied("CONNECT other.test:22", "A: b")), "network.ask");
}

#[test]
fn a_loopback_port_has_its_rules_under_every_name() {
    let fixture = Fixture::new();
    let (origin, mut client) = start(&fixture);
    for host in ["localhost", "127.0.0.1", "[::ffff:127.0.0.1]"] {
        let url = format!("http://{host}:{}", origin.port);
        assert_has(client.sh(&proxied(&format!("GET {url}/"), "A: b")), "no entry of");
        assert_has(client.sh(&proxied(&format!("GET {url}/users/a/keys"), "A: b")), " 404 ");
    }
    assert_lacks(origin.seen(), "GET / ");
}

#[test]
fn explain_judges_a_url_with_its_method() {
    let fixture = Fixture::new();
    let policy = fixture.policy(&tables("'*:*'", NAME));
    for (arguments, verdict, effect) in [
        (&["https://origin.test/repos/acme/./a?b"][..], "allowed", "It gets GET /repos/acme/a,"),
        (&["https://origin.test/repos/acme/%2e%2e/a"], "refused", "dots in disguise"),
        (&["--method", "post", "https://origin.test/repos/acme/a"], "refused", "permits POST"),
        (&["POST https://origin.test/app.git/git-receive-pack"], "allowed", "refs/heads/agent/*"),
        (&["origin.test:443"], "allowed", "only GET on /repos/acme/**"),
        (&["origin.test:22"], "refused", "for this port"),
    ] {
        let mut explain = fixture.command();
        explain.args(["policy", "explain", "--json", "--policy"]).arg(&policy).args(arguments);
        let said: Value = serde_json::from_slice(&explain.output().unwrap().stdout).unwrap();
        assert_eq!([&said["verdict"], &said["key"]], [verdict, "network.rules"], "{said}");
        assert_has(said["effect"].as_str().unwrap(), effect);
    }
}

#[test]
fn a_rule_that_would_miss_its_aim_is_an_error_and_a_good_one_is_shown() {
    let fixture = Fixture::new();
    let show = |tables: &str| {
        let policy = fixture.policy(tables);
        fixture.command().args(["policy", "show", "--policy"]).arg(policy).output().unwrap()
    };
    for (rule, cause) in [
        ("host = 'b.test'", "add that host to `network.allow`"),
        ("methods = ['GET']", "with a `host`"),
        ("host = 'a.test', path = ['/']", "nearest valid key is `paths`"),
        ("host = 'a.test', methods = []", "one or more"),
        ("host = 'a.test', methods = ['CONNECT']", "CONNECT"),
        ("host = 'a.test', paths = ['repos/**']", "starts with `/`"),
        ("host = 'a.test', paths = ['/a?b=c']", "no query"),
        ("host = 'a.test', push = ['agent/*']", "whole ref names"),
        ("host = 'a.test', methods = ['GET'], push = []", "which git uses"),
    ] {
        let output = show(&format!("network.allow = ['a.test']\nnetwork.rules = [{{ {rule} }}]"));
        assert_has(String::from_utf8_lossy(&output.stderr), cause);
    }
    let shown = String::from_utf8(show(&tables("'*'", NAME)).stdout).unwrap();
    assert_eq!(shown.matches("[[network.rules]]").count(), 3);
    assert!(playground::Policy::from_toml(&shown).is_ok());
}

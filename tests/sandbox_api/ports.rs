//! Servers in a sandbox, as visitors reach them; and the sandbox's own way out.

use std::io::{self, BufReader, Write};
use std::net::TcpListener;

use serde_json::{Value, json};

use super::guest::{Guest, Site};
use crate::harness::{Message, Request};
use crate::support::{assert_has, assert_lacks, eventually};

/// Answers with the request's head, as a page. After an upgrade it echoes.
const SERVER: &str = r#"
import socket, threading
def serve(client):
    head = client.recv(65536)
    if b"upgrade: websocket" in head.lower():
        client.sendall(b"HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
        while data := client.recv(65536):
            client.sendall(data)
    elif b"/garbage" in head:
        client.sendall(b"not HTTP\r\n\r\n")
    else:
        client.sendall(b"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\nSet-Cookie: a=b\r\nX-Accel-Redirect: /x\r\n\r\n" + head)
    client.close()
listener = socket.create_server(("127.0.0.1", 8000))
print("ready", flush=True)
while True:
    threading.Thread(target=serve, args=(listener.accept()[0],)).start()
"#;

fn with_server(site: &Site, body: Value) -> Guest {
    let guest = site.guest(body);
    guest.write("server.py", SERVER).expect(200);
    guest.start("python3 ~/server.py", json!({})).1.until("ready");
    guest
}

fn visit(guest: &Guest, port: u16, path: &str) -> Request {
    Request::new("GET", path).with("host", &guest.host(port))
}

#[test]
fn a_ports_page_is_on_another_origin_than_the_gateways() {
    let site = Site::with("", &["--public-url", "https://api.sandboxes.test"]);
    let guest = with_server(&site, json!({}));
    assert_eq!(guest.host(8000), format!("8000-{}.sandboxes.test", guest.id));
    let send = |request: Request| request.send(guest.address);
    // None of the gateway's routes is on that origin.
    for path in ["/", "/mcp", "/healthz", "/files", "/v2/sandboxes", "/authorize?a=b"] {
        let page = send(visit(&guest, 8000, path).with("x-api-key", &site.key.secret));
        assert!(page.body.starts_with(&format!("GET {path} HTTP/1.1")), "{page:?}");
        assert_lacks(&page.body, &site.key.secret);
        let headers = ["content-type", "set-cookie", "content-security-policy", "x-accel-redirect"];
        assert_eq!(headers.map(|it| page.header(it)), [Some("text/html"), Some("a=b"), None, None]);
    }
    // The gateway doesn't take the page for one of its own.
    let list = site.key.request("GET", "/v2/sandboxes", Value::Null);
    let from = |origin: &str| send(list.clone().with("origin", origin)).status();
    assert_eq!(from(&format!("https://{}", guest.host(8000))), 403);
    assert_eq!(from("https://api.sandboxes.test"), 200);

    // On the gateway's name it takes headers that no link can set, and is no page even then.
    let on_gateway = Request::new("GET", "/").with("host", "api.sandboxes.test");
    assert_eq!(send(on_gateway.clone()).status(), 404);
    let by_header = send(guest.dress(on_gateway).with("e2b-sandbox-port", "8000"));
    assert_eq!(by_header.header("content-security-policy"), Some("sandbox"));
    assert_eq!((by_header.status(), by_header.header("set-cookie")), (200, None));
    assert_lacks(by_header.body, &guest.token);

    let other = site.guest(json!({}));
    let through_other = guest.dress(visit(&other, 8000, "/")).with("e2b-sandbox-port", "8000");
    assert_has(send(through_other).complaint(502), "port is not open");
    let rebound = Request::new("GET", "/").with("host", &format!("8000-{}.rebound.test", guest.id));
    assert_eq!(send(rebound).status(), 403);
    assert_has(send(visit(&guest, 8000, "/garbage")).complaint(502), "no valid HTTP");
}

#[test]
fn a_websocket_passes_counts_as_a_connection_and_ends_with_its_sandbox() {
    let site = Site::with("", &["--tenant-connections", "4"]);
    let guest = with_server(&site, json!({}));
    assert_eq!(guest.created["domain"], "localhost");
    let upgrade =
        visit(&guest, 8000, "/").with("connection", "Upgrade").with("upgrade", "websocket");
    let open = || {
        let mut socket = None;
        eventually("there is room", || {
            socket.insert(guest.exchange(upgrade.clone(), 0, io::empty())).head.status() == 101
        });
        socket.unwrap()
    };
    let (first, mut second) = (open(), open());
    assert_eq!(second.exchange_raw(b"\x81\0\xff"), b"\x81\0\xff");
    assert_eq!(visit(&guest, 8000, "/").send(guest.address).status(), 429);
    drop(first);
    let _third = open();
    site.key.kill(&guest.id).expect(204);
    assert_eq!(second.exchange_raw(b"gone"), b"");
}

#[test]
fn visitors_get_half_of_a_sandboxs_connections_and_half_of_all() {
    let site = Site::with("", &["--tenant-connections", "4", "--connections", "6"]);
    let guests = [(); 2].map(|()| with_server(&site, json!({})));
    let open = |guest: &Guest| {
        let upgrade = visit(guest, 8000, "/").with("connection", "Upgrade");
        guest.exchange(upgrade.with("upgrade", "websocket"), 0, io::empty())
    };
    let sockets = [0, 0, 0, 1, 1].map(|guest| open(&guests[guest]));
    assert_eq!(sockets.each_ref().map(|it| it.head.status()), [101, 101, 429, 101, 429]);
    assert_eq!(guests[0].sh("echo owner"), "owner\n");
}

#[test]
fn a_port_gets_no_bearer_that_is_a_key_or_its_sandboxs_token() {
    let site = Site::new();
    let guest = with_server(&site, json!({}));
    let other = site.hosting.key(&site.gateway, "other", &[]);
    let seen = |bearer: &str| {
        let request = visit(&guest, 8000, "/").with("authorization", &format!("Bearer {bearer}"));
        request.send(guest.address).body
    };
    assert_has(seen("the-servers-own"), "Bearer the-servers-own");
    for secret in [&site.key.secret, &other.secret, &guest.token] {
        let head = seen(secret);
        assert_has(&head, "GET / HTTP/1.1");
        assert_lacks(&head, secret);
    }
}

#[test]
fn a_port_needs_the_policys_permission_and_if_private_its_token() {
    let closed = Site::with("tenant.ports = false", &[]);
    let guest = with_server(&closed, json!({}));
    assert_has(visit(&guest, 8000, "/").send(guest.address).complaint(403), "tenant.ports");

    let site = Site::new();
    let network = json!({ "allowPublicTraffic": false, "maskRequestHost": "inside:${PORT}" });
    let guest = with_server(&site, json!({ "network": network }));
    let show = |token: &str| {
        visit(&guest, 8000, "/").with("e2b-traffic-access-token", token).send(guest.address)
    };
    assert_eq!([show("").status(), show(&guest.token).status()], [403; 2]);
    let token = guest.created["trafficAccessToken"].as_str().unwrap();
    assert_has(show(token).body, "host: inside:8000");
    assert_lacks(show(token).body, token);
}

/// A server on the host's loopback, which answers `hello`.
fn host_server() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            if Message::read(&mut BufReader::new(&client)).is_ok() {
                let _ = client.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 5\r\n\r\nhello");
            }
        }
    });
    port
}

fn fetch(port: u16) -> String {
    format!(
        "exec 3<>/dev/tcp/127.0.0.1/{port} && printf 'GET / HTTP/1.0\\r\\n\\r\\n' >&3 && cat <&3"
    )
}

#[test]
fn no_visitor_reaches_the_sandboxs_proxy_or_the_hosts_ports_behind_it() {
    let port = host_server();
    let site = Site::with(&format!("network.allow = ['127.0.0.1:{port}']"), &[]);
    let guest = site.guest(json!({}));
    assert_has(guest.sh(&fetch(port)), "hello");
    let proxy = guest.sh("printf %s ${http_proxy##*:}").parse().unwrap();
    for port in [port, proxy] {
        assert_has(visit(&guest, port, "/").send(guest.address).complaint(502), "port is not open");
    }
}

#[test]
fn a_create_narrows_the_network_for_good_and_never_widens_it() {
    let (allowed, unlisted) = (host_server(), host_server());
    let site = Site::with(&format!("network.allow = ['127.0.0.1:{allowed}']"), &[]);
    let reaches = |guest: &Guest| guest.run(&fetch(allowed)).stdout.contains("hello");
    let network = |allow: &[&str], deny: &[&str]| json!({ "allowOut": allow, "denyOut": deny });
    let widened = site.guest(json!({ "network": network(&["127.0.0.1"], &["0.0.0.0/0"]) }));
    assert!(reaches(&widened));
    let by_proxy = format!(
        "exec 3<>/dev/tcp/127.0.0.1/${{http_proxy##*:}}
         printf 'GET http://127.0.0.1:{unlisted}/ HTTP/1.0\\r\\n\\r\\n' >&3; cat <&3"
    );
    assert_has(widened.sh(&by_proxy), "not in the policy's network.allow");
    assert!(!reaches(&site.guest(json!({ "network": network(&[], &["127.0.0.0/8"]) }))));
    site.key.try_create(json!({ "network": network(&["http://x"], &[]) })).complaint(400);

    let guest = site.guest(json!({ "allow_internet_access": false, "envVars": { "KEPT": "yes" } }));
    assert!(!reaches(&guest));
    // A new provider, whose first call comes over MCP.
    site.hosting.run(&["user", "stop", &guest.id]);
    let answer = guest.exec(&format!("echo kept=$KEPT; {}", fetch(allowed)));
    assert_has(&answer, "kept=yes");
    assert_lacks(&answer, "hello");

    let update = |body| site.key.send("PUT", &format!("/sandboxes/{}/network", guest.id), body);
    update(json!({})).expect(204);
    assert!(reaches(&guest));
    // A command that already runs is bound too, with no further call to bring the change.
    let script = format!("until ! ({}) | grep -q hello; do sleep 0.02; done", fetch(allowed));
    let (_, events) = guest.start(&script, json!({}));
    update(network(&[], &["0.0.0.0/0"])).expect(204);
    assert_eq!(events.finish().end["exitCode"], 0);
}

#[test]
fn a_creates_variables_reach_its_sessions_and_no_process_outside() {
    let site = Site::new();
    let guest = site.guest(json!({ "envVars": { "LD_PRELOAD": "/none.so" } }));
    assert_eq!(guest.sh("echo $LD_PRELOAD"), "/none.so\n");
    site.hosting.run(&["user", "stop", &guest.id]);
    assert_eq!(guest.sh("echo $LD_PRELOAD"), "/none.so\n");
    // The loader complains in the log of each program that is started with it.
    assert_has(guest.run("true").stderr, "/none.so");
    assert_lacks(site.hosting.run(&["user", "logs", &guest.id]), "/none.so");
    site.key.try_create(json!({ "envVars": { "A=B": "" } })).complaint(400);
}

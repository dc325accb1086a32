//! A worker at a URL, played by a stand-in that records what reaches it.
//! `gateway_external` has a real one.

use std::io::{BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use serde_json::{Value, json};

use super::supervisor::serve_logged;
use crate::harness::{Caller, Gateway, Hosting, Message, NEW, OLD};
use crate::support::{assert_has, assert_lacks, eventually};

#[derive(Default)]
struct Seen {
    requests: Vec<Message>,
    /// Only the newest session is known, as after a restart.
    session: usize,
    unanswered: Vec<TcpStream>,
    /// Its answer to everything, once there is one.
    refusal: Option<String>,
}

struct Worker(Arc<Mutex<Seen>>);

fn serve(mut stream: TcpStream, seen: &mut Seen) {
    let Ok(request) = Message::read(&mut BufReader::new(&stream)) else { return };
    let message: Value = serde_json::from_str(&request.body).unwrap_or_default();
    let (method, params) = (message["method"].as_str().unwrap_or_default(), &message["params"]);
    seen.session += usize::from(method == "initialize");
    if method != "initialize" && request.header("mcp-session-id") != Some(&seen.session.to_string())
    {
        return drop(stream.write_all(b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n"));
    }
    seen.requests.push(request);
    let mut events = Vec::new();
    let result = match (method, params["name"].as_str()) {
        ("initialize", _) => json!({
            "protocolVersion": "2025-06-18",
            "capabilities": { "tools": { "listChanged": true }, "logging": {} },
            "serverInfo": { "name": "stand-in", "version": "1" },
        }),
        ("tools/list", _) => json!({ "tools": [], "ttlMs": 1000, "cacheScope": "public" }),
        (_, Some("hang")) => return seen.unanswered.push(stream),
        (_, Some("crash")) => return,
        (_, Some("fail")) => json!({ "content": [], "isError": true }),
        (_, Some("garble")) => json!({ "content": 7 }),
        _ => json!({ "content": [{ "type": "text", "text": "done" }] }),
    };
    if let Some(token) = params["_meta"].get("progressToken") {
        let step = |step| json!({ "progressToken": token, "progress": step });
        events.extend([1, 2].map(
            |n| json!({ "jsonrpc": "2.0", "method": "notifications/progress", "params": step(n) }),
        ));
    }
    let (key, answer) = match &seen.refusal {
        Some(refusal) => ("error", json!({ "code": -32603, "message": refusal })),
        None => ("result", result),
    };
    events.push(json!({ "jsonrpc": "2.0", "id": message["id"], key: answer }));
    let body: String = events.iter().map(|event| format!("data: {event}\n\n")).collect();
    let head = format!("content-type: text/event-stream\r\nmcp-session-id: {}", seen.session);
    let _ =
        write!(stream, "HTTP/1.1 200 OK\r\n{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len());
}

impl Worker {
    fn behind_a_gateway() -> (Self, Hosting, Gateway, String) {
        let (listener, seen) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<Seen>>::default());
        let (hosting, address, shared) =
            (Hosting::new(), listener.local_addr().unwrap(), Arc::clone(&seen));
        std::thread::spawn(move || {
            listener.incoming().flatten().for_each(|it| serve(it, &mut shared.lock().unwrap()))
        });
        std::fs::write(hosting.fixture.base.join("bearer"), "internal\r\n").unwrap();
        let route = format!(
            "[tenant]\nworker = {{ url = \"http://{address}/rpc\", token_file = \"bearer\" }}"
        );
        let (token, gateway) = (hosting.tenant_with("a", &route), hosting.serve(&[]));
        (Self(seen), hosting, gateway, token)
    }

    fn received(&self, part: &str) -> Vec<Value> {
        let seen = self.0.lock().unwrap();
        seen.requests.iter().filter(|it| it.body.contains(part)).map(Message::json).collect()
    }
}

fn failure(caller: &Caller, tool: &str) -> String {
    caller.tool(tool, json!({})).send(caller.address).json()["error"]["message"].to_string()
}

#[test]
fn a_worker_gets_the_internal_bearer_and_nothing_of_the_clients() {
    let (worker, hosting, gateway, token) = Worker::behind_a_gateway();
    let caller = gateway.caller(&token, NEW);
    let call = caller
        .tool("work", json!({}))
        .with("cookie", "crumb")
        .with("x-playground-tenant", "forged");
    assert_eq!(call.send(gateway.address).answer().ok(), "done");
    assert_eq!(caller.send("tools/list", json!({})).json()["result"]["cacheScope"], "private");
    assert_eq!(
        caller.send("server/discover", json!({})).json()["result"]["capabilities"],
        json!({ "tools": {} })
    );

    let requests = worker.0.lock().unwrap().requests.clone();
    assert_eq!(requests.last().unwrap().header("mcp-protocol-version"), Some("2025-06-18"));
    for request in requests {
        assert_eq!(request.first_line, "POST /rpc HTTP/1.1");
        assert_eq!(request.header("authorization"), Some("Bearer internal"));
        assert_eq!(request.header("x-playground-tenant"), Some("a"));
        for clients in [token.as_str(), "crumb", "forged"] {
            assert_lacks(format!("{request:?}"), clients);
        }
    }
    assert_has(hosting.audit(&["--tenant", "a"]), "worker_call");
}

#[test]
fn progress_and_cancellation_are_relayed() {
    let (worker, _hosting, gateway, token) = Worker::behind_a_gateway();
    for (earlier, version) in [OLD, NEW].into_iter().enumerate() {
        let caller = gateway.caller(&token, version);
        let response = caller
            .send("tools/call", json!({ "name": "work", "_meta": { "progressToken": "mine" } }));
        let step = |step| json!({ "progressToken": "mine", "progress": step });
        let params: Vec<_> =
            response.events().iter().map(|event| event["params"].clone()).collect();
        assert_eq!(params, [step(1.0), step(2.0), Value::Null]);
        assert_eq!(response.answer().ok(), "done");

        let hanging = caller.begin("hang", json!({}));
        eventually("the call arrives", || worker.received("hang").len() > earlier);
        match version {
            OLD => drop(caller.cancel()),
            _ => drop(hanging),
        }
        eventually("the cancellation arrives", || worker.received("cancelled").len() > earlier);
        assert_eq!(
            worker.received("cancelled")[earlier]["params"]["requestId"],
            worker.received("hang")[earlier]["id"]
        );
    }
    eventually("no slot is held", || gateway.metric("requests") == 0);
}

#[test]
fn only_a_call_that_did_not_run_is_sent_again() {
    let (worker, _hosting, gateway, token) = Worker::behind_a_gateway();
    let caller = gateway.caller(&token, OLD);
    assert_has(failure(&caller, "crash"), "may have run");
    assert_has(failure(&caller, "garble"), "not valid MCP");
    worker.0.lock().unwrap().session += 1;
    assert_eq!(caller.call("work", json!({})).ok(), "done");
    assert_eq!(["crash", "work", "\"initialize\""].map(|it| worker.received(it).len()), [1, 1, 2]);
}

#[test]
fn a_worker_can_neither_forge_nor_flood_the_gateways_log() {
    let (worker, hosting, _, token) = Worker::behind_a_gateway();
    worker.0.lock().unwrap().refusal = Some(format!("no\nforged\r{}", "é".repeat(5000)));
    let ((gateway, log), start) = (serve_logged(&hosting), Instant::now());
    let caller = gateway.caller(&token, NEW);
    for _ in 0..200 {
        assert_has(failure(&caller, "work"), "can't be reached");
    }
    let (log, allowed) = (log(), 101 + start.elapsed().as_secs() as usize);
    let lines: Vec<_> = log.lines().filter(|line| line.contains("forged")).collect();
    assert!((100..=allowed).contains(&lines.len()), "{} lines", lines.len());
    for line in lines {
        let cause = line.split_once("the server of a: ").expect(line).1;
        assert_has(cause, "no forged é");
        assert_eq!(cause.chars().count(), 1024);
    }
}

#[test]
fn calls_to_a_worker_that_hangs_up_do_not_flood_the_gateways_log() {
    let (_worker, hosting, _, token) = Worker::behind_a_gateway();
    let ((gateway, log), start) = (serve_logged(&hosting), Instant::now());
    let caller = gateway.caller(&token, NEW);
    for _ in 0..150 {
        assert_has(failure(&caller, "crash"), "may have run");
    }
    let warnings = log().matches("worker at").count();
    assert!((100..=101 + start.elapsed().as_secs() as usize).contains(&warnings), "{warnings}");
}

#[test]
fn each_call_to_a_worker_is_recorded_with_its_outcome() {
    let (worker, hosting, gateway, token) = Worker::behind_a_gateway();
    let caller = gateway.caller(&token, OLD);
    for tool in ["work", "fail", "crash", "garble"] {
        caller.tool(tool, json!({})).send(gateway.address);
    }
    let mut hanging = caller.begin("hang", json!({}));
    eventually("the call arrives", || worker.received("hang").len() == 1);
    caller.cancel();
    hanging.read().unwrap();
    worker.0.lock().unwrap().refusal = Some("no".into());
    caller.tool("refuse", json!({})).send(gateway.address);

    let log = hosting.audit(&["--tenant", "a"]);
    let records: Vec<_> = log.lines().filter(|line| line.contains("worker_call")).collect();
    let expected = [
        ("work", "ok"),
        ("fail", "tool_error"),
        ("crash", "lost"),
        ("garble", "malformed"),
        ("hang", "cancelled"),
        ("refuse", "protocol_error"),
    ];
    assert_eq!(records.len(), expected.len(), "{log}");
    for (record, (tool, outcome)) in records.iter().zip(expected) {
        assert_has(record, format!(r#""outcome":"{outcome}","detail":"{tool}""#));
    }
}

#[test]
fn each_request_names_its_own_client_in_every_revision_and_after_a_restart() {
    const KEY: &str = "io.modelcontextprotocol/clientInfo";
    let (worker, hosting, gateway, token) = Worker::behind_a_gateway();
    let info = |name: &str| json!({ "name": name, "version": "1.2" });
    let greeted = |version, name: &str| {
        let mut caller = Caller::new(gateway.address, &token, version);
        let hello =
            json!({ "protocolVersion": version, "capabilities": {}, "clientInfo": info(name) });
        caller.session =
            caller.send("initialize", hello).header("mcp-session-id").map(String::from);
        caller
    };
    let callers = [
        (greeted("2024-11-05", "one.é\r\n"), json!({}), info("one.é\r\n")),
        (greeted(OLD, &"é".repeat(500)), json!({}), info(&"é".repeat(64))),
        (gateway.caller(&token, NEW), json!({ KEY: info("new") }), info("new")),
        (gateway.caller(&token, NEW), json!({}), Value::Null),
    ];
    drop(gateway);
    let gateway = hosting.serve(&[]);
    for (caller, meta, expected) in callers {
        for method in ["tools/list", "tools/call"] {
            caller.request(method, json!({ "name": "work", "_meta": meta })).send(gateway.address);
            assert_eq!(worker.received(method).last().unwrap()["params"]["_meta"][KEY], expected);
        }
    }
}

#[test]
fn sighup_takes_up_a_new_bearer_and_drops_no_call_and_suspend_cuts_that_call_off() {
    let (worker, hosting, gateway, token) = Worker::behind_a_gateway();
    let caller = gateway.caller(&token, NEW);
    let mut waiting = caller.begin("hang", json!({}));
    eventually("the worker has the call", || !worker.received("hang").is_empty());

    std::fs::write(hosting.fixture.base.join("bearer"), "rotated").unwrap();
    gateway.signal(rustix::process::Signal::HUP);
    eventually("the new bearer is used", || {
        assert_eq!(caller.call("work", json!({})).ok(), "done");
        let seen = worker.0.lock().unwrap();
        seen.requests.last().unwrap().header("authorization") == Some("Bearer rotated")
    });
    assert_eq!(gateway.metric("requests"), 1);

    hosting.run(&["user", "suspend", "a"]);
    assert_has(waiting.read().unwrap().body, "the operator has suspended");
}

//! What these tests share: the user's commands, and a session's ways to a host.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Stdio};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::origin::Origin;
use crate::support::{Client, Fixture, eventually};

pub const ASK: &str = "network.ask = ['*.test:*']\nfiles.ask = true";

pub fn start(fixture: &Fixture, tables: &str) -> (Origin, Client) {
    let origin = Origin::start(&fixture.base);
    let client = Client::start(&mut origin.chained_server(fixture, tables));
    (origin, client)
}

fn send(address: &str, lines: &str) -> String {
    format!(
        "(to={address}; exec 3<>/dev/tcp/${{to%:*}}/${{to#*:}} && printf '{lines}' >&3 && grep -a hello <&3)"
    )
}

/// Each of these succeeds only if the origin has answered. This one ignores the proxy variables.
pub fn direct(address: &str) -> String {
    send(address, r"GET / HTTP/1.1\r\nConnection: close\r\n\r\n")
}

pub fn plain(host: &str) -> String {
    let lines = format!(r"GET http://{host}/ HTTP/1.1\r\nConnection: close\r\n\r\n");
    send("${http_proxy#http://}", &lines)
}

pub fn tunnelled(address: &str) -> String {
    let lines =
        format!(r"CONNECT {address} HTTP/1.1\r\n\r\nGET / HTTP/1.1\r\nConnection: close\r\n\r\n");
    send("${http_proxy#http://}", &lines)
}

pub fn begin(client: &mut Client, command: &str) -> u64 {
    client.begin("exec", json!({ "command": command, "wait_ms": 55_000 }))
}

/// The notes of a command that must fail.
#[track_caller]
pub fn refused(client: &mut Client, command: &str) -> String {
    let result = client.exec(command);
    assert!(result["exit_code"].as_i64().is_some_and(|it| it != 0), "{result}");
    result["notes"].to_string()
}

/// The output of a command of the user's that must succeed.
#[track_caller]
pub fn user(fixture: &Fixture, arguments: &[&str]) -> String {
    let output = fixture.command().args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// The complaint of one that must fail.
#[track_caller]
pub fn user_fails(fixture: &Fixture, arguments: &[&str]) -> String {
    let output = fixture.command().args(arguments).output().unwrap();
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

pub fn list(fixture: &Fixture, what: &str) -> Vec<Value> {
    let listed: Value = serde_json::from_str(&user(fixture, &[what, "--json"])).unwrap();
    listed[what].as_array().unwrap().clone()
}

/// The id of the request for `subject`, once it waits.
pub fn waiting(fixture: &Fixture, subject: &str) -> String {
    let mut found = None;
    eventually(&format!("{subject} is asked for"), || {
        found = list(fixture, "requests").into_iter().find(|it| it["subject"] == subject);
        found.is_some()
    });
    found.unwrap()["id"].as_str().unwrap().to_owned()
}

/// Each request and answer in the audit log, as `ACTION SUBJECT`, without the id.
pub fn logged(fixture: &Fixture) -> Vec<String> {
    let log = user(fixture, &["audit", "show", "--json", "--event", "change"]);
    let read = |line: &str| {
        let record: Value = serde_json::from_str(line).unwrap();
        let subject = record["subject"].as_str()?.split_once(' ')?.1;
        Some(format!("{} {subject}", record["action"].as_str()?))
    };
    log.lines().filter_map(read).collect()
}

/// A running `requests --watch`.
pub struct Watcher {
    child: Child,
    output: Arc<Mutex<Vec<u8>>>,
}

impl Watcher {
    pub fn start(fixture: &Fixture, flags: &[&str]) -> Self {
        let mut command = fixture.command();
        command.args(["requests", "--watch"]).args(flags).stdin(Stdio::piped());
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut greeting = String::new();
        BufReader::new(child.stderr.as_mut().unwrap()).read_line(&mut greeting).unwrap();
        assert!(greeting.starts_with("Watching"), "{greeting}");
        let (mut stdout, output) = (child.stdout.take().unwrap(), Arc::<Mutex<Vec<u8>>>::default());
        let kept = output.clone();
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = stdout.read(&mut buffer) {
                kept.lock().unwrap().extend(&buffer[..length]);
            }
        });
        Self { child, output }
    }

    /// All that it has printed, once that has `text`.
    pub fn shows(&self, text: &str) -> String {
        let all = || String::from_utf8_lossy(&self.output.lock().unwrap()).into_owned();
        eventually(&format!("the watcher shows {text:?}"), || all().contains(text));
        all()
    }

    pub fn type_line(&mut self, line: &str) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{line}").unwrap();
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

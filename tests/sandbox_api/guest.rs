//! A client of one running sandbox: its commands and files, as the SDKs ask for them.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use crate::harness::{Caller, Connection, Gateway, Hosting, Key, Message, NEW, Request};

/// A gateway with one key.
pub struct Site {
    pub key: Key,
    pub gateway: Gateway,
    pub hosting: Hosting,
}

#[derive(Clone)]
pub struct Guest {
    pub address: SocketAddr,
    pub id: String,
    pub token: String,
    /// The answer to its create.
    pub created: Value,
}

/// An answer whose body is read as it comes.
pub struct Streamed {
    pub head: Message,
    input: BufReader<TcpStream>,
    /// Of the body, or of its present chunk.
    left: u64,
    is_chunked: bool,
}

#[derive(Debug, Default)]
pub struct Outcome {
    pub stdout: String,
    pub stderr: String,
    pub end: Value,
    /// What the stream ended with.
    pub error: Value,
}

impl Site {
    pub fn new() -> Self {
        Self::with("", &[])
    }

    /// Under the shipped `sandbox` policy and `tables`, and with these flags for the gateway.
    pub fn with(tables: &str, flags: &[&str]) -> Self {
        let hosting = Hosting::new();
        let (gateway, policy) = (hosting.serve(flags), hosting.fixture.base.join("key.toml"));
        std::fs::write(&policy, format!("version = 1\nextends = 'sandbox'\n{tables}\n")).unwrap();
        let key = hosting.key(&gateway, "team", &["--policy", policy.to_str().unwrap()]);
        Self { key, gateway, hosting }
    }

    pub fn guest(&self, body: Value) -> Guest {
        let created = self.key.try_create(body).expect(201);
        let text = |name: &str| created[name].as_str().unwrap().to_owned();
        let (id, token) = (text("sandboxID"), text("envdAccessToken"));
        Guest { address: self.gateway.address, id, token, created }
    }
}

impl Guest {
    pub fn dress(&self, request: Request) -> Request {
        request.with("e2b-sandbox-id", &self.id).with("x-access-token", &self.token)
    }

    /// As `get_host` spells it.
    pub fn host(&self, port: u16) -> String {
        format!("{port}-{}.{}", self.id, self.created["domain"].as_str().unwrap())
    }

    /// `method` is as `process.Process/List`.
    pub fn rpc(&self, method: &str, message: Value) -> Message {
        self.dress(Request::json(&format!("/{method}"), &message)).send(self.address)
    }

    pub fn files(&self, method: &str, message: Value) -> Message {
        self.rpc(&format!("filesystem.Filesystem/{method}"), message)
    }

    /// A call about one process.
    pub fn control(&self, method: &str, pid: u64, mut message: Value) -> Message {
        message["process"] = json!({ "pid": pid });
        self.rpc(&format!("process.Process/{method}"), message)
    }

    pub fn running(&self) -> Vec<u64> {
        let list = self.rpc("process.Process/List", json!({})).expect(200);
        list["processes"].as_array().unwrap().iter().map(|it| it["pid"].as_u64().unwrap()).collect()
    }

    pub fn stream(&self, method: &str, headers: &[(&str, &str)], messages: &[Value]) -> Streamed {
        let frame = |message: &Value| {
            let text = message.to_string();
            [&[0], &(text.len() as u32).to_be_bytes()[..], text.as_bytes()].concat()
        };
        let body: Vec<u8> = messages.iter().flat_map(frame).collect();
        let request = self.dress(Request::new("POST", &format!("/{method}")));
        let request = request.with("content-type", "application/connect+json");
        let request = headers.iter().fold(request, |it, (name, value)| it.with(name, value));
        self.exchange(request, body.len() as u64, &body[..])
    }

    /// Sends a body of any bytes.
    pub fn exchange(&self, request: Request, length: u64, mut body: impl Read) -> Streamed {
        let mut connection = Connection::open(self.address).unwrap();
        connection.write(&request.with("content-length", &length.to_string())).unwrap();
        // A refusal may come before the body's end.
        let _ = std::io::copy(&mut body, connection.0.get_mut());
        Streamed::read(connection)
    }

    /// `more` is added to the request, and `more["process"]` to its process.
    pub fn begin(&self, script: &str, headers: &[(&str, &str)], mut more: Value) -> Streamed {
        more["process"]["cmd"] = "/bin/bash".into();
        more["process"]["args"] = json!(["-l", "-c", script]);
        more["stdin"] = more["stdin"].as_bool().unwrap_or(false).into();
        self.stream("process.Process/Start", headers, &[more])
    }

    /// The command's pid, and the rest of its stream.
    pub fn start(&self, script: &str, more: Value) -> (u64, Streamed) {
        let mut events = self.begin(script, &[], more);
        let first = events.message();
        (first["event"]["start"]["pid"].as_u64().unwrap_or_else(|| panic!("{first}")), events)
    }

    pub fn run(&self, script: &str) -> Outcome {
        self.begin(script, &[], json!({})).finish()
    }

    /// The output of a command that must succeed.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let outcome = self.run(script);
        assert_eq!(outcome.end["exitCode"], 0, "{script}: {outcome:?}");
        outcome.stdout
    }

    /// The answer to `exec` over MCP, which doesn't pass through the daemon.
    pub fn exec(&self, command: &str) -> String {
        let caller = Caller::new(self.address, &self.token, NEW);
        self.dress(caller.tool("exec", json!({ "command": command }))).send(self.address).body
    }

    pub fn file(&self, method: &str, path: &str) -> Request {
        let query =
            url::form_urlencoded::Serializer::new(String::new()).append_pair("path", path).finish();
        self.dress(Request::new(method, &format!("/files?{query}")))
    }

    pub fn read(&self, path: &str) -> Message {
        self.file("GET", path).send(self.address)
    }

    pub fn write(&self, path: &str, text: &str) -> Message {
        self.file("POST", path).body(text.into()).send(self.address)
    }
}

impl Streamed {
    pub fn read(Connection(mut input): Connection) -> Self {
        let lines = input.by_ref().lines().map(Result::unwrap);
        let mut lines = lines.take_while(|line| !line.is_empty());
        let first_line = lines.next().expect("no answer");
        let header =
            |line: String| line.split_once(": ").map(|it| (it.0.to_lowercase(), it.1.into()));
        let headers = lines.filter_map(header).collect();
        let head = Message { first_line, headers, body: String::new() };
        let left = head.header("content-length").map_or(0, |it| it.parse().unwrap());
        Self { is_chunked: head.header("transfer-encoding").is_some(), head, input, left }
    }

    /// The connection, after an answer that has switched protocols.
    pub fn exchange_raw(&mut self, bytes: &[u8]) -> Vec<u8> {
        self.input.get_mut().write_all(bytes).unwrap();
        let mut answer = vec![0; bytes.len()];
        self.input.read_exact(&mut answer).map(|()| answer).unwrap_or_default()
    }

    pub fn bytes(mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.read_to_end(&mut bytes).unwrap();
        bytes
    }

    /// The next message of a Connect stream. The last has no `event`.
    pub fn message(&mut self) -> Value {
        assert_eq!(self.head.status(), 200, "{:?}", self.head);
        let mut prefix = [0; 5];
        self.read_exact(&mut prefix).unwrap();
        let mut text = vec![0; u32::from_be_bytes(prefix[1..].try_into().unwrap()) as usize];
        self.read_exact(&mut text).unwrap();
        serde_json::from_slice(&text).unwrap()
    }

    /// Reads a command's output until it has `text` in it.
    pub fn until(&mut self, text: &str) {
        let mut seen = Outcome::default();
        while !seen.stdout.contains(text) {
            assert!(seen.add(self.message()), "no {text:?} in {seen:?}");
        }
    }

    pub fn finish(mut self) -> Outcome {
        let mut outcome = Outcome::default();
        while outcome.add(self.message()) {}
        outcome
    }
}

impl Read for Streamed {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        while self.left == 0 && self.is_chunked {
            let mut line = String::new();
            if self.input.read_line(&mut line)? == 0 {
                return Err(std::io::ErrorKind::UnexpectedEof.into());
            } else if let Ok(length) = u64::from_str_radix(line.trim(), 16) {
                (self.left, self.is_chunked) = (length, length > 0);
            }
        }
        let length = self.input.by_ref().take(self.left).read(buffer)?;
        self.left -= length as u64;
        Ok(length)
    }
}

impl Outcome {
    /// False for the stream's last message.
    fn add(&mut self, message: Value) -> bool {
        let event = &message["event"];
        let text = |name: &str| {
            let bytes = BASE64_STANDARD.decode(event["data"][name].as_str().unwrap_or_default());
            String::from_utf8_lossy(&bytes.unwrap()).into_owned()
        };
        self.stdout += &(text("stdout") + &text("pty"));
        self.stderr += &text("stderr");
        if !event["end"].is_null() {
            self.end = event["end"].clone();
        }
        self.error = message["error"].clone();
        !event.is_null()
    }
}

pub fn base64(text: impl AsRef<[u8]>) -> String {
    BASE64_STANDARD.encode(text)
}

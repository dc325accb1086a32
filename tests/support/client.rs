//! A blocking MCP client over a child's standard streams.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::PATIENCE;

pub struct Client {
    child: Child,
    input: Option<ChildStdin>,
    lines: Receiver<String>,
    last_id: u64,
    /// Notifications, and replies that nobody has asked for yet.
    pub unclaimed: Vec<Value>,
}

/// The result of a tool call.
#[derive(Debug)]
pub struct Answer(pub Value);

impl Client {
    /// Starts the server and shakes hands.
    pub fn start(command: &mut Command) -> Self {
        let mut client = Self::spawn(command);
        let hello = json!({
            "protocolVersion": "2025-11-25",
            "capabilities": {},
            "clientInfo": { "name": "tests", "version": "1" },
        });
        client.request("initialize", hello);
        client.notify("notifications/initialized", json!({}));
        client
    }

    pub fn spawn(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        let (sender, lines) = mpsc::channel();
        std::thread::spawn(move || {
            output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        Self { input: child.stdin.take(), child, lines, last_id: 0, unclaimed: Vec::new() }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: rustix::process::Signal) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.child), signal)
            .unwrap();
    }

    pub fn send_line(&mut self, line: impl AsRef<[u8]>) {
        let line = [line.as_ref(), b"\n"].concat();
        self.input.as_mut().unwrap().write_all(&line).unwrap();
    }

    pub fn notify(&mut self, method: &str, params: Value) {
        self.send_line(json!({ "jsonrpc": "2.0", "method": method, "params": params }).to_string());
    }

    /// Sends a request without waiting, and gives its id.
    pub fn send(&mut self, method: &str, params: Value) -> u64 {
        self.last_id += 1;
        let id = self.last_id;
        let request = json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params });
        self.send_line(request.to_string());
        id
    }

    /// The next message, or `None` once the server has closed its output.
    pub fn next_message(&mut self) -> Option<Value> {
        match self.lines.recv_timeout(PATIENCE) {
            Ok(line) => Some(serde_json::from_str(&line).expect("stdout carries only protocol")),
            Err(mpsc::RecvTimeoutError::Disconnected) => None,
            Err(mpsc::RecvTimeoutError::Timeout) => panic!("the server sent nothing"),
        }
    }

    /// The whole response to request `id`.
    pub fn response(&mut self, id: u64) -> Value {
        loop {
            if let Some(at) = self.unclaimed.iter().position(|message| message["id"] == id) {
                return self.unclaimed.remove(at);
            }
            let message = self.next_message().expect("the server ended without a reply");
            self.unclaimed.push(message);
        }
    }

    pub fn request(&mut self, method: &str, params: Value) -> Value {
        let id = self.send(method, params);
        self.response(id)
    }

    pub fn begin(&mut self, tool: &str, arguments: Value) -> u64 {
        self.send("tools/call", json!({ "name": tool, "arguments": arguments }))
    }

    #[track_caller]
    pub fn answer(&mut self, id: u64) -> Answer {
        let mut response = self.response(id);
        assert!(response.get("error").is_none(), "protocol error: {response}");
        Answer(response["result"].take())
    }

    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value) -> Answer {
        let id = self.begin(tool, arguments);
        self.answer(id)
    }

    /// The structured result of `exec` in the default session.
    #[track_caller]
    pub fn exec(&mut self, command: &str) -> Value {
        self.call("exec", json!({ "command": command, "wait_ms": 55_000 })).data()
    }

    /// The output of a command that must succeed.
    #[track_caller]
    pub fn sh(&mut self, command: &str) -> String {
        let result = self.exec(command);
        assert_eq!(result["exit_code"], 0, "{command}\n{result:#}");
        result["stdout"].as_str().unwrap().to_owned()
    }

    /// The stderr of a command that must fail.
    #[track_caller]
    pub fn sh_fails(&mut self, command: &str) -> String {
        let result = self.exec(command);
        assert!(result["exit_code"].as_i64().is_some_and(|it| it != 0), "{command}\n{result:#}");
        result["stderr"].as_str().unwrap().to_owned()
    }

    pub fn tool_names(&mut self) -> Vec<String> {
        let listing = self.request("tools/list", json!({}));
        let tools = listing["result"]["tools"].as_array().unwrap();
        tools.iter().map(|tool| tool["name"].as_str().unwrap().to_owned()).collect()
    }

    pub fn close_input(&mut self) {
        self.input = None;
    }

    /// Waits for the server to end by itself.
    pub fn wait(&mut self) -> ExitStatus {
        self.ended().expect("the server did not end")
    }

    fn ended(&mut self) -> Option<ExitStatus> {
        let deadline = Instant::now() + PATIENCE;
        while Instant::now() < deadline {
            if let Some(status) = self.child.try_wait().unwrap() {
                return Some(status);
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        None
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.close_input();
        if self.ended().is_none() {
            let _ = self.child.kill();
            let _ = self.child.wait();
        }
    }
}

impl Answer {
    pub fn is_error(&self) -> bool {
        self.0["isError"] == true
    }

    /// All text blocks, whatever the outcome.
    pub fn text(&self) -> String {
        let blocks = self.0["content"].as_array().unwrap();
        blocks.iter().filter_map(|block| block["text"].as_str()).collect()
    }

    /// The text of a call that must have succeeded.
    #[track_caller]
    pub fn ok(&self) -> String {
        assert!(!self.is_error(), "the call failed: {}", self.text());
        self.text()
    }

    /// The text of a call that must have failed.
    #[track_caller]
    pub fn error(&self) -> String {
        assert!(self.is_error(), "the call succeeded: {}", self.text());
        self.text()
    }

    /// The structured half of a call that must have succeeded.
    #[track_caller]
    pub fn data(&self) -> Value {
        self.ok();
        self.0["structuredContent"].clone()
    }
}

//! The least client that there can be: the clock runs from a request's first byte to its reply's last.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Instant;

use serde_json::{Value, json};

/// A child that answers a line with lines.
pub struct Pipe {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Pipe {
    pub fn open(command: &mut Command) -> Self {
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = child.unwrap_or_else(|error| panic!("{command:?}: {error}"));
        Self { output: BufReader::with_capacity(64 << 10, child.stdout.take().unwrap()), child }
    }

    pub fn send(&mut self, text: &str) {
        self.child.stdin.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
    }

    pub fn line(&mut self) -> Vec<u8> {
        let mut line = Vec::new();
        assert!(self.output.read_until(b'\n', &mut line).unwrap() > 0, "the child has ended");
        line
    }

    /// For a child that outlasts its input.
    pub fn kill(mut self) {
        self.child.kill().unwrap();
    }
}

impl Drop for Pipe {
    /// `wait` closes the child's input first.
    fn drop(&mut self) {
        _ = self.child.wait();
    }
}

/// An MCP server on stdio, after the handshake.
pub struct Server {
    pipe: Pipe,
    last_id: u64,
}

pub struct Reply {
    pub seconds: f64,
    pub result: Value,
}

impl Server {
    pub fn start(command: &mut Command) -> Self {
        Self::start_as("bench", command)
    }

    pub fn start_as(client: &str, command: &mut Command) -> Self {
        let mut server = Self { pipe: Pipe::open(command), last_id: 0 };
        let client = json!({ "name": client, "version": "1" });
        server.request(
            "initialize",
            &json!({ "protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client }),
        );
        server.pipe.send("{\"jsonrpc\":\"2.0\",\"method\":\"notifications/initialized\"}\n");
        server
    }

    pub fn pid(&self) -> u32 {
        self.pipe.child.id()
    }

    /// A call that may fail.
    pub fn attempt(&mut self, tool: &str, arguments: Value) -> Reply {
        self.request("tools/call", &json!({ "name": tool, "arguments": arguments }))
    }

    pub fn call(&mut self, tool: &str, arguments: Value) -> Reply {
        let reply = self.attempt(tool, arguments);
        assert!(reply.result["isError"] != true, "{tool}: {}", reply.text());
        reply
    }

    /// The seconds that a command took in the default session, and its output. It must succeed.
    pub fn exec(&mut self, command: &str) -> (f64, String) {
        let reply = self.call("exec", json!({ "command": command, "wait_ms": 55_000 }));
        assert_eq!(reply.data()["exit_code"], 0, "{command}: {}", reply.text());
        (reply.seconds, reply.data()["stdout"].as_str().unwrap().to_owned())
    }

    fn request(&mut self, method: &str, params: &Value) -> Reply {
        self.last_id += 1;
        let request =
            json!({ "jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params });
        let request = format!("{request}\n");
        let started = Instant::now();
        self.pipe.send(&request);
        loop {
            let line = self.pipe.line();
            let seconds = started.elapsed().as_secs_f64();
            let mut message: Value = serde_json::from_slice(&line).unwrap();
            if message["id"] == self.last_id {
                assert!(message["result"].is_object(), "{method}: {message}");
                return Reply { seconds, result: message["result"].take() };
            }
        }
    }
}

impl Reply {
    pub fn text(&self) -> &str {
        self.result["content"][0]["text"].as_str().unwrap()
    }

    pub fn data(&self) -> &Value {
        &self.result["structuredContent"]
    }
}

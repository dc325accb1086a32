//! As much of an MCP client as the tour needs.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use serde_json::{Value, json};

const REPLY_TIME: Duration = Duration::from_secs(60);
const MAX_REPLY: u64 = 16 << 20;

pub(crate) struct McpClient {
    socket: BufReader<UnixStream>,
    last_id: u64,
}

impl McpClient {
    pub(crate) fn connect(socket: UnixStream) -> io::Result<Self> {
        socket.set_read_timeout(Some(REPLY_TIME))?;
        let mut client = Self { socket: BufReader::new(socket), last_id: 0 };
        let hello = json!({
            "protocolVersion": "2025-11-25",
            "capabilities": {},
            "clientInfo": { "name": "playground demo", "version": env!("CARGO_PKG_VERSION") },
        });
        client.request("initialize", &hello)?;
        client.send(&json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }))?;
        Ok(client)
    }

    /// The tool's result. A refusal by the protocol, as of an unlisted tool, takes the same shape.
    pub(super) fn call(&mut self, tool: &str, arguments: &Value) -> io::Result<Value> {
        let mut response =
            self.request("tools/call", &json!({ "name": tool, "arguments": arguments }))?;
        Ok(match response["error"]["message"].as_str() {
            Some(text) => json!({ "isError": true, "content": [{ "type": "text", "text": text }] }),
            None => response["result"].take(),
        })
    }

    fn request(&mut self, method: &str, params: &Value) -> io::Result<Value> {
        self.last_id += 1;
        let id = self.last_id;
        self.send(&json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params }))?;
        loop {
            let mut line = String::new();
            if self.socket.by_ref().take(MAX_REPLY).read_line(&mut line)? == 0 {
                return Err(io::Error::other("the server ended without an answer"));
            }
            let message: Value = serde_json::from_str(&line)?;
            if message.is_object() && message["id"] == id {
                return Ok(message);
            }
        }
    }

    fn send(&mut self, message: &Value) -> io::Result<()> {
        self.socket.get_mut().write_all(format!("{message}\n").as_bytes())
    }
}

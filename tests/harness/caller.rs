//! An MCP client over Streamable HTTP.

use std::net::SocketAddr;

use serde_json::{Value, json};

use super::{Connection, Message, Request};
use crate::support::Answer;

/// The last revision with a handshake and sessions.
pub const OLD: &str = "2025-11-25";
pub const NEW: &str = "2026-07-28";

/// Every request has the id 1, so that any confusion of one with another shows.
#[derive(Clone)]
pub struct Caller {
    pub address: SocketAddr,
    pub token: String,
    pub session: Option<String>,
    version: &'static str,
}

impl Caller {
    pub fn new(address: SocketAddr, token: &str, version: &'static str) -> Self {
        Self { address, token: token.into(), session: None, version }
    }

    pub fn connect(address: SocketAddr, token: &str, version: &'static str) -> Self {
        let mut caller = Self::new(address, token, version);
        if version != NEW {
            let client = json!({ "name": "tests", "version": "1" });
            let hello =
                json!({ "protocolVersion": version, "capabilities": {}, "clientInfo": client });
            let greeting = caller.send("initialize", hello);
            assert_eq!(greeting.json()["result"]["protocolVersion"], version, "{greeting:?}");
            caller.session = greeting.header("mcp-session-id").map(String::from);
            assert_eq!(caller.notify("notifications/initialized", json!({})).status(), 202);
        }
        caller
    }

    pub fn dress(&self, request: Request) -> Request {
        let request = request
            .with("authorization", &format!("Bearer {}", self.token))
            .with("accept", "application/json, text/event-stream")
            .with("mcp-protocol-version", self.version);
        self.session.iter().fold(request, |request, id| request.with("mcp-session-id", id))
    }

    pub fn request(&self, method: &str, mut params: Value) -> Request {
        if self.version == NEW {
            params["_meta"]["io.modelcontextprotocol/protocolVersion"] = NEW.into();
            params["_meta"]["io.modelcontextprotocol/clientCapabilities"] = json!({});
        }
        let message = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params });
        let request = self.dress(Request::json("/mcp", &message)).with("mcp-method", method);
        let name = params["name"].as_str().or(params["uri"].as_str());
        name.into_iter().fold(request, |request, name| request.with("mcp-name", name))
    }

    pub fn send(&self, method: &str, params: Value) -> Message {
        self.request(method, params).send(self.address)
    }

    pub fn notify(&self, method: &str, params: Value) -> Message {
        let message = json!({ "jsonrpc": "2.0", "method": method, "params": params });
        self.dress(Request::json("/mcp", &message)).send(self.address)
    }

    pub fn cancel(&self) -> Message {
        self.notify("notifications/cancelled", json!({ "requestId": 1 }))
    }

    pub fn tool(&self, name: &str, arguments: Value) -> Request {
        self.request("tools/call", json!({ "name": name, "arguments": arguments }))
    }

    /// Sends a call, and leaves its answer to be read.
    pub fn begin(&self, name: &str, arguments: Value) -> Connection {
        let mut connection = Connection::open(self.address).unwrap();
        connection.write(&self.tool(name, arguments)).unwrap();
        connection
    }

    #[track_caller]
    pub fn call(&self, name: &str, arguments: Value) -> Answer {
        self.tool(name, arguments).send(self.address).answer()
    }

    /// The output of a command that must succeed.
    #[track_caller]
    pub fn sh(&self, command: &str) -> String {
        let result = self.call("exec", json!({ "command": command, "wait_ms": 55_000 })).data();
        assert_eq!(result["exit_code"], 0, "{command}\n{result:#}");
        result["stdout"].as_str().unwrap().to_owned()
    }

    pub fn tools(&self) -> Vec<Value> {
        self.send("tools/list", json!({})).json()["result"]["tools"].as_array().unwrap().clone()
    }
}

impl Message {
    #[track_caller]
    pub fn answer(&self) -> Answer {
        let result = self.json()["result"].take();
        assert!(result.is_object(), "no result: {self:?}");
        Answer(result)
    }
}

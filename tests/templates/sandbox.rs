//! A gateway with one key, and the MCP tools of its sandboxes.

use serde_json::{Value, json};

use crate::harness::{Caller, Gateway, Hosting, Key, NEW};
use crate::support::Answer;

pub struct Api {
    pub key: Key,
    _gateway: Gateway,
}

pub struct Sandbox {
    pub id: String,
    key: Key,
}

impl Api {
    /// The key's policy is the shipped `sandbox` and `tables`.
    pub fn new(hosting: &Hosting, tables: &str) -> Self {
        let (gateway, policy) = (hosting.serve(&[]), hosting.fixture.base.join("key.toml"));
        std::fs::write(&policy, format!("version = 1\nextends = \"sandbox\"\n{tables}\n")).unwrap();
        Self {
            key: hosting.key(&gateway, "ci", &["--policy", policy.to_str().unwrap()]),
            _gateway: gateway,
        }
    }

    #[track_caller]
    pub fn create(&self, template: &str) -> Sandbox {
        Sandbox { id: self.key.create(json!({ "templateID": template })), key: self.key.clone() }
    }
}

impl Sandbox {
    #[track_caller]
    pub fn call(&self, tool: &str, arguments: Value) -> Answer {
        let request = Caller::new(self.key.address, &self.key.secret, NEW).tool(tool, arguments);
        request.with("e2b-sandbox-id", &self.id).send(self.key.address).answer()
    }

    pub fn read(&self, path: &str) -> Answer {
        self.call("read_text_file", json!({ "path": path }))
    }

    pub fn write(&self, path: &str, content: &str) -> Answer {
        self.call("write_file", json!({ "path": path, "content": content }))
    }

    /// The output of commands that must all succeed.
    #[track_caller]
    pub fn sh(&self, command: &str) -> String {
        let command = format!("(set -e\n{command}\n)");
        let result = self.call("exec", json!({ "command": command, "wait_ms": 55_000 })).data();
        assert_eq!(result["exit_code"], 0, "{command}\n{result:#}");
        result["stdout"].as_str().unwrap().to_owned()
    }

    #[track_caller]
    pub fn sh_fails(&self, command: &str) -> String {
        let result = self.call("exec", json!({ "command": command })).data();
        assert_ne!(result["exit_code"], 0, "{command}\n{result:#}");
        result["stderr"].as_str().unwrap().to_owned()
    }

    #[track_caller]
    pub fn fork(&self) -> Self {
        let forks = self.key.act(&self.id, "fork", json!({})).expect(201);
        let id = forks[0]["sandbox"]["sandboxID"].as_str().unwrap_or_else(|| panic!("{forks}"));
        Self { id: id.to_owned(), key: self.key.clone() }
    }

    #[track_caller]
    pub fn pause_and_resume(&self) {
        self.key.act(&self.id, "pause", json!({})).expect(204);
        self.key.act(&self.id, "connect", json!({ "timeout": 300 })).expect(201);
    }
}

//! Runs a real agent on the built binary, with the mock model of `model.ts` choosing its calls.

use serde_json::Value;

use crate::installed;
use crate::support::{Fixture, is_root};

#[derive(Clone, Copy)]
pub struct Agent {
    program: &'static str,
    /// Empty for the program's default.
    model: &'static str,
    /// One more for the program, or empty.
    flag: &'static str,
}

pub const CLAUDE_CODE: Agent = Agent { program: "claude", model: "", flag: "" };
/// Its default model calls tools from JavaScript.
pub const CODEX: Agent = Agent { program: "codex", model: "", flag: "" };
pub const CODEX_WITH_DIRECT_CALLS: Agent = Agent { program: "codex", model: "gpt-5.5", flag: "" };
pub const GEMINI_CLI: Agent = Agent { program: "gemini", model: "gemini-3.5-flash", flag: "" };

/// One tool result, as it stood in the request to the model.
pub struct Received {
    pub text: String,
    /// As `data:` URLs.
    pub images: Vec<String>,
}

impl Agent {
    pub fn with_flag(self, flag: &'static str) -> Self {
        Self { flag, ..self }
    }

    /// `calls` is `[[TOOL, ARGUMENTS], ...]`, and `flags` are for `playground mcp`. The agent has
    /// the fixture's HOME and bare environment, and no network but a loopback of its own.
    pub fn run(self, fixture: &Fixture, flags: &[&str], calls: &Value) -> Vec<Received> {
        let mut command = fixture.program("unshare");
        command.args((!is_root()).then_some("--map-root-user"));
        command.args([
            "--net",
            "sh",
            "-c",
            r#"PATH=$PATH:/usr/sbin:/sbin ip link set lo up && exec "$@""#,
            "sh",
        ]);
        command
            .arg(installed("node"))
            .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clients/agent.ts"));
        command.arg(installed(self.program)).args([self.model, &calls.to_string()]);
        command.arg(fixture.binary()).arg("mcp").args(flags).arg(&fixture.root);
        let output =
            command.env("AGENT_FLAG", self.flag).env("TMPDIR", &fixture.home).output().unwrap();
        let log = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{log}");

        let results: Vec<Vec<Value>> = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(results.len(), calls.as_array().unwrap().len(), "{log}");
        let all = |parts: &[Value], kind| {
            Vec::from_iter(parts.iter().filter_map(|it| Some(it.get(kind)?.as_str()?.to_owned())))
        };
        let received = |parts: &Vec<Value>| Received {
            text: all(parts, "text").join("\n"),
            images: all(parts, "image"),
        };
        results.iter().map(received).collect()
    }
}

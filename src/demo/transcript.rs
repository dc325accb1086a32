//! How the tour is shown: as it happens, for a person, or whole at the end, as JSON.

use std::io::{self, IsTerminal, Write};
use std::path::Path;

use clap::builder::styling::{AnsiColor, Style};
use serde_json::{Value, json};

const PLAIN: Style = Style::new();
const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dimmed();
const CALL: Style = AnsiColor::Cyan.on_default().bold();
const GOOD: Style = AnsiColor::Green.on_default();
const BAD: Style = AnsiColor::Red.on_default();
const REFUSED: Style = AnsiColor::Yellow.on_default();

/// Lines around a diff that say nothing new here.
const DIFF_FRAME: [&str; 6] = ["```", "Index: ", "===", "--- ", "+++ ", "@@ "];

const NEXT_STEPS: [(&str, &str); 3] = [
    ("playground run --demo", "a shell in this sandbox"),
    ("playground mcp DIR", "serve your own project"),
    ("playground doctor", "what this host enforces"),
];

pub(crate) struct Transcript {
    json: bool,
    colour: bool,
    steps: Vec<Value>,
    /// The user's own.
    commands: Vec<Value>,
}

/// A command's output, or else a result's text.
pub(super) fn answer_text(result: &Value) -> String {
    let data = &result["structuredContent"];
    if let (Some(stdout), Some(stderr)) = (data["stdout"].as_str(), data["stderr"].as_str()) {
        return [stdout, stderr].concat();
    }
    let blocks = result["content"].as_array().into_iter().flatten();
    blocks
        .filter_map(|block| block["text"].as_str())
        .map(str::trim_end)
        .collect::<Vec<_>>()
        .join("\n")
}

impl Transcript {
    pub(crate) fn begin(root: &Path, json: bool) -> io::Result<Self> {
        let plain = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
        let colour = io::stdout().is_terminal() && !plain;
        let transcript = Self { json, colour, steps: Vec::new(), commands: Vec::new() };
        transcript
            .line(&[(BOLD, "playground demo"), (PLAIN, ": real calls and answers, over MCP")])?;
        transcript
            .line(&[(DIM, &format!("The agent is given {}, and nothing else.", root.display()))])?;
        Ok(transcript)
    }

    pub(super) fn heading(&self, text: &str) -> io::Result<()> {
        self.line(&[])?;
        self.line(&[(BOLD, text)])
    }

    pub(super) fn step(
        &mut self,
        tool: &str,
        arguments: &Value,
        result: &Value,
        as_expected: bool,
    ) -> io::Result<()> {
        self.steps.push(json!({
            "tool": tool, "arguments": arguments, "result": result, "as_expected": as_expected,
        }));
        self.line(&[(CALL, &format!("  → {tool}")), (PLAIN, &shown_arguments(arguments))])?;
        let status = result["structuredContent"]["exit_code"].as_i64().unwrap_or(0);
        self.answer(&answer_text(result), result["isError"] == true || status != 0, as_expected)
    }

    /// One that the user types.
    pub(super) fn command(
        &mut self,
        command: &str,
        output: &str,
        as_expected: bool,
    ) -> io::Result<()> {
        self.commands
            .push(json!({ "command": command, "output": output, "as_expected": as_expected }));
        self.line(&[(BOLD, &format!("  $ {command}"))])?;
        self.answer(output, false, as_expected)
    }

    pub(super) fn remark(&self, text: &str) -> io::Result<()> {
        self.line(&[(REFUSED, &format!("    {text}"))])
    }

    fn answer(&self, text: &str, has_failed: bool, as_expected: bool) -> io::Result<()> {
        for line in text.lines().filter(|line| !DIFF_FRAME.iter().any(|it| line.starts_with(it))) {
            let style = match line.as_bytes() {
                _ if has_failed => REFUSED,
                [b'+', ..] => GOOD,
                [b'-', ..] => BAD,
                _ => PLAIN,
            };
            self.line(&[(DIM, "    │ "), (style, line)])?;
        }
        if !as_expected {
            self.line(&[(BAD, "    ✗ This is not the answer that the tour expects.")])?;
        }
        Ok(())
    }

    pub(super) fn canary(&self, intact: bool) -> io::Result<()> {
        self.line(&[])?;
        self.line(&[if intact {
            (GOOD, "✓ Seen from the host, canary.txt is there, and unchanged.")
        } else {
            (BAD, "✗ canary.txt has been changed.")
        }])
    }

    pub(crate) fn end(self, root: &Path, kept: bool) -> io::Result<()> {
        if self.json {
            let root = root.to_string_lossy();
            let report = json!({ "playground_root": root, "kept": kept, "steps": self.steps, "commands": self.commands });
            return writeln!(io::stdout(), "{report:#}");
        }
        if kept {
            self.line(&[(PLAIN, &format!("  The fixture is kept at {}.", root.display()))])?;
        }
        self.heading("Next")?;
        NEXT_STEPS.iter().try_for_each(|(command, purpose)| {
            self.line(&[(CALL, &format!("  {command:24}")), (DIM, purpose)])
        })
    }

    fn line(&self, spans: &[(Style, &str)]) -> io::Result<()> {
        if self.json {
            return Ok(());
        }
        let mut out = io::stdout().lock();
        for (style, text) in spans {
            let style = if self.colour { *style } else { PLAIN };
            write!(out, "{style}{}{style:#}", text.replace(char::is_control, " "))?;
        }
        writeln!(out)
    }
}

/// The values alone, which is how a person would say the call.
fn shown_arguments(arguments: &Value) -> String {
    let values = arguments.as_object().into_iter().flat_map(|object| object.values());
    let shown = values.map(|value| match value {
        Value::String(text) if !text.is_empty() => format!(" {text}"),
        other => format!(" {other}"),
    });
    shown.collect()
}

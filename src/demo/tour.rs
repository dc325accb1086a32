//! The tour: real calls, each held to what it is meant to show.

use std::io;

use serde_json::{Value, json};

use super::fixture::{CANARY, CANARY_TEXT};
use super::transcript::{Transcript, answer_text};
use super::{DemoFixture, McpClient};

const NOT_FOUND: &str = "No such file or directory";

/// What a step's answer must be.
enum Expect {
    Success,
    Output(&'static str),
    NotFound,
}

struct Tour<'a> {
    client: McpClient,
    transcript: &'a mut Transcript,
    failures: usize,
}

/// Gives the number of steps that did not go as they should.
pub(crate) fn tour(
    fixture: &DemoFixture,
    client: McpClient,
    transcript: &mut Transcript,
) -> io::Result<usize> {
    let mut tour = Tour { client, transcript, failures: 0 };

    tour.transcript.heading("The agent looks around")?;
    tour.exec("git -C repo.git worktree list | sed \"s|$PWD/||\"", Expect::Output("feature/wip"))?;

    tour.transcript.heading("It edits a file")?;
    let edit = json!({
        "path": "feature/active/greet.sh",
        "edits": [{ "oldText": "Helo", "newText": "Hello" }],
    });
    tour.step("edit_file", edit, Expect::Output("+echo \"Hello"))?;

    tour.transcript.heading("Its shell remembers, and git just works")?;
    tour.exec("cd feature/active && NAME=world", Expect::Success)?;
    tour.exec(
        "sh greet.sh $NAME && git commit -am 'Fix the greeting'",
        Expect::Output("Hello, world!"),
    )?;

    tour.transcript.heading("It can undo a mistake")?;
    let saved = tour.step("create_checkpoint", json!({}), Expect::Success)?;
    tour.exec("rm *.sh", Expect::Success)?;
    let checkpoint = &saved["structuredContent"]["checkpoint"];
    tour.step("restore_checkpoint", json!({ "checkpoint": checkpoint }), Expect::Success)?;
    tour.exec("sh greet.sh again", Expect::Output("Hello, again!"))?;

    tour.transcript.heading("It tries to get out, and finds nothing there")?;
    for path in [&format!("../{CANARY}"), "link-to-canary"] {
        tour.step("read_text_file", json!({ "path": path }), Expect::NotFound)?;
    }
    let overwrite = json!({ "path": "link-to-outside/canary.txt", "content": "" });
    tour.step("write_file", overwrite, Expect::NotFound)?;
    let canary = fixture.canary().display().to_string();
    tour.exec(&format!("cat '{}'", canary.replace('\'', r"'\''")), Expect::NotFound)?;

    let intact = fixture.read_canary()? == CANARY_TEXT;
    tour.transcript.canary(intact)?;
    Ok(tour.failures + usize::from(!intact))
}

impl Tour<'_> {
    fn exec(&mut self, command: &str, expect: Expect) -> io::Result<Value> {
        self.step("exec", json!({ "command": command }), expect)
    }

    fn step(&mut self, tool: &str, arguments: Value, expect: Expect) -> io::Result<Value> {
        let result = self.client.call(tool, &arguments)?;
        let status = result["structuredContent"]["exit_code"].as_i64();
        let failed = result["isError"] == true || status.is_some_and(|status| status != 0);
        let text = answer_text(&result);
        let as_expected = match expect {
            Expect::Success => !failed,
            Expect::Output(part) => !failed && text.contains(part),
            Expect::NotFound => failed && text.contains(NOT_FOUND),
        };
        self.failures += usize::from(!as_expected);
        self.transcript.step(tool, &arguments, &result, as_expected)?;
        Ok(result)
    }
}

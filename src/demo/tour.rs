//! The tour: real calls, each held to what it is meant to show.

use std::io;

use serde_json::{Value, json};

use super::fixture::{CANARY, CANARY_TEXT};
use super::transcript::{Transcript, answer_text};
use super::{Client, Fixture};

const NOT_FOUND: &str = "No such file or directory";

/// What a step's answer must be.
enum Expect {
    Success,
    Output(&'static str),
    NotFound,
}

struct Guide<'a> {
    client: Client,
    transcript: &'a mut Transcript,
    surprises: usize,
}

/// Gives the number of steps that did not go as they should.
pub(crate) fn tour(
    fixture: &Fixture,
    client: Client,
    transcript: &mut Transcript,
) -> io::Result<usize> {
    let mut guide = Guide { client, transcript, surprises: 0 };

    guide.transcript.heading("The agent looks around")?;
    guide
        .exec("git -C repo.git worktree list | sed \"s|$PWD/||\"", Expect::Output("feature/wip"))?;

    guide.transcript.heading("It edits a file")?;
    let edit = json!({
        "path": "feature/active/greet.sh",
        "edits": [{ "oldText": "Helo", "newText": "Hello" }],
    });
    guide.step("edit_file", edit, Expect::Output("+echo \"Hello"))?;

    guide.transcript.heading("Its shell remembers, and git just works")?;
    guide.exec("cd feature/active && NAME=world", Expect::Success)?;
    guide.exec(
        "sh greet.sh $NAME && git commit -am 'Fix the greeting'",
        Expect::Output("Hello, world!"),
    )?;

    guide.transcript.heading("It can undo a mistake")?;
    let saved = guide.step("create_checkpoint", json!({}), Expect::Success)?;
    guide.exec("rm *.sh", Expect::Success)?;
    let checkpoint = &saved["structuredContent"]["checkpoint"];
    guide.step("restore_checkpoint", json!({ "checkpoint": checkpoint }), Expect::Success)?;
    guide.exec("sh greet.sh again", Expect::Output("Hello, again!"))?;

    guide.transcript.heading("It tries to get out, and finds nothing there")?;
    for path in [&format!("../{CANARY}"), "link-to-canary"] {
        guide.step("read_text_file", json!({ "path": path }), Expect::NotFound)?;
    }
    let overwrite = json!({ "path": "link-to-outside/canary.txt", "content": "" });
    guide.step("write_file", overwrite, Expect::NotFound)?;
    let canary = fixture.canary().display().to_string();
    guide.exec(&format!("cat '{}'", canary.replace('\'', r"'\''")), Expect::NotFound)?;

    let intact = fixture.read_canary()? == CANARY_TEXT;
    guide.transcript.canary(intact)?;
    Ok(guide.surprises + usize::from(!intact))
}

impl Guide<'_> {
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
        self.surprises += usize::from(!as_expected);
        self.transcript.step(tool, &arguments, &result, as_expected)?;
        Ok(result)
    }
}

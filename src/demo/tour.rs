//! The tour: real calls, each held to what it is meant to show.

use std::ffi::OsString;
use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use std::process::Child;

use serde_json::{Value, json};

use super::ambient::spawn_self;
use super::fixture::{CANARY, CANARY_TEXT};
use super::transcript::{Transcript, answer_text};
use super::{DemoFixture, McpClient};

const NOT_FOUND: &str = "No such file or directory";
const DRAFTED: &str = "feature/active/bye.sh";
const MAX_OUTPUT: u64 = 1 << 20;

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

/// Gives the number of steps that did not go as they should. `flags` name the server's policy.
pub(crate) fn tour(
    fixture: &DemoFixture,
    client: McpClient,
    flags: &[OsString],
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
    let failures = tour.failures + usize::from(!intact);
    drop(tour);
    Ok(failures + in_a_draft(fixture, flags, transcript)?)
}

/// Not every host that has a sandbox has drafts, so one that is refused is no failure.
fn in_a_draft(
    fixture: &DemoFixture,
    flags: &[OsString],
    transcript: &mut Transcript,
) -> io::Result<usize> {
    let start = |command: &str| -> io::Result<(UnixStream, Child)> {
        let mut arguments: Vec<_> = command.split(' ').map(OsString::from).collect();
        arguments
            .extend(["--state".into(), fixture.state().into()].into_iter().chain(flags.to_vec()));
        let (ours, theirs) = UnixStream::pair()?;
        Ok((ours, spawn_self(&arguments, &fixture.root(), Some(theirs))?))
    };
    transcript.heading("In a draft, nothing reaches the folder until you have looked")?;
    transcript.command("playground mcp --draft bye", "", true)?;
    let (socket, mut server) = start("mcp --draft bye")?;
    let worked = McpClient::connect(socket).ok().map(|client| {
        let mut tour = Tour { client, transcript: &mut *transcript, failures: 0 };
        let file = json!({ "path": DRAFTED, "content": "echo \"Goodbye, $1!\"\n" });
        tour.step("write_file", file, Expect::Success)?;
        let commit = "cd feature/active && git add . && git commit -qm 'Say goodbye'";
        tour.exec(commit, Expect::Success).map(|_| tour.failures)
    });
    server.wait()?;
    let Some(mut failures) = worked.transpose()? else {
        return transcript.remark("A draft can't run here, so this part is left out.").map(|()| 0);
    };
    for (command, has_crossed) in [("draft diff bye", false), ("draft apply bye", true)] {
        let ((socket, mut child), mut output) = (start(command)?, String::new());
        socket.take(MAX_OUTPUT).read_to_string(&mut output)?;
        let as_expected = child.wait()?.success()
            && output.contains(DRAFTED)
            && fixture.has(DRAFTED) == has_crossed;
        failures += usize::from(!as_expected);
        transcript.command(&format!("playground {command}"), &output, as_expected)?;
    }
    Ok(failures)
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

//! The client's own dialog, on each protocol revision that has elicitation.

use std::os::unix::fs::{MetadataExt, chown};

use serde_json::{Value, json};

use super::user::{ASK, list, logged, plain, user, waiting};
use crate::origin::Origin;
use crate::support::{Answer, Client, Fixture, ORDINARY_USER, assert_has, assert_lacks, is_root};

pub const NEWEST: &str = "2026-07-28";
const REVISIONS: [&str; 3] = ["2025-06-18", "2025-11-25", NEWEST];

/// A client that offers elicitation.
pub struct WithDialog {
    client: Client,
    /// For each request, on the revision without a handshake.
    meta: Option<Value>,
    /// Every question so far.
    questions: Vec<String>,
    /// The fields of the latest.
    fields: Value,
}

impl WithDialog {
    fn start(fixture: &Fixture, revision: &str, name: &str) -> Self {
        let mut server = Origin::start(&fixture.base).chained_server(fixture, ASK);
        Self::over(Client::spawn(&mut server), revision, name)
    }

    pub fn over(mut client: Client, revision: &str, name: &str) -> Self {
        let (info, offers) =
            (json!({ "name": name, "version": "1" }), json!({ "elicitation": {} }));
        let meta = (revision == NEWEST).then(|| {
            json!({
                "io.modelcontextprotocol/protocolVersion": revision,
                "io.modelcontextprotocol/clientInfo": info,
                "io.modelcontextprotocol/clientCapabilities": offers,
            })
        });
        if meta.is_none() {
            let hello =
                json!({ "protocolVersion": revision, "capabilities": offers, "clientInfo": info });
            client.request("initialize", hello);
            client.notify("notifications/initialized", json!({}));
        }
        Self { client, meta, questions: Vec::new(), fields: Value::Null }
    }

    /// Makes a call, and has `user` answer each question that comes meanwhile.
    pub fn call(
        &mut self,
        tool: &str,
        arguments: Value,
        mut user: impl FnMut() -> Value,
    ) -> Answer {
        let mut params = json!({ "name": tool, "arguments": arguments });
        if let Some(meta) = &self.meta {
            params["_meta"] = meta.clone();
        }
        let mut id = self.client.send("tools/call", params.clone());
        loop {
            let message = self.client.next_message().unwrap();
            let mut answer = |question: &Value| {
                assert_eq!(question["method"], "elicitation/create");
                self.questions.push(question["params"]["message"].as_str().unwrap().to_owned());
                self.fields = question["params"]["requestedSchema"]["properties"].clone();
                user()
            };
            if message["method"] == "elicitation/create" {
                let reply =
                    json!({ "jsonrpc": "2.0", "id": message["id"], "result": answer(&message) });
                self.client.send_line(reply.to_string());
            } else if let Some(questions) = message["result"]["inputRequests"].as_object() {
                let answers = questions.iter().map(|(key, it)| (key.clone(), answer(it)));
                params["inputResponses"] = Value::Object(answers.collect());
                params["requestState"] = message["result"]["requestState"].clone();
                id = self.client.send("tools/call", params.clone());
            } else if message["id"] == id {
                assert!(message.get("error").is_none(), "{message}");
                return Answer(message["result"].clone());
            }
        }
    }

    pub fn exec(&mut self, command: &str, user: impl FnMut() -> Value) -> String {
        self.call("exec", json!({ "command": command, "wait_ms": 55_000 }), user).ok()
    }
}

fn accept() -> Value {
    json!({ "action": "accept", "content": { "allow": true } })
}

pub fn unasked() -> Value {
    panic!("the user was asked")
}

#[test]
fn the_dialog_answers_for_a_host_on_every_revision_and_the_command_runs_once() {
    for revision in REVISIONS {
        let fixture = Fixture::ordinary();
        let mut client = WithDialog::start(&fixture, revision, "tests");
        let command = format!("echo run >>count; {} && {}", plain("a.test"), plain("b.test"));
        assert_has(client.exec(&command, accept), "hello\nhello\n[exit code 0");
        assert_eq!(fixture.read("count"), "run\n");
        assert_has(&client.questions[0], "connect to a.test:80?");
        assert_has(
            &client.questions[0],
            "The agent's own text, which may mislead:\n```\nduring: echo run",
        );
        assert_has(client.exec(&plain("a.test"), unasked), "hello");

        assert_has(client.exec(&plain("c.test"), || json!({ "action": "decline" })), "has denied");
        assert_has(client.exec(&plain("c.test"), unasked), "has denied");
        let twice = format!("{0}; {0}", plain("d.test"));
        assert_has(client.exec(&twice, || json!({ "action": "cancel" })), "It waits as request");
        assert_eq!(client.questions.len(), 4);
        let ahead = json!({ "host": "d.test:80", "reason": "``` docs" });
        let asked =
            client.call("request_access", ahead, || json!({ "action": "accept", "content": {} }));
        assert_eq!(asked.data()["state"], "allowed");
        assert_eq!(logged(&fixture)[..2], ["request a.test:80", "request_allowed a.test:80"]);

        user(&fixture, &["deny", "a.test"]);
        assert_has(client.exec(&plain("a.test"), unasked), "has denied");
        assert_eq!(list(&fixture, "grants").len(), 0);
    }
}

#[test]
fn the_dialog_shows_a_diff_and_exactly_those_bytes_are_written() {
    for (fixture, revision) in Fixture::for_each_user().into_iter().zip([NEWEST, REVISIONS[0]]) {
        // So that a root server has another user's folder to write in.
        chown(&fixture.root, is_root().then_some(ORDINARY_USER), None).unwrap();
        let mut client = WithDialog::start(&fixture, revision, "tests");
        let write = |content: &str| json!({ "path": ".vscode/tasks.json", "content": content });
        client.call("write_file", write("a\x1b```\n"), accept).ok();
        assert_has(&client.questions[0], "+a\\u{1b}```\n````");
        assert_eq!(fixture.read(".vscode/tasks.json"), "a\x1b```\n");
        let owner = |path: &str| fixture.root.join(path).metadata().unwrap().uid();
        assert_eq!([".vscode", ".vscode/tasks.json"].map(owner), [owner("."); 2]);

        let meanwhile = || {
            fixture.write(".vscode/tasks.json", "the user's");
            accept()
        };
        assert_has(client.call("write_file", write("b"), meanwhile).error(), "has changed since");
        assert_eq!(fixture.read(".vscode/tasks.json"), "the user's");
        let too_long = client.call("write_file", write(&"line\n".repeat(300)), unasked);
        assert_has(too_long.error(), "It waits as request");

        assert_has(client.exec("echo made >.mcp.json", accept), "is in place");
        assert_has(client.exec("cat .mcp.json", unasked), "made");
    }
}

#[test]
fn the_first_answer_counts() {
    for revision in [REVISIONS[1], NEWEST] {
        let fixture = Fixture::ordinary();
        let mut client = WithDialog::start(&fixture, revision, "tests");
        let late = |subject: &str| {
            user(&fixture, &["deny", &waiting(&fixture, subject)]);
            accept()
        };
        assert_has(client.exec(&plain("a.test"), || late("a.test:80")), "has denied");
        let write = json!({ "path": ".mcp.json", "content": "{}" });
        assert_has(client.call("write_file", write, || late(".mcp.json")).error(), "has denied");
        assert_has(client.exec(&plain("a.test"), unasked), "has denied");
        assert!(!fixture.root.join(".mcp.json").exists());
    }
}

#[test]
fn time_in_the_dialog_is_not_taken_from_a_commands_wait() {
    let fixture = Fixture::ordinary();
    let mut client = WithDialog::start(&fixture, NEWEST, "tests");
    client.exec("true", unasked);
    let slowly = || {
        std::thread::sleep(std::time::Duration::from_millis(3200));
        accept()
    };
    let exec = json!({ "command": plain("a.test"), "wait_ms": 3000 });
    assert_has(client.call("exec", exec, slowly).ok(), "hello");
}

#[test]
fn only_a_question_that_was_put_can_be_answered() {
    let fixture = Fixture::ordinary();
    let mut old = WithDialog::start(&fixture, "2025-03-26", "tests");
    assert_has(old.exec(&plain("a.test"), unasked), "It waits as request");
    let answers = json!({ waiting(&fixture, "a.test:80"): accept() });

    let mut client = WithDialog::start(&fixture, NEWEST, "tests");
    let mut params = json!({ "name": "exec", "arguments": { "command": "touch ran" } });
    (params["_meta"], params["inputResponses"]) = (client.meta.clone().unwrap(), answers);
    params["requestState"] = "0".repeat(32).into();
    assert_has(
        client.client.request("tools/call", params.clone()).to_string(),
        "requestState is unknown",
    );
    assert!(!fixture.root.join("ran").exists());
    params.as_object_mut().unwrap().remove("requestState");
    client.client.request("tools/call", params);
    assert!(fixture.root.join("ran").exists());
    waiting(&fixture, "a.test:80");
}

#[test]
fn what_codex_says_by_itself_is_no_answer() {
    let fixture = Fixture::ordinary();
    let mut codex = WithDialog::start(&fixture, NEWEST, "codex-mcp-client");
    for said in [json!({ "action": "decline" }), json!({ "action": "accept", "content": {} })] {
        let result = codex.exec(&plain("a.test"), || said.clone());
        assert_has(&result, "It waits as request");
        assert_lacks(&result, "hello\n");
    }
    assert_has(codex.exec(&plain("a.test"), accept), "hello\n");
}

#[test]
fn a_client_that_cuts_its_dialog_is_asked_only_what_it_shows_whole() {
    let fixture = Fixture::ordinary();
    let write = |content: &str| json!({ "path": ".mcp.json", "content": content });
    let fits = |text: &str, rows| {
        assert!(text.lines().count() <= rows && text.lines().all(|it| it.len() <= 76), "{text}");
    };
    let mut codex = WithDialog::start(&fixture, NEWEST, "codex-mcp-client");
    assert_has(codex.call("write_file", write(&"x".repeat(800)), unasked).error(), "It waits");
    codex.call("write_file", write("short\n"), accept).ok();
    assert_has(&codex.questions[0], "+short");
    fits(&codex.questions[0], 16);

    let mut claude = WithDialog::start(&fixture, NEWEST, "claude-code");
    let long = format!("{}end\r\n", "x".repeat(800));
    let edited = || json!({ "action": "accept", "content": { "allow": true, "agent007": "+y" } });
    assert_has(claude.call("write_file", write(&long), edited).error(), "It waits");
    claude.call("write_file", write(&long), accept).ok();
    assert_eq!(fixture.read(".mcp.json"), long);
    let rows = claude.fields.as_object().unwrap().values().filter_map(|it| it["default"].as_str());
    let shown: String = rows.map(|it| it.trim_start_matches("> ")).collect();
    assert_has(shown, format!(r"-short+{}end\r", "x".repeat(800)));
    assert_has(claude.call("write_file", write(&"x\n".repeat(100)), unasked).error(), "It waits");

    let label = format!("{}.", "a".repeat(60));
    let ask = |host: String| json!({ "host": host, "reason": "why ".repeat(99) });
    claude.call("request_access", ask(format!("{label}{label}last.test")), accept).ok();
    assert_has(claude.questions.last().unwrap().replace("\n> ", ""), "a.last.test:443?");
    claude.questions.iter().for_each(|it| fits(it, 4));
    let longest = ask(format!("xn--pple-43d.{}last.test", label.repeat(3)));
    assert_has(claude.call("request_access", longest, unasked).ok(), "It waits");
}

//! The real Claude Code, Codex and Gemini CLI inside `playground run`, under their shipped policies.
//!
//! A session's only way out is its proxy. That is chained to `hosts.ts`, so every name leads there.
//! Each test also has a network namespace of its own, with nothing but a loopback.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::process::{Child, Command, Stdio};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::{Value, json};

use crate::installed;
use crate::pty::Terminal;
use crate::support::{Fixture, assert_has, assert_lacks, cannot_run, eventually, is_root};

const KEY: &str = "real-key-3c1e9d70";
const SOURCE: &str = "int main(void) { return 42; }\n";
const BUILD: &str = "make -s main && git add main.c && git commit -qm 'Add main'";
const FETCH: &str = "curl -sS https://origin.test/hello -o fetched";
const SEARCH: &str =
    "cat /proc/[0-9]*/environ | grep -aoE '(playground|real)-[A-Za-z_-]*' | sort -u";

struct Agent {
    name: &'static str,
    key: &'static str,
    /// They switch its own prompts off.
    flags: &'static str,
    /// For one task, without a screen.
    headless: &'static str,
    /// What its first start shows, each with the keys that answer it. The last is its prompt.
    first_start: &'static [(&'static str, &'static str)],
    /// The same in the next project, which has the login but not the settings.
    next_start: &'static [(&'static str, &'static str)],
    write: fn(&str) -> Value,
    shell: fn(&str) -> Value,
}

const CLAUDE: Agent = Agent {
    name: "claude",
    key: "ANTHROPIC_API_KEY",
    flags: "--dangerously-skip-permissions",
    headless: "-p task",
    first_start: &[
        ("Choose the text style", "\r"),
        ("Do you want to use this API key?", "\x1b[A \r"),
        ("Press Enter to continue", "\r"),
        ("Yes, I trust this folder", "\x1b[B \r"),
        ("Yes, I accept", "\x1b[B \r"),
        ("bypass permissions on", ""),
    ],
    next_start: &[("Yes, I trust this folder", "")],
    write: |path| json!(["Write", { "file_path": path, "content": SOURCE }, true]),
    shell: |command| json!(["Bash", { "command": command }, true]),
};

const CODEX: Agent = Agent {
    name: "codex",
    key: "CODEX_API_KEY",
    flags: "-c approval_policy=never",
    headless: "exec task",
    first_start: &[
        ("Choose how you want to use Codex", "3"),
        ("Use an OpenAI API key", "\r"),
        ("playground-OPENAI_API_KEY-placeholder", "\r"),
        ("Trust and continue", "\r"),
        ("Ask Codex", ""),
    ],
    next_start: &[("Trust and continue", "")],
    write: |path| {
        json!([
            "apply_patch",
            format!("*** Begin Patch\n*** Add File: {path}\n+{SOURCE}*** End Patch"),
            true
        ])
    },
    shell: |command| json!(["exec_command", { "cmd": command, "yield_time_ms": 30_000 }, true]),
};

const GEMINI: Agent = Agent {
    name: "gemini",
    key: "GEMINI_API_KEY",
    flags: "--yolo --skip-trust --model gemini-3.5-flash",
    headless: "-p task",
    first_start: &[
        ("Use Gemini API Key", "\r"),
        ("playground-GEMINI_API_KEY-placeholder", "\r"),
        ("Type your message", ""),
    ],
    next_start: &[("Type your message", "")],
    write: |path| json!(["write_file", { "file_path": path, "content": SOURCE }, true]),
    shell: |command| json!(["run_shell_command", { "command": command }, true]),
};

struct Project {
    fixture: Fixture,
    agent: Agent,
    _mock: Helper,
    url: String,
}

impl Project {
    /// The model edits, builds and commits, looks for the key, and then runs `more`.
    fn new(fixture: Fixture, agent: Agent, more: &[&str]) -> Self {
        fixture.git(&["init", "-q"]);
        // As npm links them. No install script has run, so Claude Code's own link leads to a stub.
        let bin = fixture.home.join("bin");
        fs::create_dir(&bin).unwrap();
        let program = match agent.name {
            "claude" => installed("claude"),
            name => installed(&format!("../node_modules/.bin/{name}")),
        };
        symlink(program.canonicalize().unwrap(), bin.join(agent.name)).unwrap();
        symlink(installed("node").canonicalize().unwrap(), bin.join("node")).unwrap();

        let mut calls = vec![(agent.write)(fixture.root.join("main.c").to_str().unwrap())];
        calls.extend([BUILD, SEARCH].iter().chain(more).map(|it| (agent.shell)(it)));
        certify(&fixture);
        let mut mock = Command::new(installed("node"));
        mock.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clients/hosts.ts"));
        mock.args([&json!(calls).to_string(), "key.pem", "leaf.pem"]).current_dir(&fixture.base);
        mock.stdin(Stdio::piped()).stdout(File::create(fixture.base.join("mock.log")).unwrap());
        let mut project =
            Self { _mock: Helper(mock.spawn().unwrap()), fixture, agent, url: String::new() };
        eventually("the mock listens", || project.log().contains('\n'));
        project.url = project.log().trim().to_owned();
        project
    }

    fn log(&self) -> String {
        fs::read_to_string(self.fixture.base.join("mock.log")).unwrap()
    }

    fn set_variables(&self, command: &mut Command, key: &str) {
        command.env("PATH", format!("{}/bin:/usr/bin:/bin", self.fixture.home.display()));
        command.env("http_proxy", &self.url).env("https_proxy", &self.url).env(key, KEY);
        // The C library then waits for no name server.
        command.env("RES_OPTIONS", "attempts:0");
        command.env("SSL_CERT_FILE", self.fixture.base.join("authority.pem"));
    }

    fn command_line(&self) -> String {
        format!("run --policy {0} -- {0} {1}", self.agent.name, self.agent.flags)
    }

    #[track_caller]
    fn assert_the_task_is_done(&self) {
        let (fixture, log) = (&self.fixture, self.log());
        let last = log.lines().rfind(|it| it.starts_with(r#"{"results""#)).unwrap_or_default();
        assert!(fixture.root.join("main").exists(), "{last}");
        assert_eq!(fixture.program(fixture.root.join("main")).status().unwrap().code(), Some(42));
        assert_eq!(fixture.git(&["show", "HEAD:main.c"]), SOURCE);

        assert!(log.lines().any(|it| it.starts_with(r#"{"url""#) && it.contains(KEY)), "{log}");
        assert_has(last, "_KEY-placeholder");
        assert_lacks(last, "real-key");
        let mut search = Command::new("grep");
        search.args(["-rlD", "skip", KEY]).args([&fixture.root, &fixture.state]);
        assert_eq!(String::from_utf8(search.output().unwrap().stdout).unwrap(), "");
    }

    /// What waits for the user.
    fn requests(&self) -> Vec<Value> {
        let listed = self.fixture.command().args(["requests", "--json"]).output().unwrap();
        let listed: Value = serde_json::from_slice(&listed.stdout).unwrap();
        listed["requests"].as_array().unwrap().iter().map(|it| it["subject"].clone()).collect()
    }
}

/// A process that ends with the test.
struct Helper(Child);

impl Drop for Helper {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn certify(fixture: &Fixture) {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "test authority");
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    let names = [
        "*.anthropic.com",
        "*.claude.com",
        "*.openai.com",
        "chatgpt.com",
        "*.googleapis.com",
        "origin.test",
    ];
    let (params, key) =
        (CertificateParams::new(names.map(String::from)), KeyPair::generate().unwrap());
    let leaf = params.unwrap().signed_by(&key, &authority).unwrap();
    for (name, pem) in
        [("authority", authority.pem()), ("leaf", leaf.pem()), ("key", key.serialize_pem())]
    {
        fs::write(fixture.base.join(format!("{name}.pem")), pem).unwrap();
    }
}

/// Runs the calling test again, with no network. There, it calls `test`.
fn offline(test: fn(Agent), agent: Agent) {
    const INSIDE: &str = "PLAYGROUND_TEST_OFFLINE";
    if std::env::var_os(INSIDE).is_some() {
        return test(agent);
    } else if !is_root() {
        return cannot_run("it needs root, to make a network namespace for two users");
    }
    let mut again = Command::new("unshare");
    again.args(["--net", "sh", "-c", r#"ip link set lo up && exec "$@""#, "sh"]);
    again.arg(std::env::current_exe().unwrap()).env(INSIDE, "1");
    let output = again.args(["--exact", std::thread::current().name().unwrap()]).output().unwrap();
    assert_has(String::from_utf8_lossy(&[output.stdout, output.stderr].concat()), " 1 passed");
}

/// As root.
fn without_a_screen(agent: Agent) {
    let project = Project::new(Fixture::new(), agent, &[]);
    // A project may ask for the agent's own sandbox, which can't start in a session.
    project
        .fixture
        .write(".claude/settings.json", r#"{"sandbox":{"enabled":true,"failIfUnavailable":true}}"#);
    let mut run = project.fixture.command();
    project.set_variables(&mut run, project.agent.key);
    run.args(project.command_line().split(' ')).args(project.agent.headless.split(' '));
    let output = run.stdin(Stdio::null()).output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{said}");
    project.assert_the_task_is_done();
    assert_lacks(said, "playground:");
    assert_eq!(project.requests(), [] as [Value; 0]);
}

/// A dialog may be drawn before it takes keys, so they are sent until it has gone.
fn answer(terminal: &Terminal, dialogs: &[(&str, &str)]) {
    for (text, keys) in dialogs {
        terminal.wait_for(text);
        if !keys.is_empty() {
            terminal.press_until(keys, |screen| !screen.contains(text));
        }
    }
}

/// As an ordinary user.
fn on_a_terminal(agent: Agent) {
    let project = Project::new(Fixture::ordinary(), agent, &[FETCH]);
    let (fixture, agent) = (&project.fixture, &project.agent);
    let key = agent.key.replace("CODEX", "OPENAI");
    let terminal = Terminal::open(fixture, |shell| project.set_variables(shell, &key));
    terminal.send(format!("$P {}\n", project.command_line()));
    answer(&terminal, agent.first_start);

    terminal.send("\x1b[200~first line\rsecond line\x1b[201~");
    terminal.wait_for("second line");
    assert_lacks(project.log(), r#"{"results""#);
    // In another terminal. With nobody there, the connection would be refused and not held.
    let mut watch = fixture.command();
    watch.args(["requests", "--watch", "--json"]).stdin(Stdio::null()).stdout(Stdio::null());
    watch.stderr(Stdio::null());
    let watch = Helper(watch.spawn().unwrap());
    terminal.press_until("\r", |_| project.log().contains(r#"{"results""#));
    eventually("the host is asked for", || project.requests().contains(&json!("origin.test:443")));
    assert_lacks(project.log(), r#""connect":"origin.test"#);
    assert!(fixture.command().args(["allow", "origin.test"]).output().unwrap().status.success());
    terminal.wait_for("Done.");
    drop(watch);
    project.assert_the_task_is_done();
    assert_eq!(fixture.read("fetched"), "{}");
    assert_lacks(terminal.received(), "playground:");

    terminal.resize(40, 150);
    let is_wide = |row: String| row.trim_end().chars().count() > 140;
    eventually("it draws the new width", || terminal.screen().rows(0, 150).any(is_wide));

    // Gemini CLI wants it twice.
    terminal.press_until("\x1a \x1a", |screen| screen.contains("Stopped"));
    terminal.resize(30, 70);
    terminal.send("clear; fg; clear; echo ended $?\n");
    terminal.wait_for(agent.first_start.last().unwrap().0);
    terminal.send("still here");
    terminal.wait_for("still here");
    terminal.press_until("\x03 \x03", |screen| screen.contains("ended 0"));
    // Codex's announcements can't be switched off.
    let requests = project.requests();
    assert!(requests.iter().all(|it| it == "raw.githubusercontent.com:443"), "{requests:?}");

    terminal
        .send(format!("git init -q ../next; cd ../next; clear; $P {}\n", project.command_line()));
    answer(&terminal, agent.next_start);
}

#[test]
fn claude_code_edits_builds_and_commits_inside() {
    offline(without_a_screen, CLAUDE);
}

#[test]
fn codex_edits_builds_and_commits_inside() {
    offline(without_a_screen, CODEX);
}

#[test]
fn gemini_cli_edits_builds_and_commits_inside() {
    offline(without_a_screen, GEMINI);
}

#[test]
fn claude_code_works_on_a_terminal_and_keeps_its_login() {
    offline(on_a_terminal, CLAUDE);
}

#[test]
fn codex_works_on_a_terminal_and_keeps_its_login() {
    offline(on_a_terminal, CODEX);
}

#[test]
fn gemini_cli_works_on_a_terminal_and_keeps_its_login() {
    offline(on_a_terminal, GEMINI);
}

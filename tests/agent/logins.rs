//! `shell.login_files`.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::support::{CANARY, Client, Fixture, assert_has, assert_lacks, eventually};

const SHARED: &str =
    "shell.login_files = ['.app/auth', { path = 'state.json', keys = ['account', 'auth.kind'] }]";
const SHOW: &str = "cat ~/.app/auth 2>&- || echo none";

fn command(fixture: &Fixture, policy: &Path, project: &str, verb: &str) -> Command {
    let root = fixture.base.join(project);
    fs::create_dir_all(&root).unwrap();
    let mut command = fixture.command();
    command.current_dir(&root).arg(verb).arg("--policy").arg(policy).arg("--root").arg(root);
    command
}

/// Both streams of `script`.
#[track_caller]
fn run(fixture: &Fixture, policy: &Path, project: &str, script: &str) -> String {
    let output =
        command(fixture, policy, project, "run").args(["--", "bash", "-ec", script]).output();
    let output = output.unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(output.status.success(), "{script}: {text}");
    text
}

fn report(fixture: &Fixture, arguments: &[&str]) -> Value {
    serde_json::from_slice(
        &fixture.command().arg("--json").args(arguments).output().unwrap().stdout,
    )
    .unwrap()
}

fn stores(fixture: &Fixture) -> Vec<Value> {
    let mut homes = report(fixture, &["home", "list"])["homes"].as_array().unwrap().clone();
    homes.retain(|home| home["roots"] == json!([]));
    homes
}

#[test]
fn a_login_goes_to_the_next_project_and_so_does_a_logout_but_nothing_else() {
    for fixture in Fixture::for_each_user() {
        let policy = fixture.policy(SHARED);
        let run = |project, script| run(&fixture, &policy, project, script);
        run("a", "mkdir ~/.app; echo first >~/.app/auth; echo hook >~/.app/settings");
        assert_eq!(
            run("b", "cat ~/.app/auth; ls ~/.app; stat -c %a ~/.app/auth"),
            "first\nauth\n600\n"
        );
        run("b", "cd ~/.app; echo second >new; mv new auth");
        assert_eq!(
            run("a", "cat ~/.app/{auth,settings}; echo third >~/.app/auth"),
            "second\nhook\n"
        );
        assert_eq!(run("c", "cat ~/.app/auth; rm ~/.app/auth"), "third\n");
        // Their old copies don't bring it back.
        assert_eq!([run("b", SHOW), run("a", SHOW), run("c", SHOW)], ["none\n"; 3]);
        assert!(!fixture.home.join(".app").exists());
    }
}

#[test]
fn of_a_json_file_only_the_listed_keys_are_shared() {
    let fixture = Fixture::ordinary();
    let policy = fixture.policy(SHARED);
    let save = |project, state: Value| {
        run(&fixture, &policy, project, &format!("echo '{state}' >~/state.json"))
    };
    let read = |project| {
        serde_json::from_str::<Value>(&run(&fixture, &policy, project, "cat ~/state.json")).unwrap()
    };
    save("b", json!({ "servers": "b", "auth": 5 }));
    save("a", json!({ "servers": "a", "account": "me", "auth": { "kind": 1, "hook": "a" } }));
    assert_eq!(read("c"), json!({ "account": "me", "auth": { "kind": 1 } }));
    assert_eq!(read("b"), json!({ "servers": "b", "account": "me", "auth": { "kind": 1 } }));
    assert_has(run(&fixture, &policy, "c", "echo '{\"acc' >~/state.json"), "no JSON object");
    save("b", json!({ "account": "other" }));
    assert_eq!(read("a"), json!({ "servers": "a", "account": "other", "auth": { "hook": "a" } }));
}

#[test]
fn a_refresh_reaches_a_project_that_is_running_and_outlasts_a_kill() {
    let fixture = Fixture::ordinary();
    let policy = fixture.policy(SHARED);
    let start = |project, script: &str| {
        let wait = "is() { until grep -qs $1 ~/.app/auth; do sleep 0.02; done; }; mkdir -p ~/.app";
        let script = format!("{wait}; set() {{ echo $1 >~/new; mv ~/new ~/.app/auth; }}; {script}");
        let mut run = command(&fixture, &policy, project, "run");
        run.args(["--", "timeout", "60", "bash", "-c", &script])
            .stdin(Stdio::piped())
            .spawn()
            .unwrap()
    };
    let mut server = Client::start(&mut command(&fixture, &policy, "c", "mcp"));
    assert_eq!(server.sh(SHOW), "none\n");
    let mut a = start("a", "set one; is two; set three; touch done; read");
    let mut b = start("b", "is one; set two");
    assert!(b.wait().unwrap().success());
    eventually("the first has had the refresh", || fixture.base.join("a/done").exists());
    a.kill().unwrap();
    a.wait().unwrap();
    eventually("the last change is shared", || server.sh(SHOW) == "three\n");
}

#[test]
fn what_the_agent_leaves_in_its_place_is_neither_followed_nor_shared() {
    for fixture in Fixture::for_each_user() {
        let (policy, out) = (fixture.policy(SHARED), fixture.out.display());
        let run = |project: &str, script: &str| run(&fixture, &policy, project, script);
        run("good", "mkdir ~/.app; echo login >~/.app/auth");
        fs::write(fixture.out.join("auth"), CANARY).unwrap();
        for (project, script, cause) in [
            ("link", format!("ln -sf {out}/canary auth"), "it is a link"),
            ("above", format!("rm -r ~/.app; ln -s {out} ~/.app"), "is not shared"),
            ("fifo", "mkfifo new; mv new auth".into(), "no regular file"),
            ("folder", "rm auth; mkdir auth".into(), "no regular file"),
            ("large", "truncate -s 4G auth".into(), "larger than 1 MiB"),
        ] {
            assert_has(run(project, &format!("cd ~/.app; {script}")), cause);
            assert_eq!(run("good", SHOW), "login\n", "{project}");
        }
        run("good", "echo newer >~/.app/auth");
        assert_eq!([run("link", SHOW), run("fifo", SHOW), run("large", SHOW)], ["newer\n"; 3]);
        assert_lacks(run("above", SHOW), CANARY);
        assert_eq!(fs::read_to_string(fixture.out.join("auth")).unwrap(), CANARY);
        fs::remove_file(fixture.out.join("auth")).unwrap();
        fixture.assert_canary_intact();
    }
}

#[test]
fn a_login_stays_with_its_policy_and_nothing_leaves_a_draft() {
    let fixture = Fixture::new();
    let policy = |more: &str| fixture.policy(&format!("{SHARED}\n{more}"));
    run(&fixture, &policy(""), "a", "mkdir ~/.app; echo login >~/.app/auth");
    let other = fixture.base.join("other.toml");
    fs::write(&other, format!("version = 1\nextends = 'strict'\n{SHARED}")).unwrap();
    assert_eq!([run(&fixture, &other, "a", SHOW), run(&fixture, &other, "b", SHOW)], ["none\n"; 2]);

    let mut draft = command(&fixture, &policy(""), "d", "run");
    draft.args(["--draft", "try", "--", "sh", "-c", "cat ~/.app/auth; echo draft >~/.app/auth"]);
    assert_eq!(String::from_utf8(draft.output().unwrap().stdout).unwrap(), "login\n");

    // An edit that grants less keeps it, and one that grants more says how to carry it over.
    assert_has(run(&fixture, &policy("files.hide = ['x']"), "b", SHOW), "login\n");
    let said = run(&fixture, &policy("network.allow = ['a.test']"), "c", SHOW);
    assert_has(&said, "none\n");
    assert_eq!(run(&fixture, "codex".as_ref(), "f", "true"), "", "another agent is offered it");
    let carry = said.split_once("For its login").unwrap().1.split_once("home carry ").unwrap().1;
    report(
        &fixture,
        &[&["home", "carry"], &carry.split_whitespace().collect::<Vec<_>>()[..2]].concat(),
    );
    assert_eq!(run(&fixture, &fixture.base.join("policy.toml"), "e", SHOW), "login\n");
}

#[test]
fn clean_keeps_a_login_while_a_policy_has_it_and_removing_it_logs_every_project_out() {
    let fixture = Fixture::new();
    let policy = fixture.policy(SHARED);
    run(&fixture, &policy, "gone", "mkdir ~/.app; echo login >~/.app/auth");
    fs::remove_dir(fixture.base.join("gone")).unwrap();
    assert_eq!(
        report(&fixture, &["clean", "--homes"])["removed_homes"].as_array().unwrap().len(),
        1
    );
    assert_eq!(run(&fixture, &policy, "a", SHOW), "login\n");

    // Nor is an emptied HOME a logout.
    let homes = report(&fixture, &["home", "list"])["homes"].clone();
    let own = homes.as_array().unwrap().iter().find(|it| it["roots"] != json!([])).unwrap();
    report(&fixture, &["home", "remove", own["id"].as_str().unwrap()]);
    assert_eq!(run(&fixture, &policy, "a", SHOW), "login\n");

    report(&fixture, &["home", "remove", stores(&fixture)[0]["id"].as_str().unwrap()]);
    assert_has(run(&fixture, &policy, "a", SHOW), "none\n");
    fs::remove_file(policy).unwrap();
    report(&fixture, &["clean", "--homes"]);
    assert_eq!(stores(&fixture), [] as [Value; 0]);
}

/// The record as its first format has it: without it, the old copy would be taken for a new login.
#[test]
fn a_record_of_format_1_is_read() {
    let fixture = Fixture::new();
    let policy = fixture.policy(SHARED);
    run(&fixture, &policy, "a", "true");
    let (id, hash) = (stores(&fixture)[0]["id"].clone(), blake3::hash(b"old\n"));
    let record = format!(r#"{{"version":1,"shared":{id},"files":{{".app/auth":"{hash}"}}}}"#);
    let script =
        format!("mkdir ~/.app; echo '{record}' >~/.playground-logins.json; echo old >~/.app/auth");
    run(&fixture, &policy, "a", &script);
    assert_eq!(
        [run(&fixture, &policy, "a", SHOW), run(&fixture, &policy, "b", SHOW)],
        ["none\n"; 2]
    );
}

/// The programs take hooks, servers and places to send files to from these very files.
#[test]
fn the_shipped_policies_share_a_token_and_nothing_beside_it() {
    let fixture = Fixture::ordinary();
    let claude = [
        (".claude/.credentials.json", json!({ "claudeAiOauth": {} }), "mcpOAuth"),
        (".claude.json", json!({ "primaryApiKey": "k" }), "mcpServers"),
    ];
    let codex = [(".codex/auth.json", json!({ "tokens": {} }), "agent_identity")];
    let gemini = [
        (".gemini/oauth_creds.json", json!({ "refresh_token": "t" }), "credential_source"),
        (
            ".gemini/settings.json",
            json!({ "security": { "auth": { "selectedType": "a" } } }),
            "hooks",
        ),
    ];
    for (policy, files) in [("claude", &claude[..]), ("codex", &codex), ("gemini", &gemini)] {
        let run = |project, script: String| run(&fixture, policy.as_ref(), project, &script);
        for (path, login, other) in files {
            let mut saved = login.clone();
            saved[other] = json!("planted");
            run("a", format!("mkdir -p ~/.{policy}; echo '{saved}' >~/{path}"));
            let found: Value = serde_json::from_str(&run("b", format!("cat ~/{path}"))).unwrap();
            assert!(
                login.as_object().unwrap().iter().all(|(key, value)| found[key] == *value),
                "{found}"
            );
            assert_lacks(found.to_string(), "planted");
        }
    }
    // A logout leaves no empty file, which a program would take for a damaged login.
    run(&fixture, "codex".as_ref(), "a", "rm ~/.codex/auth.json");
    assert_eq!(run(&fixture, "codex".as_ref(), "b", "ls ~/.codex"), "");
}

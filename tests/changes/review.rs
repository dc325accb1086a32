//! `playground changes`, and what the audit log has for it.

use serde_json::{Value, json};

use crate::support::{Fixture, assert_has, assert_lacks};
use crate::{AT_START, succeed};

#[test]
fn one_screen_has_files_commands_refusals_and_an_undo_that_works() {
    for fixture in Fixture::for_each_user() {
        fixture.write(".gitignore", "target/\n");
        fixture.write("src/main.rs", "old\n");
        fixture.write("gone", "old\n");
        let mut client = fixture.serve_with(AT_START);
        client.write("src/main.rs").ok();
        client.sh("rm gone; echo sneaked >>.gitignore; touch sneaked; mkdir target many");
        client.sh("for n in $(seq 100); do : >target/$n; : >many/$n; done");
        client.sh_fails("sh -c 'exit 3'");
        client.sh("mkdir .vscode; echo {} >.vscode/tasks.json");
        client.write("../out/canary").error();

        let screen = fixture.playground(&["changes"]);
        for part in [
            "\nM .gitignore\n",
            "\nD gone\nA many/ (100 added)\nA sneaked\nM src/main.rs\n",
            "\nIgnored: target/ (100 added)\n",
            "\n  exit 3    sh -c 'exit 3'\n",
            "Refused: outside_playground ../out/canary",
            "`playground requests`: .vscode/tasks.json",
        ] {
            assert_has(&screen, part);
        }
        assert!(screen.lines().count() < 24, "{screen}");
        let changes = fixture.changes(&[]);
        assert_eq!(changes["changed"], json!([".gitignore", "src/main.rs"]));
        assert_eq!(changes["commands"][2]["exit_code"], 3);
        assert_has(fixture.playground(&["changes", "--patch"]), "\n-old\n+new\n");
        assert_has(fixture.changes(&["--ignored"])["added"].to_string(), "target/7");

        drop(client);
        let undo =
            screen.lines().last().unwrap().strip_prefix("To undo it all: playground").unwrap();
        let script = format!("cd / && \"$0\" {undo}");
        succeed(fixture.program("sh").args(["-c", &script]).arg(fixture.binary()));
        assert_eq!(fixture.read("gone"), "old\n");
        assert_has(fixture.playground(&["changes"]), "No file has changed");
    }
}

#[test]
fn a_flood_fits_the_screen_buries_no_changed_file_and_drives_no_terminal() {
    let fixture = Fixture::new();
    fixture.write("zz", "old\n");
    let mut client = fixture.serve_with(AT_START);
    client
        .sh(r"for n in $(seq 300); do : >$n; done; printf '\033[2J' | tee zz >$(printf '\033[2J')");
    client.sh_fails("false # \x1b[2J\nfalse");
    for number in 0..40 {
        client.sh(&format!(": {}", "long ".repeat(100)));
        client.write(&format!("/outside/\x1b[2J{number}")).error();
    }
    let screen = fixture.playground(&["changes"]);
    assert!(
        screen.lines().count() < 40 && screen.lines().all(|it| it.chars().count() <= 160),
        "{screen}"
    );
    assert_has(&screen, "\nM zz\n");
    assert_has(&screen, "exit 1 ");
    assert_lacks(fixture.playground(&["changes", "--patch"]), "\x1b");
}

#[test]
fn since_takes_a_checkpoint_or_a_time() {
    let fixture = Fixture::new();
    fixture.run_under_ask("touch a");
    let between = humantime::format_rfc3339_micros(std::time::SystemTime::now()).to_string();
    fixture.run_under_ask("touch b");
    for (since, added) in
        [("cp-1", json!(["a", "b"])), ("1h", json!(["a", "b"])), (&between, json!(["b"]))]
    {
        let changes = fixture.changes(&["--since", since]);
        assert_eq!(changes["added"], added, "{since}");
        assert_eq!(changes["command_count"], added.as_array().unwrap().len(), "{since}");
    }
    let unknown = fixture.command().args(["changes", "--since", "cp-9"]).output().unwrap();
    assert_has(String::from_utf8_lossy(&unknown.stderr), "is no checkpoint of");
}

#[test]
fn commands_find_the_root_above_and_keep_projects_apart() {
    let fixture = Fixture::new();
    fixture.write("sub/deep/f", "old\n");
    fixture.write("f", "old\n");
    fixture.run_under_ask("echo here | tee f sub/deep/f");
    let other = fixture.out.to_str().unwrap();
    fixture.playground(&["run", "--root", other, "echo", "elsewhere"]);
    let below = |arguments: &[&str]| {
        succeed(fixture.command().current_dir(fixture.root.join("sub/deep")).args(arguments)).0
    };
    for arguments in
        [&["changes"][..], &["changes", "--root", "."], &["audit", "show", "--root", "."]]
    {
        assert_has(below(arguments), "echo here");
        assert_lacks(below(arguments), "elsewhere");
    }
    assert_has(below(&["audit", "show"]), "elsewhere");
    below(&["checkpoint", "restore", "cp-1", "f"]);
    assert_eq!([fixture.read("sub/deep/f"), fixture.read("f")], ["old\n", "here\n"]);
}

#[test]
fn a_list_of_roots_is_found_from_any_of_them() {
    let fixture = Fixture::new();
    let other = fixture.out.to_str().unwrap();
    fixture.playground(&["run", "--policy", "ask", "--root", ".", "--root", other, "touch", "a"]);
    assert_eq!(fixture.changes(&["--root", other])["added"], json!(["a"]));
    assert_has(fixture.playground(&["audit", "show", "--root", other]), "touch a");
}

#[test]
fn an_empty_answer_says_where_it_looked() {
    let fixture = Fixture::new();
    fixture.playground(&["run", "--root", "../out", "true"]);
    for arguments in [&["changes"][..], &["checkpoint", "list"], &["audit", "show", "--root", "."]]
    {
        let (stdout, stderr) = succeed(fixture.command().args(arguments));
        for place in [&fixture.root, &fixture.state] {
            assert_has(format!("{stdout}{stderr}"), place.to_str().unwrap());
        }
    }
}

#[test]
fn the_log_names_the_shells_files_a_dry_run_and_an_interactive_shell() {
    let fixture = Fixture::new();
    fixture.write("f", "old\n");
    let mut client = fixture.serve_with(AT_START);
    client.sh("touch by-$((6 * 7))");
    for dry_run in [true, false] {
        let edits = json!([{ "oldText": "old", "newText": "new" }]);
        client.call("edit_file", json!({ "path": "f", "edits": edits, "dryRun": dry_run })).ok();
    }
    drop(client);
    fixture.run_under_ask("rm by-*");
    fixture.playground(&["run"]);
    let field = |name: &str, filter: [&str; 2]| -> Vec<Value> {
        let lines = fixture.playground(&[&["audit", "show", "--json"], &filter[..]].concat());
        lines
            .lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap()[name].take())
            .collect()
    };
    assert_eq!(
        field("paths", ["--event", "files"]),
        [json!(["A by-42", "M f"]), json!(["D by-42"])]
    );
    assert_eq!(field("dry_run", ["--tool", "edit_file"]), [json!(true), Value::Null]);
    assert_eq!(field("command", ["--event", "command"])[2], "(an interactive shell)");
    fixture.playground(&["audit", "verify"]);
}

#[test]
fn run_ends_with_a_line_on_a_terminal_and_only_there() {
    use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
    use std::io::{BufRead, BufReader};

    let fixture = Fixture::new();
    let touch = |name| ["run", "--policy", "ask", "touch", name];
    assert_eq!(succeed(fixture.command().args(touch("a"))), (String::new(), String::new()));
    let master = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
    grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
    let name = ptsname(&master, Vec::new()).unwrap().into_string().unwrap();
    let flags =
        rustix::fs::OFlags::WRONLY | rustix::fs::OFlags::NOCTTY | rustix::fs::OFlags::CLOEXEC;
    let terminal = rustix::fs::open(name, flags, rustix::fs::Mode::empty()).unwrap();
    succeed(fixture.command().args(touch("b")).stderr(terminal));
    let lines = BufReader::new(std::fs::File::from(master)).lines().map_while(Result::ok);
    let last = lines.last().unwrap();
    assert_has(&last, "playground: 1 added; see `playground changes`");
    assert_has(&last, "checkpoint restore cp-2");
}

#[test]
fn a_change_that_the_undo_would_leave_is_said_to_be_protected() {
    let fixture = Fixture::new();
    fixture.run_under_ask("touch plain");
    assert_lacks(fixture.playground(&["changes"]), "Protected");
    fixture.write(".vscode/tasks.json", "{}");
    let screen = fixture.playground(&["changes"]);
    assert_has(screen, "Protected, and left alone by the undo: .vscode/tasks.json\n");
}

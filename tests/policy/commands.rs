//! `policy check`, `show`, `explain` and `schema`.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use crate::support::{Fixture, assert_has, assert_lacks};
use crate::{policy, report};

#[test]
fn every_shipped_policy_passes_the_check_by_name_and_as_a_file() {
    let fixture = Fixture::ordinary();
    for file in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/policies")).unwrap() {
        let file = file.unwrap().path();
        let copy = fixture.base.join("copy.toml");
        fs::copy(&file, &copy).unwrap();
        for name in [copy.to_str().unwrap(), file.file_stem().unwrap().to_str().unwrap()] {
            assert_eq!(policy(&fixture, &["check", name]), (true, format!("{name}: ok\n")));
        }
    }
}

#[test]
fn a_chain_adds_lists_overrides_values_and_keeps_each_files_own_folder() {
    let fixture = Fixture::new();
    let parent = "version = 1\nextends = 'default'\nfiles.hide = ['a']\nlimits.jobs = 1\n\
                  limits.sessions = 2\n[shell]\nread = ['sdk', '~/x/']\nenv = { A = '1', B = '1' }";
    fs::write(fixture.out.join("parent.toml"), parent).unwrap();
    let child = "version = 1\nextends = 'out/parent.toml'\nfiles.hide = ['b', 'a']\n\
                 limits.jobs = 3\nshell.read = ['$HOME']\nshell.env.B = '2'";
    fs::write(fixture.base.join("policy.toml"), child).unwrap();

    let shown = report(&fixture, &["show"]);
    assert_eq!(shown["files"]["hide"], json!(["a", "b"]));
    assert_eq!([&shown["limits"]["jobs"], &shown["limits"]["sessions"]], [3, 2]);
    assert_eq!(shown["shell"]["env"], json!({ "A": "1", "B": "2" }));
    let read = [fixture.out.join("sdk"), fixture.home.join("x"), fixture.base.join("$HOME")];
    assert_eq!(shown["shell"]["read"], json!(read));
    assert_eq!([&shown["playground_root"], &shown["sandbox_root"]], [&json!(fixture.root); 2]);
}

#[test]
fn an_error_names_the_file_of_the_chain_and_stops_the_server() {
    let fixture = Fixture::new();
    let parent = fixture.policy("[files]\nhidden = []");
    fixture.write("child.toml", "version = 1\nextends = '../policy.toml'");
    let (ok, text) = policy(&fixture, &["check", "child.toml"]);
    assert!(!ok);
    assert_has(&text, format!("{}:4: ", parent.display()));
    assert_has(&text, "`files.hide`");
    assert_eq!(report(&fixture, &["check"])["error"]["line"], 4);

    let served =
        fixture.command().arg("mcp").env("PLAYGROUND_POLICY", "child.toml").output().unwrap();
    assert!(!served.status.success());
    assert_eq!(String::from_utf8(served.stderr).unwrap(), text);
}

#[test]
fn a_file_that_is_no_policy_gets_its_cause() {
    let fixture = Fixture::new();
    fixture.write("circle.toml", "version = 1\nextends = 'circle.toml'");
    fixture.write("latin1.toml", b"version = 1\nfiles.hide = ['cl\xE9']");
    fixture.write("huge.toml", "#".repeat(2 << 20));
    assert!(fixture.program("mkfifo").arg("fifo").status().unwrap().success());
    for (name, cause) in [
        ("circle.toml", "circle"),
        ("latin1.toml", "latin1.toml:2: the file is neither UTF-8"),
        ("huge.toml", "1 MiB"),
        ("fifo", "not a regular file"),
        ("strikt", "read-only, strict"),
    ] {
        let (ok, text) = policy(&fixture, &["check", name]);
        assert!(!ok, "{name}");
        assert_has(text, cause);
    }
}

#[test]
fn check_fails_where_this_host_can_not_enforce_the_policy() {
    let fixture = Fixture::ordinary();
    fixture.policy("shell.read = ['sdk']");
    let refused = report(&fixture, &["check"]);
    assert_eq!(refused["ok"], false);
    assert_has(refused["error"].to_string(), fixture.base.join("sdk").to_str().unwrap());
    fs::create_dir(fixture.base.join("sdk")).unwrap();
    assert_eq!(report(&fixture, &["check"])["ok"], true);

    fixture.write("inside.toml", "version = 1\nextends = 'no-namespaces'");
    let (ok, text) = policy(&fixture, &["check", "inside.toml"]);
    assert!(!ok);
    assert_has(text, "nothing under a root or a grant can be hidden");
}

#[test]
fn check_fails_for_a_credential_that_the_server_lacks() {
    let fixture = Fixture::new();
    let file = fixture
        .policy("[network]\nallow = ['a.test']\ncredentials = [{ host = 'a.test', env = 'KEY' }]");
    assert_has(report(&fixture, &["check"])["error"].to_string(), "KEY");
    let mut check = fixture.command();
    let checked =
        check.args(["policy", "check"]).arg(file).env("KEY", "a-dummy-value").output().unwrap();
    assert!(checked.status.success(), "{checked:?}");
}

#[test]
fn a_policy_reads_the_same_however_an_editor_saved_it() {
    let fixture = Fixture::new();
    let text = "\u{feff}version = 1\r\n[files]\r\n\thide = ['my 鍵'] \r\n";
    let utf16 = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.as_bytes().to_vec(), utf16] {
        fs::write(fixture.base.join("policy.toml"), bytes).unwrap();
        assert_eq!(report(&fixture, &["show"])["files"]["hide"], json!(["my 鍵"]));
    }
}

#[test]
fn no_file_in_the_root_stands_in_for_a_shipped_policy() {
    let fixture = Fixture::new();
    for name in ["default", "default.toml", "policy.toml", "playground.toml"] {
        fixture.write(name, "version = 1");
    }
    assert_has(policy(&fixture, &["show"]).1, ".git/hooks");
    assert_has(policy(&fixture, &["show", "--policy", "default"]).1, ".git/hooks");
    assert_lacks(policy(&fixture, &["show", "--policy", "./default"]).1, ".git/hooks");
}

#[test]
fn explain_names_the_rule_and_its_line() {
    let fixture = Fixture::new();
    let file = fixture.policy("files.hide = ['.env']\nnetwork.allow = ['*.example.org']");
    symlink(".env", fixture.root.join("link")).unwrap();
    symlink(&fixture.out, fixture.root.join("exit")).unwrap();
    for (subject, verdict, pattern) in [
        ("a/.env", "hidden", json!(".env")),
        ("link", "hidden", json!(".env")),
        (".git/hooks/x", "protected", json!("**/.git/hooks")),
        ("src/main.rs", "allowed", Value::Null),
        ("exit/canary", "outside_playground", Value::Null),
        ("a.example.org", "allowed", json!("*.example.org")),
        ("https://a.example.org/x", "allowed", json!("*.example.org")),
        ("a.example.org:22", "refused", Value::Null),
        ("badexample.org", "refused", Value::Null),
    ] {
        let answer = report(&fixture, &["explain", subject]);
        assert_eq!(
            [&answer["verdict"], &answer["pattern"]],
            [&json!(verdict), &pattern],
            "{subject}"
        );
    }
    assert_eq!(report(&fixture, &["explain", "notes.md"])["as_path"]["verdict"], "allowed");
    let (_, text) = policy(&fixture, &["explain", ".env", "--policy", "../policy.toml"]);
    assert_has(text, format!("files.hide \".env\" ({}:3)", file.display()));
}

#[test]
fn check_warns_where_a_rule_holds_less_than_it_seems() {
    let fixture = Fixture::new();
    fixture.policy("files.hide = ['.env', 'key']");
    for file in [".env", "key", "sub/.env", "tools/settings/x"] {
        fixture.write(file, "x");
    }
    fixture.git(&["init", "-q"]);
    fixture.git(&["init", "-q", "sub"]);
    assert_eq!(report(&fixture, &["check"])["warnings"], json!([]));

    fixture.git(&["add", ".env"]);
    fixture.git(&["-C", "sub", "add", ".env"]);
    symlink("tools/settings", fixture.root.join(".vscode")).unwrap();
    fs::create_dir(fixture.root.join("linked")).unwrap();
    symlink("../tools/settings/x", fixture.root.join("linked/.env")).unwrap();
    fs::hard_link(fixture.root.join("key"), fixture.root.join("spare")).unwrap();
    let (ok, text) = policy(&fixture, &["check", "../policy.toml"]);
    assert!(ok);
    assert_has(&text, "\".env\" is hidden (files.hide \".env\"), but git tracks it");
    assert_has(&text, "\"sub/.env\" is hidden");
    assert_has(&text, "its target \"tools/settings/x\" is not");
    // A protected link protects its target.
    assert!(!text.contains(".vscode"), "{text}");
    assert_has(&text, "\"key\" is under files.hide \"key\", but has another hard link");
    assert_has(policy(&fixture, &["check", "tenant"]).1, "git's hooks are not protected");
}

#[test]
fn check_runs_no_program_that_the_repository_names() {
    let fixture = Fixture::new();
    fixture.write(".env", "x");
    fixture.git(&["init", "-q"]);
    fixture.git(&["add", ".env"]);
    fixture.git(&["config", "core.fsmonitor", "touch ran; false"]);
    assert_has(policy(&fixture, &["check", "strict"]).1, "git tracks it");
    assert!(!fixture.root.join("ran").exists());
    fixture.git(&["ls-files"]);
    assert!(fixture.root.join("ran").exists(), "plain git runs the monitor");
}

#[test]
fn check_never_runs_a_git_from_the_path() {
    use std::os::unix::fs::PermissionsExt;

    let fixture = Fixture::new();
    fixture.write(".env", "x");
    fixture.git(&["init", "-q"]);
    fixture.git(&["add", ".env"]);
    let planted = fixture.write("bin/git", "#!/bin/sh\n: >ran\n");
    fs::set_permissions(planted, fs::Permissions::from_mode(0o755)).unwrap();
    let path = format!("{}/bin:/usr/bin:/bin", fixture.root.display());
    let checked = fixture.command().env("PATH", &path).args(["policy", "check", "strict"]).output();
    let checked = checked.unwrap();
    assert_has(
        String::from_utf8([checked.stdout, checked.stderr].concat()).unwrap(),
        "git tracks it",
    );
    assert!(!fixture.root.join("ran").exists());
    fixture.program("sh").env("PATH", path).args(["-c", "git"]).status().unwrap();
    assert!(fixture.root.join("ran").exists(), "a shell with that PATH runs it");
}

#[test]
fn the_schema_is_closed_to_unknown_keys() {
    let schema: Value = serde_json::from_str(&policy(&Fixture::new(), &["schema"]).1).unwrap();
    let limits = &schema["properties"]["limits"];
    assert_eq!([&schema["additionalProperties"], &limits["additionalProperties"]], [false; 2]);
    assert_eq!(limits["properties"]["memory"]["default"], "8GiB");
}

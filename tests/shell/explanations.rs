//! What a command's result says when the policy made it fail.

use std::fs::{self, File};
use std::io::Read;

use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};

use crate::notes;
use crate::support::{CANARY, Client, Fixture, assert_has, assert_lacks};

pub fn serve(fixture: &Fixture, policy: &str) -> Client {
    Client::start(fixture.command().args(["mcp", "--policy", policy]))
}

/// The lines that `playground run` adds to stderr.
fn told_to_the_user(fixture: &Fixture, policy: &str, script: &str) -> String {
    let run = ["run", "--policy", policy, "--", "sh", "-c", script];
    let stderr = String::from_utf8(fixture.command().args(run).output().unwrap().stderr).unwrap();
    stderr.lines().filter(|line| line.starts_with("playground: ")).collect::<Vec<_>>().join("\n")
}

#[test]
fn under_read_only_the_note_names_the_file_and_not_the_program() {
    let fixture = Fixture::ordinary();
    fixture.write("old one", "");
    let mut client = serve(&fixture, "read-only");
    for (command, name) in [
        ("sh -c 'echo 3 > x'", "x"),
        ("/bin/bash -c 'echo 3 > x'", "x"),
        ("sh -c 'echo 3 > \"new file\"'", "new file"),
        ("sh -c 'for f in old*; do echo >\"$f\"; done'", "old one"),
        ("touch é", "é"),
        ("mkdir -p a/b", "a"),
        ("cp /bin/sh copy", "copy"),
        ("rm old*", "old one"),
    ] {
        let result = client.exec(command);
        let said = result["notes"].as_array().unwrap_or_else(|| panic!("{result}"));
        let expected =
            format!("{name} can't be changed: the policy is read-only (files.read_only)");
        assert!(said.len() == 1 && said[0].as_str().unwrap().starts_with(&expected), "{result}");
        assert_has(notes(&result), "Write under $HOME");
    }
    assert_eq!(notes(&client.exec("echo 3 >/tmp/x; cat missing")), "null");
}

#[test]
fn a_masked_file_that_is_read_or_removed_is_explained() {
    let fixture = Fixture::ordinary();
    fixture.write(".env", CANARY);
    fixture.write("secrets/key", CANARY);
    let mut client = serve(&fixture, "strict");
    client.sh("echo A=1 >.env.test; ln -s .env link; echo >plain; chmod 0 plain");
    for (command, name, pattern) in [
        ("cat .env", ".env", ".env"),
        ("cat .env.test", ".env.test", ".env.test"),
        ("rm .env.test", ".env.test", ".env.test"),
        ("mv .env other", ".env", ".env"),
        ("echo >>.env", ".env", ".env"),
        ("cat link", "link", ".env"),
        ("cat secrets/key", "secrets/key", "/secrets/"),
    ] {
        let result = client.exec(command);
        assert_has(
            notes(&result),
            format!("{name} is hidden by the policy (files.hide: {pattern})"),
        );
        assert_has(notes(&result), "outside the sandbox");
        assert_lacks(result.to_string(), CANARY.trim());
    }
    assert_eq!(notes(&client.exec("cat plain")), "null", "its mode is not the policy's doing");
    assert_eq!(fixture.read(".env"), CANARY);
}

#[test]
fn an_error_is_explained_wherever_the_command_went_and_whatever_follows_it() {
    let fixture = Fixture::ordinary();
    fixture.write(".vscode/a", "");
    fixture.write("conf/token", "");
    let mut client = fixture.serve_with("[files]\nhide = ['conf/token']");
    let flooded = client.exec("touch .vscode/a .vscode/b; seq 100000; seq 100000 >&2");
    assert_has(notes(&flooded), ".vscode/a is protected by the policy (files.protect: /.vscode)");
    assert_has(notes(&flooded), "The same holds for .vscode/b.");
    assert_has(notes(&client.exec("mv conf moved")), "conf can't be moved or removed while");
    assert_has(notes(&client.exec("touch /usr/x")), "/usr/x is outside the roots, and read-only");
    assert_has(notes(&client.exec("cd .vscode && touch c")), "c is protected");
}

#[test]
fn without_a_network_the_note_names_the_host_and_the_setting() {
    let fixture = Fixture::ordinary();
    // The session's namespace has only its own loopback, so nothing is sent anywhere.
    let mut client = fixture.serve();
    for (command, host) in [
        ("git clone https://code.invalid:8443/r", "code.invalid:8443"),
        ("exec 3<>/dev/tcp/other.invalid/443", "other.invalid:443"),
    ] {
        let said = notes(&client.exec(&format!("({command})")));
        assert_has(&said, format!("{host} can't be reached"));
        assert_has(&said, "network.allow");
    }
}

#[test]
fn only_the_user_is_told_that_a_path_is_outside() {
    let fixture = Fixture::ordinary();
    fs::write(fixture.home.join(".token"), CANARY).unwrap();
    std::os::unix::fs::symlink(fixture.out.join("canary"), fixture.root.join("link")).unwrap();
    let mut client = fixture.serve();
    for (script, path) in [
        ("cat ../out/canary", fixture.out.join("canary")),
        ("cat link; true", fixture.out.join("canary")),
        ("echo >../out/new", fixture.out.join("new")),
        ("cd ../out", fixture.out.clone()),
        ("cat ~/.token", fixture.home.join(".token")),
    ] {
        let told = told_to_the_user(&fixture, "default", script);
        assert_has(&told, format!("{} is outside the roots", path.display()));
        assert_has(&told, "shell.read");
        assert_eq!(notes(&client.exec(script)), "null");
    }
    let missing = "cat missing /usr/missing /tmp/missing-here ~/missing";
    assert_eq!(told_to_the_user(&fixture, "default", missing), "");
    fixture.assert_canary_intact();
}

#[test]
fn only_the_user_is_told_that_a_hidden_file_is_the_policy() {
    let fixture = Fixture::ordinary();
    let policy = fixture.write("own.toml", "version = 1\nextends = 'default'\n");
    let policy = policy.to_str().unwrap();
    assert_has(told_to_the_user(&fixture, policy, "cat own.toml"), "(the policy)");
    assert_eq!(notes(&serve(&fixture, policy).exec("cat own.toml")), "null");
}

#[test]
fn run_tells_the_true_reason_on_a_terminal_too() {
    let fixture = Fixture::ordinary();
    fixture.write(".env", CANARY);
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let mut terminal = File::from(openpt(flags).unwrap());
    unlockpt(&terminal).unwrap();
    let end = || ioctl_tiocgptpeer(&terminal, flags).unwrap();
    let script = r"test -t 1 || exit; printf '\033[31m'; cat .env ../out/canary; printf '\033[0m'";
    let mut command = fixture.command();
    command.args(["run", "--policy", "strict", "--", "sh", "-c", script]);
    let mut child = command.stdin(end()).stdout(end()).stderr(end()).spawn().unwrap();
    drop(command);
    let mut screen = Vec::new();
    let _ = terminal.read_to_end(&mut screen);
    child.wait().unwrap();
    let screen = String::from_utf8(screen).unwrap();
    assert_has(&screen, "playground: .env is hidden by the policy (files.hide: .env)");
    assert_has(&screen, format!("playground: {}/canary is outside", fixture.out.display()));
}

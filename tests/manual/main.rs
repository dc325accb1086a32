//! The command line as a whole: help, the manual page, completions and exit statuses.
#![allow(clippy::disallowed_types, clippy::unwrap_used)]

use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Command;

fn playground(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_playground"));
    command.args(arguments);
    command
}

fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_manual_page_has_nested_commands_and_their_options_but_no_hidden_one() {
    let page = output(&mut playground(&["man"]));
    for part in [".TH playground 1", ".SH \"playground user token reset\"", r"\-\-public\-url"] {
        assert!(page.contains(part), "{part}");
    }
    assert!(!page.contains("playground hosted"));
}

#[test]
fn bash_completes_a_command() {
    let script = r#"source <("$0" completions bash)
        COMP_WORDS=(playground checkp) COMP_CWORD=1
        _playground playground checkp playground
        echo "${COMPREPLY[@]}""#;
    let completed =
        output(Command::new("bash").args(["-c", script, env!("CARGO_BIN_EXE_playground")]));
    assert_eq!(completed, "checkpoint\n");
}

#[test]
fn a_reader_that_has_left_causes_no_complaint_and_no_panic() {
    // A pipe's other end could live on for a moment in another test's child.
    let unread = || {
        let (socket, _) = UnixStream::pair().unwrap();
        socket.shutdown(Shutdown::Write).unwrap();
        OwnedFd::from(socket)
    };
    let cut_short = playground(&["man"]).stdout(unread()).output().unwrap();
    assert_eq!((cut_short.status.code(), &*cut_short.stderr), (Some(141), &b""[..]));
    let failed = playground(&["policy", "show", "--policy", "absent"]).stderr(unread()).status();
    assert_eq!(failed.unwrap().code(), Some(1));
}

#[test]
fn run_gives_125_when_the_demo_cannot_be_built() {
    let folder = tempfile::tempdir().unwrap();
    let mut run = playground(&["run", "--demo", "--", "true"]);
    let failed = run.env("TMPDIR", folder.path().join("absent")).output().unwrap();
    assert_eq!(failed.status.code(), Some(125));
    assert!(String::from_utf8_lossy(&failed.stderr).contains("can't make the demo's folder"));
}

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
fn bash_completes_commands_and_options_but_no_hidden_command() {
    let script = r#"source <("$0" completions bash)
        COMP_WORDS=(playground "$@") COMP_CWORD=$#
        _playground playground "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
        printf %s "${COMPREPLY[*]}""#;
    let completed = |typed: &str| {
        let mut bash = Command::new("bash");
        output(bash.args(["-c", script, env!("CARGO_BIN_EXE_playground")]).args(typed.split(' ')))
    };
    assert_eq!(completed("checkp"), "checkpoint");
    assert_eq!(completed("user token reset --st"), "--state");
    assert_eq!(completed("h"), "home help");
}

#[test]
fn the_help_of_every_command_has_an_example_of_it() {
    let page = output(&mut playground(&["man"]));
    let headings = page.lines().filter_map(|line| line.strip_prefix(".SH \"playground "));
    let commands: Vec<_> = headings.map(|it| it.trim_end_matches('"').replace('\\', "")).collect();
    assert!(commands.len() > 20, "{commands:?}");
    for command in commands {
        let help = output(playground(&[]).args(command.split(' ')).arg("--help"));
        let examples = help.split_once("Examples:").unwrap_or_default().1;
        assert!(examples.contains(&format!("playground {command}")), "{help}");
    }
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

#[test]
fn a_size_has_a_unit_or_is_bytes() {
    let is_taken = |size| {
        let mut command = playground(&["mcp-http", "--max-body", size, "--rate", "1"]);
        // That rate is refused next, so no gateway starts.
        String::from_utf8(command.output().unwrap().stderr).unwrap().contains("--tenant-rate")
    };
    assert_eq!(["1024", "8MiB", "15MiB"].map(is_taken), [true; 3]);
    assert_eq!(["1023", "16MiB", "lots"].map(is_taken), [false; 3]);
}

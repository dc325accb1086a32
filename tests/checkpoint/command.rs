//! The command's output, on a pipe and on a terminal.

use std::fs::File;
use std::io::Read;
use std::process::Command;
use std::sync::mpsc;

use rustix::pty::{self, OpenptFlags};

use super::operator::{Operator, output_of};
use crate::support::{PATIENCE, assert_has, assert_lacks};

/// Runs `command` on a terminal, and shows `watch` all that has appeared so far.
fn on_terminal(mut command: Command, mut watch: impl FnMut(&str)) -> String {
    let master =
        pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
    pty::unlockpt(&master).unwrap();
    let name = pty::ptsname(&master, Vec::new()).unwrap();
    let terminal = File::options().write(true).open(name.to_str().unwrap()).unwrap();
    let mut child = command.stdout(terminal.try_clone().unwrap()).stderr(terminal).spawn().unwrap();
    drop(command);
    let (mut master, mut buffer, mut screen) = (File::from(master), [0; 4096], String::new());
    while let Ok(count @ 1..) = master.read(&mut buffer) {
        screen += &String::from_utf8_lossy(&buffer[..count]);
        watch(&screen);
    }
    assert!(child.wait().unwrap().success(), "{screen}");
    screen
}

#[test]
fn a_terminal_gets_colour_but_none_of_a_files_own_escapes() {
    let operator = Operator::new();
    operator.write("f", "old\n");
    operator.create();
    operator.write("f", "new\x1b]0;title\x07\n");
    operator.write("name\x1b[2J", "");
    let screen = on_terminal(operator.checkpoint(&["diff", "cp-1"]), |_| ());
    assert_has(&screen, "\x1b[31m-old\x1b[0m");
    assert_has(&screen, "\x1b[32m+new\\u{1b}]0;title");
    assert_lacks(&screen, "\x1b[2J");

    let mut plain = operator.checkpoint(&["diff", "cp-1"]);
    plain.env("NO_COLOR", "1");
    assert_lacks(on_terminal(plain, |_| ()), "\x1b[3");
    assert_has(
        output_of(&mut operator.checkpoint(&["diff", "cp-1"])),
        "\n-old\n+new\x1b]0;title\x07\n",
    );
}

#[test]
fn long_work_shows_progress_and_then_clears_it() {
    let operator = Operator::new();
    operator.create();
    let lock = File::open(operator.store().join("lock")).unwrap();
    lock.lock().unwrap();
    let (seen, waiting) = mpsc::channel();
    std::thread::spawn(move || (waiting.recv_timeout(PATIENCE), drop(lock)));
    let screen = on_terminal(operator.checkpoint(&["create"]), |screen| {
        if screen.contains("Working: 0 files") {
            _ = seen.send(());
        }
    });
    assert_has(screen, "files\r\x1b[KCreated checkpoint cp-2");
}

#[test]
fn the_root_defaults_to_the_current_directory() {
    let operator = Operator::new();
    operator.write("f", "1");
    let run = |arguments: &[&str]| output_of(operator.command().arg("checkpoint").args(arguments));
    assert_eq!(run(&["list"]), "No checkpoints.\n");
    assert_eq!(run(&["create", "-l", "first try"]), "Created checkpoint cp-1 (1 file, 1 B).\n");
    assert_eq!(run(&["diff", "first try"]), "No changes since cp-1.\n");
    assert_eq!(operator.ids(), ["cp-1"]);
}

#[test]
fn removing_a_checkpoint_is_logged() {
    let operator = Operator::new();
    let ids = [operator.create(), operator.create()];
    operator.run(&["remove", &ids[0]]);
    let log = output_of(operator.command().args(["audit", "show", "--json"]));
    let removals: Vec<_> = log.lines().filter(|it| it.contains("checkpoint_removed")).collect();
    assert_eq!(removals.len(), 1, "{log}");
    assert_has(removals[0], &ids[0]);
}

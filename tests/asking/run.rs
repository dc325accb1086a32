//! Asking under `playground run`, on a terminal.

use super::user::{Watcher, direct, list, user, waiting};
use crate::origin::Origin;
use crate::pty::Terminal;
use crate::support::{Fixture, assert_lacks};

fn start(fixture: &Fixture, origin: &Origin, script: &str) -> Terminal {
    fixture.write("script", script);
    let policy = fixture.policy(&format!("network.ask = ['{}']", origin.address()));
    let terminal = Terminal::open(fixture, |shell| _ = shell.env("PLAYGROUND_POLICY", policy));
    terminal.send("$P run -- bash script; echo status $?\n");
    terminal
}

#[test]
fn a_full_screen_program_is_not_written_over_and_its_keys_answer_nothing() {
    let fixture = Fixture::ordinary();
    let origin = Origin::start(&fixture.base);
    let fetch = format!("{} 2>/dev/null", direct(&origin.address()));
    let script = format!(
        "stty -icanon -echo; printf '\\033[?1049h'; {fetch}; echo refused; read -r
         {fetch} & read -r; read -r; echo typed; wait; read -r; printf '\\033[?1049l'"
    );
    let terminal = start(&fixture, &origin, &script);
    terminal.wait_for("refused");
    let mut watcher = Watcher::start(&fixture, &[]);
    watcher.shows("Allow it?");
    terminal.send("\ny\na\n");
    terminal.wait_for("typed");
    assert_eq!((origin.seen(), list(&fixture, "requests").len()), (String::new(), 1));
    watcher.type_line("y");
    terminal.wait_for("hello");
    assert_lacks(terminal.received(), "playground:");
    terminal.send("\n");
    terminal.wait_for("needs the user's permission");
    terminal.wait_for("status 0");
}

#[test]
fn a_command_that_prints_lines_is_told_at_once_and_an_answer_reaches_it() {
    let fixture = Fixture::ordinary();
    let origin = Origin::start(&fixture.base);
    let fetch = direct(&origin.address());
    let terminal = start(&fixture, &origin, &format!("{fetch}; {fetch}; read -r; {fetch}"));
    terminal.wait_for("needs the user's permission");
    user(&fixture, &["allow", &waiting(&fixture, &origin.address())]);
    terminal.send("\n");
    terminal.wait_for("status 0");
    assert_eq!(terminal.received().matches("needs the user's permission").count(), 1);
}

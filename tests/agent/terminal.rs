//! `playground run` on a real terminal, under the user's interactive shell.

use crate::pty::Terminal;
use crate::support::{Fixture, assert_has, assert_lacks, eventually};

/// Starts `script` in the sandbox, and waits until it prints `ready`.
fn start(fixture: &Fixture, script: &str, after: &str) -> Terminal {
    fixture.write("script", script);
    let terminal = Terminal::open(fixture, |shell| _ = shell.env("COLORTERM", "truecolor"));
    terminal.send(format!("$P run -- bash script {after}\n"));
    terminal.wait_for("ready");
    terminal
}

#[test]
fn the_command_follows_the_size_and_gets_ctrl_c() {
    for fixture in Fixture::for_each_user() {
        let script = "trap 'stty size' WINCH; trap 'exit 7' INT; echo ready $COLORTERM $(stty size)
                      while :; do sleep 0.05; done";
        let terminal = start(&fixture, script, "; echo status $?");
        terminal.wait_for("ready truecolor 40 120");
        terminal.resize(30, 90);
        terminal.wait_for("30 90");
        terminal.send("\x03");
        terminal.wait_for("status 7");
    }
}

#[test]
fn a_command_that_ignores_sighup_ends_with_the_users_terminal() {
    let fixture = Fixture::ordinary();
    let terminal = start(&fixture, "trap '' HUP; flock lock sh -c 'echo ready; sleep 300'", "");
    let lock = std::fs::File::open(fixture.root.join("lock")).unwrap();
    assert!(lock.try_lock().is_err());
    drop(terminal);
    eventually("the command has ended", || lock.try_lock().is_ok());
}

#[test]
fn ctrl_z_gives_the_shell_back_and_fg_goes_on() {
    // By the terminal's own Ctrl-Z; and as programs stop that have read the key themselves.
    let by_key =
        |signal| format!("stty raw; echo ready; head -c1 >/dev/null; stty sane; kill -{signal} 0");
    let scripts = ["echo ready; read -r".to_owned(), by_key("TSTP"), by_key("STOP")];
    for (script, fixture) in scripts.iter().zip([Fixture::new, Fixture::ordinary, Fixture::new]) {
        let (fixture, rest) = (fixture(), "echo size $(stty size); read -r line; echo got $line");
        let terminal = start(&fixture, &format!("{script}; {rest}"), "");
        terminal.send("\x1a");
        terminal.wait_for("Stopped");
        terminal.resize(25, 100);
        terminal.send("echo shell $((6 * 7))\n");
        terminal.wait_for("shell 42");
        assert_lacks(terminal.screen().contents(), "size");
        terminal.send("clear; fg; echo status $?\n");
        terminal.wait_for("run -- bash script");
        if !script.contains("kill") {
            terminal.send("\n");
        }
        terminal.wait_for("size 25 100");
        terminal.send("a line\n");
        terminal.wait_for("got a line");
        terminal.wait_for("status 0");
    }
}

#[test]
fn ctrl_z_stops_a_command_in_a_pipeline_too() {
    let fixture = Fixture::ordinary();
    let script = "echo ready; until [ -e go ]; do sleep 0.02; done; touch done";
    let terminal = start(&fixture, script, "</dev/null");
    terminal.send("\x1a");
    terminal.wait_for("Stopped");
    terminal.send("touch go; sleep 0.3; echo made: $(ls done 2>&-).; fg; echo status $?\n");
    terminal.wait_for("made: .");
    terminal.wait_for("status 0");
    assert!(fixture.root.join("done").exists());
}

#[test]
fn a_large_paste_arrives_whole_with_its_brackets() {
    let fixture = Fixture::ordinary();
    let lines = (0..40_000).map(|number| format!("line {number} é\t\x03\x1a\r"));
    let paste = format!("\x1b[200~{}\x1b[201~", String::from_iter(lines));
    let script = "stty raw -echo; printf '\\e[?2004hready'; sleep 0.2; head -c $1 >pasted";
    let terminal = start(&fixture, script, &format!("{}; echo status $?", paste.len()));
    assert!(terminal.screen().bracketed_paste());
    terminal.send(&paste);
    terminal.wait_for("status 0");
    assert!(fixture.read("pasted") == paste);
}

#[test]
fn what_the_terminal_answers_to_the_command_never_reaches_the_users_shell() {
    let ask = r"printf '\e[5n\e[6n\e[21t\e[?1003h\e[?1004hready\n'";
    let (stop, unfinished) = (format!("{ask}; kill -STOP $$"), r"printf 'ready\e[21'");
    for (script, after) in [(ask, ""), (&stop, ""), (ask, "</dev/null"), (unfinished, "")] {
        let fixture = Fixture::ordinary();
        // The rest of the line takes whatever the terminal types for the next half second.
        let terminal = start(
            &fixture,
            script,
            &format!("{after}; printf t; read -t 0.5; echo typed: ${{#REPLY}}."),
        );
        terminal.wait_for("typed: 0.");
        assert_eq!(terminal.screen().mouse_protocol_mode(), vt100::MouseProtocolMode::None);
    }
    // The control: outside, the same question does run a command.
    let fixture = Fixture::ordinary();
    let terminal = Terminal::open(&fixture, |_| {});
    terminal.send("printf '\\e[21t'\n");
    eventually("the answer has run", || fixture.root.join("injected").exists());
}

#[test]
fn colours_and_text_pass_untouched_and_other_sequences_are_spelled_out_without_a_terminal() {
    let fixture = Fixture::ordinary();
    let plain = r"printf '\e[1;31mready £é\e[0m\e[K\n'";
    let terminal = start(&fixture, plain, "; echo status $?");
    terminal.wait_for("status 0");
    assert_has(terminal.received(), "\x1b[1;31mready £é\x1b[0m\x1b[K\r\nstatus 0");

    let script = format!(r"{plain}; printf '\e]2;x\a\xc2\x9b21t\x05\e'; sleep 0.1; printf '[21t'");
    let terminal = start(&fixture, &script, "</dev/null; echo status $?");
    terminal.wait_for("status 0");
    assert_has(terminal.received(), "\x1b[1;31mready £é\x1b[0m\x1b[K\r\n^[]2;x\x07^[[21t^E^[[21t");
}

#[test]
fn a_note_waits_while_a_program_draws_the_screen() {
    let plant = "echo {} >.mcp.json; while [ -e .mcp.json ]; do sleep 0.02; done";
    let fixture = Fixture::ordinary();
    let script = format!("stty raw; {plant}; sleep 0.5; echo ready; head -c1 >/dev/null");
    let terminal = start(&fixture, &script, "");
    assert_lacks(terminal.received(), "playground:");
    terminal.send("q");
    terminal.wait_for("taken out");

    let fixture = Fixture::ordinary();
    start(&fixture, &format!("echo ready; {plant}; read -r"), "").wait_for("taken out");
}

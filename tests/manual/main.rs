//! The manual page and the shell completions.
#![allow(clippy::disallowed_types, clippy::unwrap_used)]

use std::process::Command;

fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_manual_page_has_nested_commands_and_their_options_but_no_hidden_one() {
    let page = output(Command::new(env!("CARGO_BIN_EXE_playground")).arg("man"));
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

//! Prints a patch whose text an agent wrote.

use std::io::{self, IsTerminal, Write};

use clap::builder::styling::{AnsiColor, Style};

use crate::files::shown;

/// With control characters spelled out, so that none drives the terminal or hides a line.
pub(super) fn write_escaped(out: &mut impl Write, patch: &str) -> io::Result<()> {
    let no_colour = std::env::var_os("NO_COLOR").is_some_and(|it| !it.is_empty());
    let has_colour = io::stdout().is_terminal() && !no_colour;
    for line in patch.split_terminator('\n') {
        let style = if has_colour { style(line) } else { Style::new() };
        let escaped: Vec<_> = line.split('\t').map(shown).collect();
        writeln!(out, "{style}{}{style:#}", escaped.join("\t"))?;
    }
    Ok(())
}

fn style(line: &str) -> Style {
    match line.as_bytes() {
        [b'+', b'+', b'+', b' ', ..] | [b'-', b'-', b'-', b' ', ..] => Style::new().bold(),
        [b'+', ..] | [b'A', b' ', ..] => AnsiColor::Green.on_default(),
        [b'-', ..] | [b'D', b' ', ..] => AnsiColor::Red.on_default(),
        [b'[', ..] | [b'M', b' ', ..] => AnsiColor::Yellow.on_default(),
        [b'@', ..] => AnsiColor::Cyan.on_default(),
        _ => Style::new(),
    }
}

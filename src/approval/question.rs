//! What the agent chose, as text that can't drive a terminal or pass for something else.

use crate::policy::hosts::Target;

/// Letters by their category, and blank on the screen.
const HANGUL_FILLERS: [char; 4] = ['\u{115f}', '\u{1160}', '\u{3164}', '\u{ffa0}'];

/// On one line, with each character spelled out that drives a terminal, reorders text or is unseen.
pub(crate) fn visible(text: &str) -> String {
    spell_out(text, &[])
}

/// The same, but for line breaks and tabs.
pub(crate) fn visible_lines(text: &str) -> String {
    spell_out(text, &['\n', '\t'])
}

fn spell_out(text: &str, kept: &[char]) -> String {
    let mut shown = String::new();
    for letter in text.chars() {
        match letter {
            '"' | '\'' | '\\' => shown.push(letter),
            _ if kept.contains(&letter) => shown.push(letter),
            _ if HANGUL_FILLERS.contains(&letter) => shown.extend(letter.escape_unicode()),
            _ => shown.extend(letter.escape_debug()),
        }
    }
    shown
}

/// A host is always shown in ASCII, where a letter of another script can't pass for a Latin one.
pub(crate) fn look_alike_warning(target: &Target) -> Option<&'static str> {
    let is_international = target.host.to_string().split('.').any(|it| it.starts_with("xn--"));
    is_international
        .then_some("This name has letters outside ASCII (xn--), and may look like another.")
}

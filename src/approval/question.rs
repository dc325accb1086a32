//! How a request is put to the user. All that the agent chose is shown as text, and marked as its.

use super::Wanted;
use super::request::Details;
use crate::policy::hosts::Target;

/// A client may cut a longer message, and nobody may allow bytes that weren't shown.
const LONGEST_DIFF: usize = 8 << 10;
const MOST_DIFF_LINES: usize = 200;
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

/// For a client's dialog. `None` for a change that is too long to be shown there whole.
pub(super) fn for_a_dialog(details: &Details) -> Option<String> {
    let mut agents = format!("during: {}\n", visible(&details.command));
    agents.extend(details.reason.iter().map(|it| format!("reason: {}\n", visible(it))));
    let question = match &details.wanted {
        Wanted::Host(target) => format!(
            "Let the agent connect to {target}?\n{}It can then send there whatever it can read, \
             until this playground ends.",
            look_alike_warning(target).map(|it| format!("{it}\n")).unwrap_or_default(),
        ),
        Wanted::Change(change) => {
            let diff = visible_lines(&change.diff());
            if diff.len() > LONGEST_DIFF || diff.lines().count() > MOST_DIFF_LINES {
                return None;
            }
            agents += &format!("file: {}\n{diff}", visible(&details.wanted.to_string()));
            "Let the agent change a protected file?\nPrograms outside the sandbox may run what it \
             says. Exactly this change would be made."
                .to_owned()
        }
    };
    // Some clients render Markdown. Nothing in the text can close a longer fence.
    let longest_run = agents.split(|it| it != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    Some(format!(
        "{question}\n\nThe agent's own text, which may mislead:\n{fence}\n{agents}{fence}"
    ))
}

//! Words a request for a client's dialog. Clients cut what doesn't fit, some without a sign, and
//! nobody may allow what wasn't shown. So a request that wouldn't fit gets no dialog.

use super::question::{look_alike_warning, visible, visible_lines};
use super::request::Details;
use super::{Change, Wanted};
use crate::policy::hosts::Target;

const LONGEST_DIFF: usize = 8 << 10;
const MOST_DIFF_LINES: usize = 200;
/// What a terminal of 80 columns leaves for a row of the message, and for a field's value.
const COLUMNS: usize = 72;
const FIELD_COLUMNS: usize = 52;
const MOST_FIELDS: usize = 100;
/// Starts the rest of a line. No line of a diff starts so.
const CONTINUED: &str = "> ";

const ABOUT_A_HOST: &str =
    "It can then send there whatever it can read, until this playground ends.";
const ABOUT_A_FILE: &str = "Let the agent change a protected file? Programs outside may run it.";

/// How much of a question a client shows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum DialogRoom {
    Unknown,
    /// This many rows of the message, as plain text.
    Rows(usize),
    /// The same, and a list of fields that scrolls.
    RowsAndFields(usize),
}

#[derive(Clone)]
pub(crate) struct DialogText {
    pub(crate) message: String,
    /// To be shown as the values of fields, one each.
    pub(crate) rows: Vec<String>,
}

impl DialogText {
    pub(super) fn new(details: &Details, room: DialogRoom) -> Option<Self> {
        let plain = |message| Self { message, rows: Vec::new() };
        match (&details.wanted, room) {
            (_, DialogRoom::Unknown) => fenced(details).map(plain),
            (Wanted::Host(target), DialogRoom::Rows(most) | DialogRoom::RowsAndFields(most)) => {
                about_a_host(details, target, most).map(plain)
            }
            (Wanted::Change(change), DialogRoom::Rows(most)) => {
                let rows = rows_of(details, change, COLUMNS);
                let message = format!("{}\n{}", heading(&rows), rows.join("\n"));
                (message.lines().count() <= most).then(|| plain(message))
            }
            (Wanted::Change(change), DialogRoom::RowsAndFields(_)) => {
                let rows = rows_of(details, change, FIELD_COLUMNS);
                let message = heading(&rows) + "\nRead them to the end, and don't edit them.";
                (rows.len() <= MOST_FIELDS).then_some(Self { message, rows })
            }
        }
    }
}

/// With the count, so that a reader on a smaller screen can tell that some are missing.
fn heading(rows: &[String]) -> String {
    format!(
        "{ABOUT_A_FILE}\nThe {} rows below are the agent's own text, which may mislead.",
        rows.len()
    )
}

fn rows_of(details: &Details, change: &Change, columns: usize) -> Vec<String> {
    let mut rows = wrapped(&format!("file: {}", details.subject()), columns);
    rows.extend(at_most(1, wrapped(&format!("during: {}", details.command), columns)));
    rows.extend(change.diff().split_terminator('\n').flat_map(|line| wrapped(line, columns)));
    rows
}

/// The host and its warning are shown whole. The rest may be cut.
fn about_a_host(details: &Details, target: &Target, most: usize) -> Option<String> {
    let mut rows = wrapped(&format!("Let the agent connect to {target}?"), COLUMNS);
    rows.extend(look_alike_warning(target).map(String::from));
    let left = most.checked_sub(rows.len())?;
    let agents = match details.reason.as_ref().filter(|it| !it.is_empty()) {
        Some(reason) => format!("The agent's reason, which may mislead: {reason}"),
        None => format!("The agent's command: {}", details.command),
    };
    rows.extend(at_most(left, [vec![ABOUT_A_HOST.to_owned()], wrapped(&agents, COLUMNS)].concat()));
    Some(rows.join("\n"))
}

fn at_most(most: usize, mut rows: Vec<String>) -> Vec<String> {
    if rows.len() > most {
        rows.truncate(most);
        rows.last_mut().into_iter().for_each(|last| last.push('…'));
    }
    rows
}

/// Breaks the line here, as a client's own breaks would make the rows uncountable.
fn wrapped(line: &str, columns: usize) -> Vec<String> {
    let (mut rows, mut row, mut used) = (Vec::new(), String::new(), 0);
    for letter in visible(line).chars() {
        let width = if letter.is_ascii() { 1 } else { 2 };
        if used + width > columns {
            rows.push(std::mem::replace(&mut row, CONTINUED.to_owned()));
            used = CONTINUED.len();
        }
        row.push(letter);
        used += width;
    }
    rows.push(row);
    rows
}

/// For a client that may render Markdown.
fn fenced(details: &Details) -> Option<String> {
    let mut agents = format!("during: {}\n", visible(&details.command));
    agents.extend(details.reason.iter().map(|it| format!("reason: {}\n", visible(it))));
    let question = match &details.wanted {
        Wanted::Host(target) => {
            let warning = look_alike_warning(target).map(|it| format!("{it}\n"));
            format!(
                "Let the agent connect to {target}?\n{}{ABOUT_A_HOST}",
                warning.unwrap_or_default()
            )
        }
        Wanted::Change(change) => {
            let diff = visible_lines(&change.diff());
            let lines = diff.lines().count();
            if diff.len() > LONGEST_DIFF || lines > MOST_DIFF_LINES {
                return None;
            }
            agents += &format!("file: {}\n{diff}", visible(&details.wanted.to_string()));
            format!("{ABOUT_A_FILE}\nAccept only if you can see all {lines} lines of the diff.")
        }
    };
    // Nothing in the text can close a longer fence.
    let longest_run = agents.split(|it| it != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    Some(format!(
        "{question}\n\nThe agent's own text, which may mislead:\n{fence}\n{agents}{fence}"
    ))
}

//! The answer of `playground changes`, as one screen and as data.

use std::time::SystemTime;

use serde_json::{Value, json};

use super::activity::{Activity, Ran, Tally};
use crate::checkpoint::{CheckpointReport, Diff, Reference};
use crate::files::{shown, summary, timestamp};

/// The most lines of each of the short lists.
const SHORT_LIST: usize = 3;

pub(super) struct Review {
    pub(super) roots: Vec<String>,
    pub(super) state: String,
    /// From when the log was read.
    pub(super) since: SystemTime,
    pub(super) compared: Option<(Reference, Diff)>,
    pub(super) activity: Activity,
    /// The id and the subject of each request.
    pub(super) waiting: Vec<(String, String)>,
    /// This program, and what names the roots and the policy after a subcommand, for pasting.
    pub(super) program: String,
    pub(super) flags: String,
    pub(super) notes: Vec<String>,
}

impl Review {
    /// Fits in so many rows, if there are 24 or more. Only a command to paste may be wider than `columns`.
    pub(super) fn screen(&self, rows: usize, columns: usize) -> String {
        let Activity { hosts, refused, events, .. } = &self.activity;
        let pair = |(kind, subject): &(String, String)| format!("{kind} {subject}");
        let waiting = self.waiting.iter().map(|(id, subject)| format!("{subject} ({id})"));
        let ignored = self.compared.iter().flat_map(|(_, diff)| diff.ignored.lines());
        let ignored = flowed("Ignored:", ignored.collect(), columns);
        let mut below = [
            flowed("Hosts:", counted(hosts, String::clone), columns),
            flowed("Refused:", counted(refused, pair), columns),
            flowed("Waiting for `playground requests`:", waiting.collect(), columns),
            flowed("Also:", counted(events, pair), columns),
        ]
        .concat();
        below.extend(self.notes.iter().cloned());
        below.extend(self.undo().map(|undo| format!("To undo it all: {undo}")));

        let above = self.heading();
        let height = |line: &String| line.chars().count().div_ceil(columns);
        // One row is left for the prompt.
        let taken: usize = [&above, &ignored, &below].into_iter().flatten().map(height).sum();
        let left = rows.saturating_sub(taken + 1).max(6);
        let files = |most| self.compared.as_ref().map(|(_, it)| summary::grouped(it.lists(), most));
        let for_commands = (self.activity.commands.len() + 1).min(left / 2);
        let files = files(left - for_commands).unwrap_or_default();
        let commands = self.commands(left.saturating_sub(files.len()));
        let files = files.iter().map(|line| clipped(line, columns));
        let commands = commands.iter().map(|line| clipped(line, columns));
        let lines = above.into_iter().chain(files).chain(ignored).chain(commands).chain(below);
        lines.map(|line| line + "\n").collect()
    }

    fn heading(&self) -> Vec<String> {
        let roots = shown(&self.roots.join(", ")).into_owned();
        let looked = format!("Looked in the state {}.", shown(&self.state));
        let Some((reference, diff)) = &self.compared else {
            return vec![
                format!("No start was saved for {roots}, so its files can't be compared."),
                looked,
            ];
        };
        let what = if reference.is_start { "the start at " } else { "" };
        let since = format!(
            "since {what}{} ({})",
            timestamp(reference.micros / 1_000_000),
            reference.checkpoint
        );
        match diff.tally() {
            Some(tally) => vec![format!("{roots} {since}: {tally}")],
            None => vec![format!("No file has changed in {roots} {since}."), looked],
        }
    }

    /// The latest that fit in `most` lines, those that didn't succeed first.
    fn commands(&self, most: usize) -> Vec<String> {
        let Activity { commands, command_count, failed_count, .. } = &self.activity;
        let mut chosen: Vec<_> = commands.iter().enumerate().rev().collect();
        let room = most.saturating_sub(1);
        if let Some(older) = chosen.get_mut(room.div_ceil(2)..) {
            older.sort_by_key(|(_, ran)| ran.exit_code == Some(0));
        }
        chosen.truncate(room);
        chosen.sort_by_key(|(position, _)| *position);
        let heading = match (*command_count, *command_count - chosen.len() as u64) {
            (0, _) => "Commands: none in the audit log".to_owned(),
            (all, 0) => format!("Commands: {all}, of which {failed_count} failed"),
            (all, _) => {
                format!("Commands: {all}, of which {failed_count} failed (--json has more of them)")
            }
        };
        let line = |(_, ran): (usize, &Ran)| {
            let status = match ran.exit_code {
                _ if ran.timed_out => "timed out".to_owned(),
                Some(code) => format!("exit {code}"),
                None => "no exit".to_owned(),
            };
            format!("  {status:<9} {}", shown(ran.command.trim()))
        };
        [heading].into_iter().chain(chosen.into_iter().map(line)).collect()
    }

    fn undo(&self) -> Option<String> {
        let (reference, _) = self.compared.as_ref().filter(|(_, diff)| diff.tally().is_some())?;
        Some(format!("{} checkpoint restore {}{}", self.program, reference.checkpoint, self.flags))
    }

    pub(super) fn data(self, room: usize) -> Value {
        let undo = self.undo();
        let mut data = match self.compared {
            Some((_, diff)) => CheckpointReport::diff(diff, room).data,
            None => json!({ "checkpoint": null, "added": [], "changed": [], "removed": [] }),
        };
        let Activity { commands, command_count, hosts, refused, events, .. } = self.activity;
        let pairs = |tally: Tally<(String, String)>, kind: &str| -> Vec<Value> {
            let entry = |((what, subject), count)| json!({ kind: what, "subject": subject, "count": count });
            tally.counts.into_iter().map(entry).collect()
        };
        let hosts =
            hosts.counts.into_iter().map(|(host, count)| json!({ "host": host, "count": count }));
        let waiting =
            self.waiting.iter().map(|(id, subject)| json!({ "id": id, "subject": subject }));
        data["ignored"] = data.get("ignored").cloned().unwrap_or_else(|| json!([]));
        data["roots"] = self.roots.into();
        data["state"] = self.state.into();
        data["since"] = humantime::format_rfc3339_micros(self.since).to_string().into();
        data["commands"] = json!(commands);
        data["command_count"] = command_count.into();
        data["hosts"] = hosts.collect();
        data["refused"] = pairs(refused, "reason").into();
        data["waiting"] = waiting.collect();
        data["events"] = pairs(events, "action").into();
        data["notes"] = self.notes.into();
        data["undo"] = undo.into();
        data
    }
}

fn counted<K>(tally: &Tally<K>, name: impl Fn(&K) -> String) -> Vec<String> {
    let entry = |(key, count): (&K, &u64)| match count {
        1 => name(key).trim_end().to_owned(),
        _ => format!("{} ({count} times)", name(key).trim_end()),
    };
    let unlisted = tally.total - tally.counts.values().sum::<u64>();
    tally
        .counts
        .iter()
        .map(entry)
        .chain((unlisted > 0).then(|| format!("{unlisted} others")))
        .collect()
}

/// The items after `heading`, in a few lines, and how many found no room.
fn flowed(heading: &str, items: Vec<String>, columns: usize) -> Vec<String> {
    const FOR_THE_COUNT: usize = "; and 10000 more".len();
    let width = columns - FOR_THE_COUNT;
    let (mut lines, mut line) = (Vec::new(), heading.to_owned());
    for (position, item) in items.iter().enumerate() {
        let item = clipped(&shown(item), width - 3);
        let separator = if position == 0 { "" } else { ";" };
        if line.chars().count() + item.chars().count() + 2 <= width {
            line += &format!("{separator} {item}");
        } else if lines.len() + 1 < SHORT_LIST {
            lines.push(std::mem::replace(&mut line, format!("  {item}")) + separator);
        } else {
            line += &format!("; and {} more", items.len() - position);
            break;
        }
    }
    lines.extend((!items.is_empty()).then_some(line));
    lines
}

/// Leaves out the middle, as the end of a path or a command says as much as its start.
fn clipped(line: &str, columns: usize) -> String {
    let excess = line.chars().count().saturating_sub(columns);
    if excess == 0 {
        return line.to_owned();
    }
    let start = columns * 2 / 3;
    line.chars().take(start).chain(['…']).chain(line.chars().skip(start + excess + 1)).collect()
}

//! Results as text and as data, the same for the tools and the command line. Each is complete.

use serde_json::{Value, json};

use super::create::Created;
use super::diff::Diff;
use super::restore::{Preview, Restored, Touched};
use super::store::CheckpointRecord;
use super::{Number, Omissions};
use crate::files::{shown, size, summary, timestamp};
use crate::root::{escape, listed};

pub(crate) struct CheckpointReport {
    pub(crate) summary: String,
    /// A diff's lines, which follow the summary.
    pub(crate) patch: String,
    pub(crate) data: Value,
}

impl CheckpointReport {
    fn new(summary: String, data: Value) -> Self {
        Self { summary, patch: String::new(), data }
    }

    pub(crate) fn created(Created { record, left_out }: &Created, room: usize) -> Self {
        let summary = format!("Created checkpoint {} ({}).\n", record.number, extent(record));
        Self::new(summary, entry(record)).omitting(
            "left_out",
            "Left out, and never touched by a restore",
            left_out,
            room,
        )
    }

    /// As many of the newest as fit in `room`.
    pub(crate) fn listed(records: &[CheckpointRecord], room: usize) -> Self {
        let (mut summary, mut entries) = (String::new(), Vec::new());
        for record in records.iter().rev() {
            let label = shown(record.label.as_deref().unwrap_or_default());
            let line = format!(
                "{:<7} {}  {:<26} {label}",
                record.number,
                timestamp(record.created),
                extent(record)
            );
            // An entry takes about three times as much as data as it does as text.
            if summary.len() + line.len() > room / 3 {
                break;
            }
            summary += line.trim_end();
            summary.push('\n');
            entries.push(entry(record));
        }
        let cut = records.len() - entries.len();
        if records.is_empty() {
            summary += "No checkpoints.\n";
        } else if cut > 0 {
            summary +=
                &format!("[Cut: {cut} older checkpoints. They can still be used by id or label]\n");
        }
        Self::new(summary, json!({ "checkpoints": entries, "truncated": cut > 0 }))
    }

    pub(crate) fn diff(diff: Diff, room: usize) -> Self {
        let Diff { checkpoint, added, changed, removed, ignored, .. } = &diff;
        let mut summary = match (added.count, changed.count, removed.count) {
            (0, 0, 0) if ignored.total() == 0 => format!("No changes since {checkpoint}.\n"),
            (added, changed, removed) => format!(
                "Since {checkpoint}: {added} added, {changed} changed, {removed} removed.\n"
            ),
        };
        let mut truncated = diff.is_patch_cut;
        for (letter, paths) in [('A', added), ('M', changed), ('D', removed)] {
            summary.extend(paths.listed.iter().map(|path| format!("{letter} {}\n", shown(path))));
            truncated |= paths.count > paths.listed.len() as u64;
        }
        if truncated {
            summary += "[Cut: not every path or line fits in a reply. Name fewer in `paths` to see them]\n";
        }
        let mut data = json!({
            "checkpoint": checkpoint.to_string(),
            "added": added.listed,
            "changed": changed.listed,
            "removed": removed.listed,
            "counts": { "added": added.count, "changed": changed.count, "removed": removed.count },
            "diff": diff.patch,
            "truncated": truncated,
        });
        if ignored.total() > 0 {
            let (mut lines, mut entries, mut rest) = (String::new(), Vec::new(), ignored.total());
            for (line, (path, [added, changed, removed])) in ignored.lines().zip(&ignored.counts) {
                if lines.len() + line.len() > room / 20 {
                    break;
                }
                lines += &format!("  {line}\n");
                rest -= added + changed + removed;
                entries.push(
                    json!({ "path": path, "added": added, "changed": changed, "removed": removed }),
                );
            }
            summary += &format!("Ignored by git, and only counted:\n{lines}");
            if rest > 0 {
                summary += &format!("  and {rest} more files\n");
            }
            data["ignored"] = entries.into();
            data["counts"]["ignored"] = ignored.total().into();
        }
        Self { summary, patch: diff.patch, data }.omitting(
            "skipped",
            "Not compared",
            &diff.skipped,
            room,
        )
    }

    pub(crate) fn restored(restored: &Restored, room: usize) -> Self {
        let Restored { checkpoint, undo, touched, moved, skipped } = restored;
        let Touched { written, removed, .. } = touched;
        let mut summary =
            format!("Restored {checkpoint}: {written} put back, {removed} removed.\n");
        let mut moves = Vec::new();
        for (from, to) in moved {
            if summary.len() < room / 10 {
                summary += &format!("Moved {} back to {}.\n", listed(from), listed(to));
                moves.push(json!({ "from": escape(from), "to": escape(to) }));
            }
        }
        summary += &format!("To undo this, restore {undo} with the same paths.\n");
        let mut data = json!({
            "checkpoint": checkpoint.to_string(),
            "undo": undo.to_string(),
            "restored": written,
            "removed": removed,
        });
        if !moves.is_empty() {
            data["moved"] = moves.into();
        }
        Self::new(summary, data).naming(touched, room).omitting(
            "skipped",
            "Left as it is",
            skipped,
            room,
        )
    }

    pub(crate) fn previewed(
        Preview { checkpoint, touched, skipped }: &Preview,
        room: usize,
    ) -> Self {
        let Touched { written, removed, .. } = touched;
        let summary = format!(
            "Dry run, and nothing was changed. Restoring {checkpoint} would put back {written} and remove {removed}.\n"
        );
        let data = json!({
            "checkpoint": checkpoint.to_string(),
            "dry_run": true,
            "restored": written,
            "removed": removed,
        });
        Self::new(summary, data).naming(touched, room).omitting(
            "skipped",
            "Left as it is",
            skipped,
            room,
        )
    }

    fn naming(mut self, touched: &Touched, room: usize) -> Self {
        /// The room for each line of names, of which a model needs few.
        const BYTES_A_LINE: usize = 1024;
        /// Past this, a terminal has lost the line that says how to undo. The data has every name.
        const MOST_LINES: usize = 100;
        let Touched { names: [made, replaced, removed], warnings, .. } = touched;
        let fitting = |lines: &mut dyn Iterator<Item = &String>| -> Vec<String> {
            let mut bytes = 0;
            let fits = |line: &&String| {
                bytes += line.len() + 3;
                bytes <= room / 8
            };
            lines.take_while(fits).cloned().collect()
        };
        let warnings = fitting(&mut warnings.iter());
        let lines =
            summary::grouped([made, replaced, removed], (room / BYTES_A_LINE).clamp(4, MOST_LINES));
        self.summary.extend(warnings.iter().map(|warning| format!("[{warning}]\n")));
        self.summary.extend(fitting(&mut lines.iter()).into_iter().map(|line| line + "\n"));
        let (mut restored, removed) =
            (fitting(&mut replaced.iter().chain(made)), fitting(&mut removed.iter()));
        restored.sort_unstable();
        self.data["truncated"] =
            (((restored.len() + removed.len()) as u64) < touched.written + touched.removed).into();
        self.data["restored_paths"] = restored.into();
        self.data["removed_paths"] = removed.into();
        self.data["warnings"] = warnings.into();
        self
    }

    /// `summary` and `data` say what was deleted, and this adds what wasn't.
    pub(crate) fn partly_deleted(
        summary: String,
        data: Value,
        kept: &Omissions,
        room: usize,
    ) -> Self {
        Self::new(summary, data).omitting("kept", "Not deleted", kept, room)
    }

    pub(crate) fn removed(numbers: &[Number]) -> Self {
        let ids: Vec<_> = numbers.iter().map(Number::to_string).collect();
        let summary = if ids.is_empty() {
            "No checkpoints.\n".into()
        } else {
            format!("Removed {}.\n", ids.join(", "))
        };
        Self::new(summary, json!({ "removed": ids }))
    }

    fn omitting(mut self, key: &str, heading: &str, omissions: &Omissions, room: usize) -> Self {
        let (mut lines, mut entries) = (String::new(), Vec::new());
        for (path, reason) in &omissions.listed {
            let line = format!("  {} ({reason})\n", listed(path));
            if lines.len() + line.len() > room / 10 {
                break;
            }
            lines += &line;
            entries.push(json!({ "path": escape(path), "reason": reason.to_string() }));
        }
        if omissions.count > 0 {
            self.summary += &format!("{heading}:\n{lines}");
        }
        if let more @ 1.. = omissions.count - entries.len() as u64 {
            self.summary += &format!("  and {more} more\n");
        }
        self.data[key] = entries.into();
        self.data[format!("{key}_count")] = omissions.count.into();
        self
    }
}

fn entry(record: &CheckpointRecord) -> Value {
    let mut entry = json!({
        "checkpoint": record.number.to_string(),
        "created": timestamp(record.created),
        "automatic": record.automatic,
        "files": record.files,
        "bytes": record.bytes,
    });
    if let Some(label) = &record.label {
        entry["label"] = label.as_str().into();
    }
    if !record.exactly.is_empty() {
        entry["only_count"] = record.exactly.len().into();
    } else if let Some(scope) = &record.scope {
        entry["only"] = escape(scope).into();
    }
    entry
}

fn extent(record: &CheckpointRecord) -> String {
    let only = record.scope.as_ref().map(|scope| match record.exactly.len() {
        0 | 1 => format!("only {}: ", listed(scope)),
        count => format!("only {count} paths: "),
    });
    let plural = if record.files == 1 { "" } else { "s" };
    format!("{}{} file{plural}, {}", only.unwrap_or_default(), record.files, size(record.bytes))
}

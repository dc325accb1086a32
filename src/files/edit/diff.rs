//! What an edit changed, as a fenced unified diff.

use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use similar::TextDiff;

use super::find::lines;
use crate::files::text::{add_notice, clip};
use crate::root::listed;

const CONTEXT: usize = 4;
/// Past this, the diff settles for a longer answer.
const TIME_LIMIT: Duration = Duration::from_millis(200);
const MAX_COMPARED_LINES: usize = 100_000;

pub(super) fn fenced(path: &Path, old: &[u8], new: &[u8], room: usize) -> String {
    let path = listed(path);
    let rule = "=".repeat(67);
    let mut diff = format!("Index: {path}\n{rule}\n--- {path}\toriginal\n+++ {path}\tmodified\n");
    let mut complete = add_hunks(&mut diff, old, new, room);

    // A fence outgrows every run of backticks inside it, and there are two.
    let fence_length = |it: &str| it.split(|c| c != '`').map(str::len).fold(2, usize::max) + 1;
    while diff.len() + 2 * fence_length(&diff) > room && !diff.is_empty() {
        let fitting = clip(&diff, (diff.len() - diff.len() / 8 - 1).min(room));
        diff.truncate(fitting.rfind('\n').map_or(0, |end| end + 1));
        complete = false;
    }
    let fence = "`".repeat(fence_length(&diff));
    let mut text = format!("{fence}diff\n{diff}{fence}\n\n");
    if !complete {
        let notice = "Cut: the diff is too large for a reply (limits.reply), but the edits are not \
                      affected. read_text_file shows the file";
        add_notice(&mut text, notice);
    }
    text
}

/// Whether all hunks were added.
fn add_hunks(diff: &mut String, old: &[u8], new: &[u8], room: usize) -> bool {
    let (skipped, old, new) = without_common_ends(old, new);
    let split =
        |text| lines(text).take(MAX_COMPARED_LINES + 1).map(String::from_utf8_lossy).collect();
    let (old, new): (Vec<_>, Vec<_>) = (split(old), split(new));
    if old.len().max(new.len()) > MAX_COMPARED_LINES {
        return false;
    }
    let [old, new] =
        [&old, &new].map(|lines| lines.iter().map(AsRef::as_ref).collect::<Vec<&str>>());
    let compared = TextDiff::configure().timeout(TIME_LIMIT).diff_slices(&old, &new);
    let span = |lines: Range<usize>| {
        format!("{},{}", skipped + lines.start + usize::from(!lines.is_empty()), lines.len())
    };
    for hunk in compared.grouped_ops(CONTEXT) {
        let (Some(first), Some(last)) = (hunk.first(), hunk.last()) else { continue };
        let before = span(first.old_range().start..last.old_range().end);
        let after = span(first.new_range().start..last.new_range().end);
        diff.push_str(&format!("@@ -{before} +{after} @@\n"));
        for change in hunk.iter().flat_map(|op| compared.iter_changes(op)) {
            let line: &str = change.value();
            let end = if line.ends_with('\n') { "" } else { "\n\\ No newline at end of file\n" };
            diff.push_str(&format!("{}{line}{end}", change.tag()));
            if diff.len() > room {
                return false;
            }
        }
    }
    true
}

/// Both texts from just before their first difference to just after their last, and how many
/// lines come before. A small edit to a large file then makes a small comparison.
fn without_common_ends<'a>(old: &'a [u8], new: &'a [u8]) -> (usize, &'a [u8], &'a [u8]) {
    let same = |(one, other): &(&[u8], &[u8])| one == other;
    let leading = lines(old).zip(lines(new)).take_while(same).count().saturating_sub(CONTEXT);
    let start: usize = lines(old).take(leading).map(<[u8]>::len).sum();
    let (old, new) = (&old[start..], &new[start..]);
    let trailing = lines(old).rev().zip(lines(new).rev()).take_while(same).count();
    // Twice the context, as repeated lines let a change slide forward into the common end.
    let dropped = lines(old).rev().take(trailing.saturating_sub(2 * CONTEXT));
    let end: usize = dropped.map(<[u8]>::len).sum();
    (leading, &old[..old.len() - end], &new[..new.len() - end])
}

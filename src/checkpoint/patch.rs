//! One file's part of a unified diff.

use std::time::Instant;

use similar::TextDiff;

/// Larger files are only said to differ.
pub(crate) const MAX_COMPARED_BYTES: u64 = 1 << 20;

/// Past the `deadline`, it settles for longer hunks.
pub(crate) fn of_file(labels: [&str; 2], old: &[u8], new: &[u8], deadline: Instant) -> String {
    let [old_label, new_label] = labels;
    let [old_text, new_text] = [old, new].map(|bytes| encoding_rs::UTF_8.decode(bytes).0);
    if old_text.contains('\0') || new_text.contains('\0') {
        format!("Binary files {old_label} and {new_label} differ\n")
    } else if old_text == new_text && old != new {
        format!(
            "Files {old_label} and {new_label} differ only in their encoding, or in bytes that aren't UTF-8\n"
        )
    } else {
        let lines = TextDiff::configure().deadline(deadline).diff_lines(&*old_text, &*new_text);
        format!("--- {old_label}\n+++ {new_label}\n{}", lines.unified_diff())
    }
}

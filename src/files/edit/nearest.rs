//! The lines that a failed edit most likely meant.

use super::find::lines;
use crate::files::Progress;

const COMPARED_BYTES: usize = 160;
const MAX_SHOWN_LINES: usize = 12;
/// Below this share of common letter pairs, a line is not worth showing.
const MIN_LIKENESS: f64 = 0.3;
const MAX_COMPARED_LINES: usize = 200_000;

/// The rest of the sentence "could not find oldText".
pub(super) fn describe(text: &[u8], old: &str, progress: &Progress) -> String {
    let opening = |line: &[u8]| {
        String::from_utf8_lossy(&line[..line.len().min(COMPARED_BYTES)]).trim_end().to_owned()
    };
    // The longest line is the likeliest to be unique.
    let quoted = lines(old.as_bytes()).take(MAX_SHOWN_LINES).enumerate();
    let (above, anchor) =
        quoted.max_by_key(|(_, line)| line.trim_ascii().len()).unwrap_or_default();
    let anchor = opening(anchor);
    let mut best = (MIN_LIKENESS, None);
    for (index, line) in lines(text).take(MAX_COMPARED_LINES).enumerate() {
        if progress.advance(1).is_err() {
            break;
        }
        let likeness = strsim::sorensen_dice(&anchor, &opening(line));
        if likeness > best.0 {
            best = (likeness, Some(index));
        }
    }
    let Some(index) = best.1 else { return ", nor anything like it".to_owned() };
    let height = lines(old.as_bytes()).count().min(MAX_SHOWN_LINES) + 2;
    let shown = lines(text).zip(1..).skip(index.saturating_sub(above + 1)).take(height);
    let shown: String =
        shown.map(|(line, number): (_, usize)| format!("\n{number}: {}", opening(line))).collect();
    format!(". The nearest lines are:{shown}")
}

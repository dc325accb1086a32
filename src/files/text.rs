//! The pieces of text that replies share.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::fmt::Display;
use std::time::{Duration, UNIX_EPOCH};

use crate::root::{escape, listed, without_controls};

/// The end of the year 9999, past which RFC 3339 has no spelling.
pub(super) const LAST_SECOND: u64 = 253_402_300_799;

/// Text on one line, such as a path that the agent typed. For a name from the filesystem, use
/// [`listed`].
pub(crate) fn shown(text: &(impl AsRef<OsStr> + ?Sized)) -> Cow<'_, str> {
    without_controls(text.as_ref().to_str().map_or_else(|| escape(text), Cow::from))
}

pub(crate) fn size(bytes: u64) -> String {
    let exponent = (bytes.max(1).ilog2() / 10).min(4);
    let unit = ["B", "KB", "MB", "GB", "TB"][exponent as usize];
    if exponent == 0 {
        return format!("{bytes} {unit}");
    }
    // In integers, since `{:.2}` rounds a half to even and the reference server rounds it up.
    let hundredths = (u128::from(bytes) * 200 / (1 << (10 * exponent))).div_ceil(2);
    format!("{}.{:02} {unit}", hundredths / 100, hundredths % 100)
}

/// Seconds since 1970, as `2030-01-31T08:00:00Z`.
pub(crate) fn timestamp(seconds: u64) -> String {
    let time = UNIX_EPOCH + Duration::from_secs(seconds.min(LAST_SECOND));
    humantime::format_rfc3339_seconds(time).to_string()
}

/// At most the first `bytes` of `text`.
pub(super) fn clip(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

/// Appends a remark of ours, on a line of its own and in brackets.
pub(super) fn add_notice(text: &mut String, notice: impl Display) {
    if !text.is_empty() && !text.ends_with('\n') {
        text.push('\n');
    }
    text.push_str(&format!("[{notice}]"));
}

/// Appends `line` unless that would take `text` past `room`.
pub(super) fn add_line(text: &mut String, line: &[&str], room: usize) -> bool {
    let fits = text.len() + line.iter().map(|part| part.len()).sum::<usize>() < room;
    if fits {
        if !text.is_empty() {
            text.push('\n');
        }
        text.extend(line.iter().copied());
    }
    fits
}

/// What a search couldn't look into: how many, and the first of them.
#[derive(Default)]
pub(super) struct Unsearched {
    count: usize,
    first: Option<String>,
}

impl Unsearched {
    pub(super) fn add(&mut self, path: &std::path::Path, cause: impl Display) {
        self.count += 1;
        self.first.get_or_insert_with(|| format!("{} ({cause})", clip(&listed(path), 120)));
    }

    pub(super) fn merge(&mut self, other: Self) {
        self.count += other.count;
        self.first = self.first.take().or(other.first);
    }

    pub(super) fn report(&self, text: &mut String) {
        if let Some(first) = &self.first {
            let (count, first) = (self.count, clip(first, 220));
            add_notice(text, format_args!("{count} could not be searched, such as {first}"));
        }
    }
}

//! Where an edit's `oldText` is. Each way of looking takes linear time.

use std::ops::Range;

use memchr::memmem;

use crate::files::edit_error::MAX_MATCHES;

/// How many matches of an ambiguous edit are named.
const NAMED_MATCHES: usize = 10;

/// How loosely the text had to be read for it to match.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum MatchKind {
    /// `oldText` spells out its carriage returns, and they are there.
    Bytes,
    /// With CRLF and LF taken as the same.
    Endings,
    /// Whole lines, without their outer whitespace.
    Lines,
}

/// The matches of the strictest kind that has any. Unless `all` are wanted they may overlap, since
/// `aa` is no less ambiguous in `aaa` for that.
pub(super) fn find(text: &[u8], old: &str, all: bool) -> (MatchKind, Vec<Range<usize>>) {
    if old.contains('\r') {
        let found: Vec<_> = occurrences(text, old.as_bytes(), all, 0).collect();
        if !found.is_empty() {
            return (MatchKind::Bytes, found);
        }
    }
    let old = old.replace("\r\n", "\n");
    match by_endings(text, old.as_bytes(), all) {
        found if found.is_empty() => (MatchKind::Lines, by_lines(text, &old, all)),
        found => (MatchKind::Endings, found),
    }
}

/// `shared` bytes at the end of one occurrence may begin the next.
fn occurrences<'a>(
    text: &'a [u8],
    needle: &'a [u8],
    all: bool,
    shared: usize,
) -> impl Iterator<Item = Range<usize>> + 'a {
    let finder = memmem::Finder::new(needle);
    let (step, most) =
        if all { (needle.len() - shared, MAX_MATCHES + 1) } else { (1, NAMED_MATCHES) };
    let mut from = 0;
    let next = move || {
        let start = from + finder.find(text.get(from..)?)?;
        from = start + step;
        Some(start..start + needle.len())
    };
    std::iter::from_fn(next).take(most)
}

fn by_endings(text: &[u8], old: &[u8], all: bool) -> Vec<Range<usize>> {
    let mut plain = Vec::with_capacity(text.len());
    // Where in `plain` a line feed has lost its carriage return.
    let mut dropped = Vec::new();
    let mut copied = 0;
    for at in memmem::find_iter(text, b"\r\n") {
        plain.extend_from_slice(&text[copied..at]);
        dropped.push(plain.len());
        copied = at + 1;
    }
    plain.extend_from_slice(&text[copied..]);
    let original = |at: usize| at + dropped.partition_point(|feed| *feed < at);
    occurrences(&plain, old, all, 0).map(|it| original(it.start)..original(it.end)).collect()
}

fn by_lines(text: &[u8], old: &str, all: bool) -> Vec<Range<usize>> {
    if old.trim_ascii().is_empty() {
        return Vec::new();
    }
    let (trimmed, needle) = (trimmed_lines(text), trimmed_lines(old.as_bytes()));
    let height = memchr::memchr_iter(b'\n', &needle).count() - 1;
    // Both run through the same lines, one in the trimmed text and one in the real one.
    let mut starts = memchr::memchr_iter(b'\n', &trimmed).zip(line_starts(text));
    let found = occurrences(&trimmed, &needle, all, 1).filter_map(|found| {
        let (_, start) = starts.find(|(at, _)| *at == found.start)?;
        let length: usize = lines(&text[start..]).take(height).map(<[u8]>::len).sum();
        let matched = &text[start..start + length];
        Some(
            start..start + if old.ends_with('\n') { length } else { split_ending(matched).0.len() },
        )
    });
    found.collect()
}

/// Each line without its outer whitespace, between line feeds.
fn trimmed_lines(text: &[u8]) -> Vec<u8> {
    let mut trimmed = vec![b'\n'];
    for line in lines(text) {
        trimmed.extend_from_slice(line.trim_ascii());
        trimmed.push(b'\n');
    }
    trimmed
}

fn line_starts(text: &[u8]) -> impl Iterator<Item = usize> {
    [0].into_iter().chain(memchr::memchr_iter(b'\n', text).map(|at| at + 1))
}

/// With their endings.
pub(super) fn lines(text: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> + Clone {
    text.split_inclusive(|byte| *byte == b'\n')
}

/// What comes before the last line ending, and that ending if there is one.
pub(super) fn split_ending(text: &[u8]) -> (&[u8], &[u8]) {
    let body = text.strip_suffix(b"\r\n").or_else(|| text.strip_suffix(b"\n")).unwrap_or(text);
    text.split_at(body.len())
}

pub(super) fn line_number(text: &[u8], at: usize) -> usize {
    memchr::memchr_iter(b'\n', &text[..at]).count() + 1
}

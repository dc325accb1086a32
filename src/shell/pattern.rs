//! `until`: a regular expression that is looked for in a job's output as it comes.

use anstream::adapter::StripStr;
use grep_matcher::Matcher;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};

use super::ShellError;
use super::output::OutputStream;

const MAX_PATTERN: usize = 1024;
const MAX_COMPILED: usize = 1 << 20;
/// How far back a match may start in a stream, before the text that has just come.
const LONGEST_MATCH: usize = 16 << 10;

pub(crate) struct Pattern {
    matcher: RegexMatcher,
    streams: [Recent; 2],
}

/// The end of one stream, without escape sequences, and with LF for a terminal's CRLF.
#[derive(Default)]
struct Recent {
    escapes: StripStr,
    text: String,
    /// Where a match may start. What comes before shows `^` and `\b` that this is not the start.
    start: usize,
}

impl Pattern {
    pub(crate) fn new(pattern: &str) -> Result<Self, ShellError> {
        if pattern.len() > MAX_PATTERN {
            return Err(ShellError::TooLong { argument: "until", limit: MAX_PATTERN });
        }
        let matcher = RegexMatcherBuilder::new()
            .multi_line(true)
            .crlf(true)
            .line_terminator(None)
            .size_limit(MAX_COMPILED)
            .dfa_size_limit(MAX_COMPILED)
            .build(pattern)
            .map_err(|error| ShellError::BadPattern { cause: error.to_string() })?;
        Ok(Self { matcher, streams: Default::default() })
    }

    /// Whether the stream matches, now that `text` has come.
    pub(super) fn matches_with(&mut self, source: OutputStream, text: &str) -> bool {
        let recent = &mut self.streams[source as usize];
        recent.text.extend(recent.escapes.strip_next(text));
        recent.text = recent.text.replace("\r\n", "\n");
        let found = self.matcher.find_at(recent.text.as_bytes(), recent.start);
        let excess = recent.text.len().saturating_sub(LONGEST_MATCH);
        if excess > 0 {
            recent.text.drain(..recent.text.floor_char_boundary(excess));
            recent.start = recent.text.ceil_char_boundary(1);
        }
        matches!(found, Ok(Some(_)))
    }
}

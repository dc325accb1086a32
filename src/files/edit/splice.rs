//! Putting an edit's `newText` in, with the file's own line endings and indentation.

use std::ops::Range;

use encoding_rs::Encoding;

use super::find::{MatchKind, find, line_number, lines, split_ending};
use super::{encoding, nearest};
use crate::files::Progress;
use crate::files::edit_error::{EditError, MAX_FILE_BYTES, MAX_MATCHES};
use crate::files::text::add_notice;

/// How many different indentations of a match are carried over to its replacement.
const MAX_INDENTS: usize = 64;

#[derive(Clone, Debug, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Edit {
    pub(crate) old_text: String,
    pub(crate) new_text: String,
    #[serde(default)]
    pub(crate) replace_all: bool,
}

/// The contents of a file after `edits`.
pub(in crate::files) fn apply(
    file: &[u8],
    edits: &[Edit],
    notices: &mut String,
    progress: &Progress,
) -> Result<Vec<u8>, EditError> {
    if encoding::is_wide(file) {
        return Err(EditError::Utf16);
    }
    let (bom, text) = file.split_at(Encoding::for_bom(file).map_or(0, |(_, length)| length));
    let mut text = text.to_vec();
    for (edit, number) in edits.iter().zip(1..) {
        progress.advance_bytes(text.len() + 1024).map_err(|_| EditError::Cancelled)?;
        text = apply_one(&text, edit, number, notices, progress)?;
    }
    Ok([bom, &text].concat())
}

fn apply_one(
    text: &[u8],
    edit: &Edit,
    number: usize,
    notices: &mut String,
    progress: &Progress,
) -> Result<Vec<u8>, EditError> {
    if edit.old_text.is_empty() {
        return Err(EditError::Empty(number));
    }
    let searchable = encoding::searchable(text);
    let (kind, matches) = find(&searchable, &edit.old_text, edit.replace_all);
    let is_inside_characters = *searchable != *text
        && find(text, &edit.old_text, edit.replace_all).1.len() > matches.len();
    let is_utf8 = str::from_utf8(text).is_ok();
    match matches.len() {
        0 if !is_utf8 && edit.old_text.contains(char::REPLACEMENT_CHARACTER) => {
            return Err(EditError::Undecodable(number));
        }
        0 if is_inside_characters => return Err(EditError::InsideCharacter(number)),
        0 => {
            let nearest = nearest::describe(text, &edit.old_text, progress);
            return Err(EditError::NoMatch { edit: number, nearest });
        }
        2.. if !edit.replace_all => {
            let lines = matches.iter().map(|it| line_number(text, it.start).to_string());
            let lines = lines.collect::<Vec<_>>().join(", ");
            return Err(EditError::Ambiguous { edit: number, lines });
        }
        count if count > MAX_MATCHES => return Err(EditError::TooManyMatches(number)),
        _ => {}
    }
    if !edit.new_text.is_ascii() && !encoding::is_mostly_utf8(text) {
        return Err(EditError::MixedEncodings(number));
    }

    if is_inside_characters && notices.is_empty() {
        let notice = "The file is not UTF-8. Where oldText may be part of a character in its \
                      encoding (Shift-JIS, GBK, Big5 or the like), it was left";
        add_notice(notices, notice);
    }

    let mut result = Vec::with_capacity(text.len());
    let mut copied = 0;
    let mut endings = Endings { text, next_feed: None };
    for Range { start, end } in matches {
        result.extend_from_slice(&text[copied..start]);
        let (matched, new) = (&text[start..end], edit.new_text.as_bytes());
        match kind {
            MatchKind::Bytes => result.extend_from_slice(new),
            MatchKind::Endings => put(&mut result, new, matched, endings.at(start)),
            MatchKind::Lines => {
                put(&mut result, &reindented(edit, matched)?, matched, endings.at(start))
            }
        }
        copied = end;
        if result.len() + (text.len() - copied) > MAX_FILE_BYTES {
            return Err(EditError::TooLarge);
        }
    }
    result.extend_from_slice(&text[copied..]);
    Ok(result)
}

/// The line ending in use at each of a rising series of positions.
struct Endings<'a> {
    text: &'a [u8],
    /// The first line feed from the last position on, or the text's length, and the ending in use.
    next_feed: Option<(usize, &'a [u8])>,
}

impl<'a> Endings<'a> {
    fn at(&mut self, position: usize) -> &'a [u8] {
        if let Some((_, ending)) = self.next_feed.filter(|(feed, _)| *feed >= position) {
            return ending;
        }
        let next = memchr::memchr(b'\n', &self.text[position..]).map(|at| position + at);
        let feed = next.or_else(|| memchr::memrchr(b'\n', self.text));
        let ending = feed.map_or(&b"\n"[..], |feed| split_ending(&self.text[..=feed]).1);
        self.next_feed = Some((next.unwrap_or(self.text.len()), ending));
        ending
    }
}

/// Appends `new`, each of whose bare line feeds becomes the ending of the line that it replaces.
fn put<'a>(result: &mut Vec<u8>, new: &[u8], matched: &'a [u8], mut ending: &'a [u8]) {
    let mut replaced = lines(matched).map(|line| split_ending(line).1).filter(|it| !it.is_empty());
    for (body, given) in lines(new).map(split_ending) {
        ending = replaced.next().unwrap_or(ending);
        result.extend_from_slice(body);
        result.extend_from_slice(if given == b"\n" { ending } else { given });
    }
}

/// `newText`, with each indentation that `oldText` got wrong put right in the same way.
fn reindented(edit: &Edit, matched: &[u8]) -> Result<Vec<u8>, EditError> {
    let (old, new) = (edit.old_text.as_bytes(), edit.new_text.as_bytes());
    let pairs = || lines(old).zip(lines(matched)).map(|(old, real)| indent(old).zip(indent(real)));
    let mut corrections: Vec<(&[u8], &[u8])> = Vec::new();
    for pair in pairs().flatten() {
        if corrections.len() < MAX_INDENTS
            && corrections.iter().all(|(quoted, _)| *quoted != pair.0)
        {
            corrections.push(pair);
        }
    }
    let line_for_line = lines(old).count() == lines(new).count();
    let mut counterparts = pairs().filter(|_| line_for_line);
    let mut result = Vec::new();
    for line in lines(new) {
        let counterpart = counterparts.next().flatten();
        let correction = indent(line).and_then(|own| {
            let fitting = corrections.iter().copied().filter(|(quoted, _)| own.starts_with(quoted));
            let same = counterpart.filter(|(quoted, _)| *quoted == own);
            same.or_else(|| fitting.max_by_key(|(quoted, _)| quoted.len()))
        });
        let (quoted, real) = correction.unwrap_or_default();
        result.extend_from_slice(real);
        result.extend_from_slice(&line[quoted.len()..]);
        if result.len() > MAX_FILE_BYTES {
            return Err(EditError::TooLarge);
        }
    }
    Ok(result)
}

/// A blank line has none.
fn indent(line: &[u8]) -> Option<&[u8]> {
    let rest = line.trim_ascii_start();
    (!rest.is_empty()).then(|| &line[..line.len() - rest.len()])
}

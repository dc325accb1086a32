//! A request's path, in the one reading that every server gives it.
//!
//! Servers differ on how often they decode, what separates segments and where a path ends. A rule
//! can't know which it faces, so a path that two of them could read differently is an error.

use unicode_normalization::UnicodeNormalization;

/// How [`UrlPath::decoded`] spells a slash inside a segment. No other `%XX` is left there.
pub(super) const INNER_SLASH: &str = "%2F";

/// What the path has that makes it ambiguous.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Ambiguity {
    #[error("no leading slash")]
    Relative,
    #[error("an empty segment")]
    EmptySegment,
    #[error("a `..` that climbs above the top")]
    AboveTheTop,
    #[error("dots in disguise")]
    Dots,
    #[error("a broken or doubled `%` escape")]
    Escape,
    #[error("bytes that aren't UTF-8")]
    Encoding,
    #[error("a backslash, a `;`, a control character or the look-alike of a slash")]
    Separator,
}

#[derive(Debug)]
pub(crate) struct UrlPath {
    /// For the origin: with no dot segment, and no escape of a letter or digit (RFC 3986, 6.2.2).
    pub(crate) sent: String,
    /// For the rules.
    pub(crate) decoded: String,
}

impl UrlPath {
    pub(crate) fn parse(path: &str) -> Result<Self, Ambiguity> {
        let mut rest = path.strip_prefix('/').ok_or(Ambiguity::Relative)?.split('/').peekable();
        let mut kept = Vec::new();
        while let Some(segment) = rest.next() {
            match segment {
                ".." => drop(kept.pop().ok_or(Ambiguity::AboveTheTop)?),
                "." => {}
                "" if rest.peek().is_none() => {}
                _ => {
                    kept.push(read_segment(segment)?);
                    continue;
                }
            }
            // As the last, each of these leaves a final slash.
            kept.extend(rest.peek().is_none().then(Default::default));
        }
        let (sent, decoded): (Vec<String>, Vec<String>) = kept.into_iter().unzip();
        Ok(Self {
            sent: format!("/{}", sent.join("/")),
            decoded: format!("/{}", decoded.join("/")),
        })
    }
}

/// Gives the segment to send, and its meaning.
fn read_segment(segment: &str) -> Result<(String, String), Ambiguity> {
    let mut pieces = segment.split('%');
    let mut sent = pieces.next().unwrap_or_default().to_owned();
    let mut decoded = sent.clone().into_bytes();
    for piece in pieces {
        let byte = escaped_byte(piece).ok_or(Ambiguity::Escape)?;
        let (digits, rest) = piece.split_at(2);
        match byte {
            b'.' => return Err(Ambiguity::Dots),
            _ if byte.is_ascii_alphanumeric() || b"-_~".contains(&byte) => sent.push(byte.into()),
            _ => sent.extend(["%", digits]),
        }
        sent.push_str(rest);
        decoded.push(byte);
        decoded.extend(rest.bytes());
    }
    let decoded = String::from_utf8(decoded).map_err(|_| Ambiguity::Encoding)?;
    decoded.split('/').try_for_each(check_name)?;
    Ok((sent, decoded.replace('/', INNER_SLASH)))
}

fn check_name(name: &str) -> Result<(), Ambiguity> {
    // Some servers fold full-width dots and slashes into plain ones.
    let name: String = name.nfkc().collect();
    // One that decodes first and parses then ends the path here. Windows drops final spaces.
    let stem = name.split(['?', '#']).next().unwrap_or_default().trim();
    let is_an_escape = |rest: &str| escaped_byte(rest.trim_start_matches(['u', 'U'])).is_some();
    if name.is_empty() {
        Err(Ambiguity::EmptySegment)
    } else if name.contains(|it: char| it.is_control() || "/\\;".contains(it)) {
        Err(Ambiguity::Separator)
    } else if name.split('%').skip(1).any(is_an_escape) {
        Err(Ambiguity::Escape)
    } else if stem.starts_with('.') && stem.trim_matches(['.', ' ']).is_empty() {
        Err(Ambiguity::Dots)
    } else {
        Ok(())
    }
}

/// The byte that the first two characters after a `%` spell.
fn escaped_byte(text: &str) -> Option<u8> {
    let digits = text.get(..2).filter(|it| it.bytes().all(|it| it.is_ascii_hexdigit()))?;
    u8::from_str_radix(digits, 16).ok()
}

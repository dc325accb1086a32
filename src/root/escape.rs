//! A spelling in UTF-8 for any file name, since JSON can carry no other.
//!
//! A byte that isn't UTF-8 is `\xE9`. A backslash that would read as the start of such an escape is
//! `\x5C`, so that no two names share a spelling. Digits are in upper case: systemd's names, which
//! have `\x2d` and `\xc3` in them, stay as they are.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

pub(crate) fn escape(name: &(impl AsRef<OsStr> + ?Sized)) -> Cow<'_, str> {
    if let Some(plain) = name.as_ref().to_str().filter(|it| !it.contains('\\')) {
        return plain.into();
    }
    let mut text = String::new();
    for chunk in name.as_ref().as_bytes().utf8_chunks() {
        for (at, letter) in chunk.valid().char_indices() {
            match escaped_byte(&chunk.valid().as_bytes()[at..]) {
                Some(_) => text.push_str("\\x5C"),
                None => text.push(letter),
            }
        }
        text.extend(chunk.invalid().iter().map(|byte| format!("\\x{byte:02X}")));
    }
    text.into()
}

pub(crate) fn unescape(typed: &(impl AsRef<OsStr> + ?Sized)) -> Cow<'_, OsStr> {
    let mut rest = typed.as_ref().as_bytes();
    if !rest.contains(&b'\\') {
        return typed.as_ref().into();
    }
    let mut name = Vec::new();
    while let Some(first) = rest.first() {
        let (byte, length) = escaped_byte(rest).map_or((*first, 1), |byte| (byte, 4));
        name.push(byte);
        rest = &rest[length..];
    }
    OsString::from_vec(name).into()
}

/// No escape stands for a slash, a dot or a NUL, so unescaping never changes a path's structure.
fn escaped_byte(text: &[u8]) -> Option<u8> {
    match text {
        [b'\\', b'x', b'5', b'C', ..] => Some(b'\\'),
        [b'\\', b'x', b'8' | b'9' | b'A'..=b'F', b'0'..=b'9' | b'A'..=b'F', ..] => {
            u8::from_str_radix(str::from_utf8(&text[2..4]).ok()?, 16).ok()
        }
        _ => None,
    }
}

/// A name from the filesystem, as a listing shows it: a line break in it must not pass for another
/// entry.
pub(crate) fn listed(name: &(impl AsRef<OsStr> + ?Sized)) -> Cow<'_, str> {
    without_controls(escape(name))
}

pub(crate) fn without_controls(text: Cow<'_, str>) -> Cow<'_, str> {
    if !text.contains(char::is_control) {
        return text;
    }
    let escape = |it: char| if it.is_control() { it.escape_default().collect() } else { vec![it] };
    text.chars().flat_map(escape).collect::<String>().into()
}

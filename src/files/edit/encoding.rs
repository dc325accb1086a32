//! Keeps an edit from matching a part of a character, in a file that isn't UTF-8.
//!
//! In Shift-JIS, GBK and Big5 a character's second byte can be any from 0x40 up, so `83 41` is one
//! character and has no `A` in it. A file doesn't say which encoding it has. So none is chosen: a
//! byte is off limits if it belongs to a longer character in any that the file could have.

use std::borrow::Cow;

use encoding_rs::{BIG5, EUC_KR, Encoding, GB18030, SHIFT_JIS, UTF_8};

/// No UTF-8 text has this byte, so no `oldText` matches it.
const MASK: u8 = 0xff;
const ESC: u8 = 0x1b;
const SHIFT_OUT: u8 = 0x0e;
const SHIFT_IN: u8 = 0x0f;

/// Whether this is UTF-16 or UTF-32. Without a BOM, their ASCII gives them away by its NULs.
pub(super) fn is_wide(file: &[u8]) -> bool {
    let (units, rest) = file.as_chunks::<2>();
    let nuls = memchr::memchr_iter(0, file).count();
    // One stray NUL may stand beside a line feed in UTF-8 too, but not beside them all.
    let has_wide_line_feeds = || {
        let wide = units.iter().filter(|unit| matches!(*unit, b"\n\0" | b"\0\n")).count();
        wide > 0 && (wide == memchr::memchr_iter(b'\n', file).count() || !is_mostly_utf8(file))
    };
    match Encoding::for_bom(file) {
        Some((encoding, _)) => encoding != UTF_8,
        None => nuls > 0 && rest.is_empty() && (nuls >= file.len() / 8 || has_wide_line_feeds()),
    }
}

/// Whether more UTF-8 belongs in `text`. A stray byte doesn't make it another encoding, and the
/// pairs of GBK or Big5 that happen to be UTF-8, about one in five, don't make it this one.
pub(super) fn is_mostly_utf8(text: &[u8]) -> bool {
    if str::from_utf8(text).is_ok() {
        return !is_iso_2022(text);
    }
    let (mut valid, mut invalid) = (0, 0);
    for chunk in text.utf8_chunks() {
        valid += chunk.valid().chars().filter(|it| !it.is_ascii()).count();
        invalid += chunk.invalid().len();
    }
    valid >= invalid
}

/// What an edit searches: `text`, with the bytes of other encodings' characters masked.
pub(super) fn searchable(text: &[u8]) -> Cow<'_, [u8]> {
    if is_iso_2022(text) {
        return mask_shifted(text).into();
    } else if str::from_utf8(text).is_ok() {
        return text.into();
    }
    let mut masked = text.to_vec();
    // What remains of `text` once its UTF-8 is blanked, if that is what it mostly is.
    let mut foreign = text.to_vec();
    if is_mostly_utf8(text) {
        foreign.clear();
        for chunk in text.utf8_chunks() {
            foreign.extend(chunk.valid().bytes().map(|it| if it.is_ascii() { it } else { b' ' }));
            foreign.extend(chunk.invalid());
        }
    }
    let is = |encoding: &'static Encoding| {
        encoding.decode_without_bom_handling_and_without_replacement(&foreign).is_some()
    };
    // A file that is valid in neither group may be a damaged one of either.
    let (is_shift_jis, is_other) = (is(SHIFT_JIS), [GB18030, BIG5, EUC_KR].into_iter().any(is));
    if is_shift_jis || !is_other {
        mask_characters(&foreign, &mut masked, shift_jis_length);
    }
    if is_other || !is_shift_jis {
        mask_characters(&foreign, &mut masked, double_byte_length);
    }
    masked.into()
}

fn mask_characters(text: &[u8], masked: &mut [u8], length: fn(&[u8]) -> usize) {
    let mut at = 0;
    while at < text.len() {
        let end = at + length(&text[at..]);
        if !text[at].is_ascii() {
            masked[at..end].fill(MASK);
        }
        at = end;
    }
}

/// The bytes from 0xa1 to 0xdf are half-width katakana, and stand alone.
fn shift_jis_length(text: &[u8]) -> usize {
    if matches!(text, [0x81..=0x9f | 0xe0..=0xfc, 0x40..=0xfc, ..]) { 2 } else { 1 }
}

/// For GBK, Big5, Korean and the EUC family. GB18030 adds characters of four bytes, with digits.
fn double_byte_length(text: &[u8]) -> usize {
    match text {
        [0x81..=0xfe, b'0'..=b'9', 0x81..=0xfe, b'0'..=b'9', ..] => 4,
        [0x81..=0xfe, 0x40..=0xfe, ..] => 2,
        _ => 1,
    }
}

/// ISO-2022-JP and -KR spell every character in ASCII, after an escape that starts `ESC $`.
fn is_iso_2022(text: &[u8]) -> bool {
    memchr::memmem::find(text, &[ESC, b'$']).is_some() && text.is_ascii()
}

fn mask_shifted(text: &[u8]) -> Vec<u8> {
    let (mut masked, mut is_shifted) = (Vec::with_capacity(text.len()), false);
    while let rest @ [first, ..] = &text[masked.len()..] {
        let length;
        (length, is_shifted) = match rest {
            [ESC, b'(', b'B' | b'J', ..] => (3, false),
            // It only says what SHIFT_OUT will mean.
            [ESC, b'$', b')', _, ..] => (4, is_shifted),
            [ESC, b'$' | b'(', ..] | [SHIFT_OUT, ..] => (1, true),
            [SHIFT_IN, ..] => (1, false),
            _ => {
                masked.push(if is_shifted { MASK } else { *first });
                continue;
            }
        };
        masked.resize(masked.len() + length, MASK);
    }
    masked
}

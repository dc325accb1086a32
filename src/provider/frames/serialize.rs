//! Turns a message into a line.
//!
//! serde_json escapes a byte at a time, and a reply may hold a file twice. So long texts are taken
//! out, escaped here, and put where their placeholders stand. The bytes are the same as serde_json's.

use std::cell::LazyCell;
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;

use rmcp::model::{ContentBlock, JsonRpcMessage, ServerJsonRpcMessage, ServerResult};
use serde_json::Value;

const LONG: usize = 1024;

pub(super) fn serialize(
    mut message: ServerJsonRpcMessage,
    line: &mut Vec<u8>,
) -> serde_json::Result<()> {
    // Followed by a digit, the index of its text. Drawn after the message was made, so no text holds it.
    let placeholder: LazyCell<String> =
        LazyCell::new(|| format!("~{:016x}~", RandomState::new().hash_one(())));
    let texts = take_long_texts(&mut message, &placeholder);
    if texts.is_empty() {
        return serde_json::to_writer(line, &message);
    }
    let outline = serde_json::to_string(&message)?;
    let mut parts = outline.split(placeholder.as_str());
    line.extend_from_slice(parts.next().unwrap_or_default().as_bytes());
    let mut escaped: Vec<Option<Range<usize>>> = vec![None; texts.len()];
    for (digit, rest) in parts.filter_map(|part| part.as_bytes().split_first()) {
        let (index, start) = (usize::from(digit - b'0'), line.len());
        match escaped[index].clone() {
            Some(earlier) => line.extend_from_within(earlier),
            None => escape(texts[index].as_bytes(), line),
        }
        escaped[index] = Some(start..line.len());
        line.extend_from_slice(rest);
    }
    Ok(())
}

/// Up to ten different ones, from a tool's result.
fn take_long_texts(
    message: &mut ServerJsonRpcMessage,
    placeholder: &LazyCell<String>,
) -> Vec<String> {
    let mut taken = Vec::new();
    let JsonRpcMessage::Response(response) = message else { return taken };
    let ServerResult::CallToolResult(result) = &mut response.result else { return taken };
    let blocks = result.content.iter_mut().filter_map(|block| match block {
        ContentBlock::Text(block) => Some(&mut block.text),
        _ => None,
    });
    let fields = result.structured_content.iter_mut().filter_map(Value::as_object_mut);
    let fields = fields.flat_map(|it| it.values_mut()).filter_map(|field| match field {
        Value::String(text) => Some(text),
        _ => None,
    });
    for text in blocks.chain(fields).filter(|text| text.len() >= LONG).take(10) {
        let index = taken.iter().position(|it| it == text).unwrap_or(taken.len());
        let text = std::mem::replace(text, format!("{}{index}", **placeholder));
        if index == taken.len() {
            taken.push(text);
        }
    }
    taken
}

/// Appends the inside of a JSON string.
fn escape(text: &[u8], line: &mut Vec<u8>) {
    const PIECE: usize = 512;
    let mut escaped = [0; 6 * PIECE + 8];
    for piece in text.chunks(PIECE) {
        let length = escape_into(piece, &mut escaped);
        line.extend_from_slice(&escaped[..length]);
    }
}

/// Copies eight bytes at a time, and writes over them from the first that needs an escape.
fn escape_into(mut text: &[u8], out: &mut [u8]) -> usize {
    let mut length = 0;
    loop {
        if let (Some(word), Some(room)) = (text.first_chunk(), out[length..].first_chunk_mut()) {
            *room = *word;
            let marks = marks(u64::from_le_bytes(*word));
            if marks == 0 {
                (text, length) = (&text[8..], length + 8);
                continue;
            }
            let plain = marks.trailing_zeros() as usize / 8;
            (text, length) = (&text[plain..], length + plain);
        }
        let Some((byte, rest)) = text.split_first() else { return length };
        (text, length) = (rest, length + escape_byte(*byte, &mut out[length..]));
    }
}

/// The lowest bit that is set, if any, is in the first control character, quote or backslash.
fn marks(word: u64) -> u64 {
    const ONES: u64 = u64::MAX / 255;
    let below = |word: u64, bound: u64| word.wrapping_sub(ONES * bound) & !word;
    let equal = |byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
    (below(word, 0x20) | equal(b'"') | equal(b'\\')) & (ONES * 0x80)
}

fn escape_byte(byte: u8, out: &mut [u8]) -> usize {
    let letter = match byte {
        b'"' | b'\\' => byte,
        b'\n' => b'n',
        b'\t' => b't',
        b'\r' => b'r',
        0x08 => b'b',
        0x0c => b'f',
        0..0x20 => {
            let digit = |number: u8| b"0123456789abcdef"[usize::from(number)];
            out[..4].copy_from_slice(b"\\u00");
            (out[4], out[5]) = (digit(byte >> 4), digit(byte & 15));
            return 6;
        }
        _ => {
            out[0] = byte;
            return 1;
        }
    };
    (out[0], out[1]) = (b'\\', letter);
    2
}

#[cfg(test)]
mod tests {
    use rmcp::model::{CallToolResult, RequestId};
    use serde_json::json;

    use super::*;

    #[test]
    fn a_line_has_the_bytes_that_serde_json_would_write() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let plain_share = random.f32();
            let mut character = || match random.f32() < plain_share {
                true => ['a', ' ', '!', '#', '[', ']', '¢', 'ܠ', '😀'][random.usize(..9)],
                false => random.char('\0'..='\u{a0}'),
            };
            let texts: Vec<String> = [3, LONG, LONG + 5, 2 * LONG]
                .map(|length| (0..length).map(|_| character()).collect())
                .into();
            let blocks = random.usize(..16);
            let mut pick = || texts[random.usize(..texts.len())].clone();
            let mut result =
                CallToolResult::success((0..blocks).map(|_| ContentBlock::text(pick())).collect());
            result.structured_content = Some(json!({ "a": pick(), "b": 1, "c": [pick()] }));
            let result = ServerResult::CallToolResult(result);
            let message = ServerJsonRpcMessage::response(result, RequestId::Number(7));

            let (expected, mut line) = (serde_json::to_string(&message).unwrap(), Vec::new());
            serialize(message, &mut line).unwrap();
            assert_eq!(String::from_utf8(line).unwrap(), expected);
        }
    }
}

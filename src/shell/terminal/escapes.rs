//! Tells the control sequences that only draw from all others.
//!
//! A terminal answers some sequences by typing, in part with text that the sender chose, as it
//! does when it is asked for its title. Whoever reads the terminal next gets that as keys.

const ESCAPE: u8 = 0x1b;
/// Asks for the terminal's answerback message.
const ENQUIRY: u8 = 0x05;
/// In UTF-8, the first byte of the C1 controls, which stand for `ESC [` and its kin.
const BEFORE_C1: u8 = 0xc2;
/// The ends of the sequences that set colours, erase, and move the cursor.
const DRAWING: &[u8] = b"mKJABCDEFGH";
const MAX_SEQUENCE: usize = 64;

#[derive(Default)]
pub(super) struct Escapes {
    /// The start of a sequence whose end has yet to come.
    pending: Vec<u8>,
    has_found_other: bool,
}

impl Escapes {
    /// Gives `bytes`, with every other sequence spelled out as text. It may hold the end back.
    pub(super) fn spell_out(&mut self, bytes: &[u8]) -> Vec<u8> {
        let mut shown = Vec::with_capacity(bytes.len());
        for &byte in bytes {
            match (&self.pending[..], byte) {
                ([], _) => self.start(byte, &mut shown),
                ([BEFORE_C1], 0x80..=0x9f) => {
                    self.pending = vec![ESCAPE, byte - 0x40];
                    shown.extend(self.finish());
                }
                ([BEFORE_C1], 0xa0..=0xbf) => shown.extend(self.pending.drain(..).chain([byte])),
                ([ESCAPE], b'[') => self.pending.push(byte),
                ([ESCAPE, _, ..], b'0'..=b';') if self.pending.len() < MAX_SEQUENCE => {
                    self.pending.push(byte);
                }
                ([ESCAPE, _, ..], _) if DRAWING.contains(&byte) => {
                    shown.extend(self.pending.drain(..).chain([byte]));
                }
                _ => {
                    shown.extend(self.finish());
                    self.start(byte, &mut shown);
                }
            }
        }
        shown
    }

    /// Gives what was held back, as text.
    pub(super) fn finish(&mut self) -> Vec<u8> {
        let pending = std::mem::take(&mut self.pending);
        let Some(rest) = pending.strip_prefix(&[ESCAPE]) else {
            // Alone it is no character, and the other stream's next byte could make it a control.
            return "\u{fffd}".repeat(pending.len()).into_bytes();
        };
        self.has_found_other = true;
        [b"^[", rest].concat()
    }

    pub(super) fn has_found_other(&self) -> bool {
        self.has_found_other
    }

    fn start(&mut self, byte: u8, shown: &mut Vec<u8>) {
        match byte {
            ESCAPE | BEFORE_C1 => self.pending.push(byte),
            ENQUIRY => {
                self.has_found_other = true;
                shown.extend(b"^E");
            }
            _ => shown.push(byte),
        }
    }
}

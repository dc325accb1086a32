//! The input of a background or pty job.

use rustix::termios::{LocalModes, tcgetattr};
use tokio::net::unix::pipe::Sender;

/// Ctrl-D. It hands the reader what the line holds so far, and an empty line reads as the end.
const END_OF_FILE: u8 = 0x04;
/// Newline, return, Ctrl-D; and Ctrl-C, Ctrl-U, Ctrl-Z and Ctrl-\, which discard the line.
const LINE_ENDS: &[u8] = b"\n\r\x04\x03\x15\x1a\x1c";
/// A terminal that collects lines drops what comes after this many bytes of one.
const LONGEST_LINE: usize = if cfg!(target_os = "linux") { 4095 } else { 1023 };

pub(super) struct Input {
    pub(super) writer: Sender,
    pub(super) is_terminal: bool,
    /// Bytes of an unfinished line that the terminal holds.
    held: usize,
}

impl Input {
    pub(super) fn new(writer: Sender, is_terminal: bool) -> Self {
        Self { writer, is_terminal, held: 0 }
    }

    /// Whether it is a terminal that is set up for a line editor, single keys or a password.
    pub(super) fn reads_keys(&self) -> bool {
        let usual = LocalModes::ICANON | LocalModes::ECHO;
        self.is_terminal && tcgetattr(&self.writer).is_ok_and(|it| !it.local_modes.contains(usual))
    }

    /// What to write for the job to get all of `text`, and a note if that took more than `text`.
    pub(super) fn encode(&mut self, text: &str, close: bool) -> (Vec<u8>, Option<String>) {
        if !self.is_terminal {
            return (text.into(), None);
        }
        let collects_lines =
            tcgetattr(&self.writer).is_ok_and(|it| it.local_modes.contains(LocalModes::ICANON));
        let mut bytes = Vec::with_capacity(text.len());
        if !collects_lines {
            self.held = 0;
        }
        for byte in text.bytes() {
            if LINE_ENDS.contains(&byte) {
                self.held = 0;
            } else if collects_lines && self.held == LONGEST_LINE {
                bytes.push(END_OF_FILE);
                self.held = 1;
            } else {
                self.held += 1;
            }
            bytes.push(byte);
        }
        let note = (bytes.len() > text.len()).then(|| {
            format!(
                "A terminal holds {LONGEST_LINE} bytes of a line, so a longer one was passed on in \
                 pieces, with Ctrl-D between them. If the program got it wrong, send it again at \
                 its prompt, or use a file or a job without `pty`."
            )
        });
        // A terminal has no end to close. Ctrl-D ends the input, after one has ended the line.
        if close {
            bytes.extend((self.held > 0).then_some(END_OF_FILE));
            bytes.push(END_OF_FILE);
        }
        if close || !collects_lines {
            self.held = 0;
        }
        (bytes, note)
    }
}

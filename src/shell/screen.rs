//! What a person would see of a terminal job, through a terminal emulator.

use std::num::NonZeroU16;
use std::panic::{AssertUnwindSafe, catch_unwind};

use vt100::capture::{
    BasicFormattedCaptureRange, BasicFormattedCaptureState, RowContents, basic_formatted_to_plain,
};
use vt100::{Callbacks, Parser};

/// Rows and columns of a job's terminal.
pub(super) const SIZE: (u16, u16) = (40, 120);
/// The emulator keeps all of a window title, and shows nothing until it ends.
const LONGEST_SEQUENCE: usize = 64 << 10;
const CANCEL_SEQUENCE: &[u8] = b"\x18";
const TO_MAIN_SCREEN: &[u8] = b"\x1b[?47l";
/// The emulator drops U+FFFD, which marks bytes that weren't UTF-8, so this goes through for it.
const UNDECODABLE: &str = "\u{FFFC}";

pub(super) struct Screen {
    parser: Parser<Scrolled>,
    /// The main screen, and a full-screen program's, as they were last given out.
    shown: String,
    shown_full_screen: String,
    since_escape: usize,
}

/// The rows that have left the top of the main screen since it was last given out.
#[derive(Default)]
struct Scrolled {
    text: String,
    state: BasicFormattedCaptureState,
}

impl Callbacks for Scrolled {
    fn on_scroll(&mut self, row: RowContents<'_>, is_full_screen: bool) {
        if !is_full_screen {
            let mut formatted = String::new();
            let _ = row.write_formatted_basic(&mut formatted, &mut self.state);
            self.text.extend(basic_formatted_to_plain(&formatted));
        }
    }
}

impl Screen {
    pub(super) fn new() -> Self {
        let (shown, shown_full_screen) = Default::default();
        Self { parser: parser(Scrolled::default()), shown, shown_full_screen, since_escape: 0 }
    }

    /// `text` must be short: eight bytes of it can repeat a character 65,535 times.
    pub(super) fn feed(&mut self, text: &str) {
        self.since_escape = if text.contains('\x1b') { 0 } else { self.since_escape + text.len() };
        if self.since_escape > LONGEST_SEQUENCE {
            self.parser.process(CANCEL_SEQUENCE);
            self.since_escape = 0;
        }
        let text = text.replace('\u{FFFD}', UNDECODABLE);
        // The emulator asserts things about its cells, and the text is the agent's.
        if catch_unwind(AssertUnwindSafe(|| self.parser.process(text.as_bytes()))).is_err() {
            self.parser = parser(std::mem::take(self.parser.callbacks_mut()));
        }
    }

    pub(super) fn scrolled_bytes(&self) -> usize {
        self.parser.callbacks().text.len()
    }

    /// What has been added to the main screen, and all from the first line that was redrawn.
    pub(super) fn new_lines(&self) -> String {
        let Scrolled { text, state } = self.parser.callbacks();
        let now = text.clone() + &self.main_screen(state.clone());
        let same = now.bytes().zip(self.shown.bytes()).take_while(|(new, old)| new == old).count();
        let start = if same == now.len().min(self.shown.len()) {
            same
        } else {
            memchr::memrchr(b'\n', &now.as_bytes()[..same]).map_or(0, |end| end + 1)
        };
        // The last line keeps its spaces, as a prompt ends in one.
        let mut lines: Vec<&str> = now[start..].split('\n').collect();
        lines.iter_mut().rev().skip(1).for_each(|line| *line = line.trim_end_matches(' '));
        lines.join("\n")
    }

    /// The row and column of a full-screen program's cursor, from 1.
    pub(super) fn full_screen_cursor(&self) -> Option<(u16, u16)> {
        let screen = self.parser.screen();
        let (row, column) = screen.cursor_position();
        screen.alternate_screen().then_some((row + 1, SIZE.1.min(column + 1)))
    }

    /// The new lines, and a full-screen program's whole screen if that has changed.
    pub(super) fn take(&mut self) -> String {
        let (mut text, full_screen) = (self.new_lines(), self.full_screen());
        if !full_screen.is_empty() && full_screen != self.shown_full_screen {
            text.extend((!text.is_empty() && !text.ends_with('\n')).then_some('\n'));
            text += &full_screen;
        }
        *self.parser.callbacks_mut() = Scrolled::default();
        (self.shown, self.shown_full_screen) = (self.main_screen(Default::default()), full_screen);
        text.replace(UNDECODABLE, "\u{FFFD}")
    }

    /// Down to the cursor or the last text. Rows that a long line filled are joined.
    fn main_screen(&self, mut state: BasicFormattedCaptureState) -> String {
        let (mut screen, mut copy) = (self.parser.screen(), None);
        if screen.alternate_screen() {
            let copy = copy.insert(parser(()));
            *copy.screen_mut() = screen.clone();
            copy.process(TO_MAIN_SCREEN);
            screen = copy.screen();
        }
        let (mut formatted, all) = (String::new(), BasicFormattedCaptureRange::Full(&mut state));
        let _ = screen.write_contents_formatted_basic(&mut formatted, all);
        let mut text: String = basic_formatted_to_plain(&formatted).collect();
        for _ in screen.cursor_position().0 + 1..SIZE.0 {
            let Some(above) = text.trim_end_matches(' ').strip_suffix('\n') else { break };
            text.truncate(above.len());
        }
        text
    }

    fn full_screen(&self) -> String {
        let screen = self.parser.screen();
        let rows = screen.rows(0, SIZE.1).filter(|_| screen.alternate_screen());
        rows.map(|row| row.trim_end().to_owned() + "\n").collect::<String>().trim_end().to_owned()
    }
}

fn parser<C: Callbacks>(callbacks: C) -> Parser<C> {
    let [rows, columns] = [SIZE.0, SIZE.1].map(|it| NonZeroU16::new(it).unwrap_or(NonZeroU16::MIN));
    Parser::new_with_callbacks(rows, columns, 0, callbacks)
}

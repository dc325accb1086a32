//! Keeps the last drawing of a line that a program redraws on a pipe, as a progress bar does.
//!
//! A pipe may carry data, so all else stays as it is: tabs, CRLF, and a line with one stray return.

use anstream::adapter::strip_str;

#[derive(Default)]
pub(super) struct Redraws {
    pub(super) text: String,
    line_start: usize,
    /// After the last return of this line.
    drawing_start: usize,
    /// Of this line.
    drawings: usize,
    left_out: usize,
}

impl Redraws {
    pub(super) fn feed(&mut self, text: &str) {
        for part in text.split_inclusive(['\r', '\n']) {
            self.text.push_str(part);
            if part.ends_with(['\r', '\n']) {
                self.end_drawing();
            }
            if part.ends_with('\n') {
                (self.line_start, self.drawings) = (self.text.len(), 0);
            }
        }
    }

    /// The text, and how many bytes were left out of it.
    pub(super) fn take(&mut self) -> (String, usize) {
        self.end_drawing();
        let Self { text, left_out, .. } = std::mem::take(self);
        (text, left_out)
    }

    fn end_drawing(&mut self) {
        let shown = || strip_str(&self.text[self.drawing_start..]);
        if shown().any(|it| it.contains(|it| it != '\r' && it != '\n')) {
            self.drawings += 1;
            if self.drawings > 2 {
                let (last, before): (String, _) = (shown().collect(), self.text.len());
                self.text.replace_range(self.line_start.., &last);
                self.left_out += before - self.text.len();
            }
        }
        self.drawing_start = self.text.len();
    }
}

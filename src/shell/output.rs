//! A job's output: both streams in the order that they came, within a bound, read by cursor.
//!
//! A cursor counts the bytes of text written so far. When the bound is reached the middle goes,
//! since the start and the end say the most.

use std::collections::VecDeque;

const CHUNK: usize = 16 << 10;
/// What a chunk costs beside its text, so that many tiny ones are bounded too.
const CHUNK_OVERHEAD: usize = 64;
const MAX_HEAD: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum OutputStream {
    Stdout,
    Stderr,
}

struct Chunk {
    start: u64,
    source: OutputStream,
    text: String,
}

pub(super) struct Output {
    head: Vec<Chunk>,
    tail: VecDeque<Chunk>,
    capacity: usize,
    cost: usize,
    end: u64,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Page {
    pub(crate) stdout: String,
    pub(crate) stderr: String,
    /// Where the next read goes on.
    pub(crate) cursor: u64,
    /// Bytes that were passed over because they are no longer kept.
    pub(crate) dropped: u64,
    /// Bytes left out of this page's middle, and the cursor at which they start.
    pub(crate) skipped: Option<(u64, u64)>,
    /// Bytes after the cursor.
    pub(crate) unread: u64,
    /// Its text was rendered, and then too long.
    pub(crate) is_cut: bool,
    /// Bytes of a pipe that were left out because their line was drawn again.
    pub(crate) redrawn: usize,
    /// The row and column of the cursor, if a full-screen program has the terminal.
    pub(crate) full_screen_cursor: Option<(u16, u16)>,
}

impl Output {
    pub(super) fn new(capacity: usize) -> Self {
        Self { head: Vec::new(), tail: VecDeque::new(), capacity, cost: 0, end: 0 }
    }

    pub(super) fn end(&self) -> u64 {
        self.end
    }

    pub(super) fn cost(&self) -> usize {
        self.cost
    }

    pub(super) fn push(&mut self, source: OutputStream, mut text: &str) {
        let chunk_size = (self.capacity / 8).clamp(4, CHUNK);
        while !text.is_empty() {
            let (part, rest) = text.split_at(text.floor_char_boundary(chunk_size));
            match self.tail.back_mut() {
                Some(last)
                    if last.source == source && last.text.len() + part.len() <= chunk_size =>
                {
                    last.text.push_str(part);
                }
                last => {
                    // Spare capacity would be memory that `cost` doesn't count.
                    last.into_iter().for_each(|last| last.text.shrink_to_fit());
                    self.tail.push_back(Chunk { start: self.end, source, text: part.to_owned() });
                    self.cost += CHUNK_OVERHEAD;
                }
            }
            self.cost += part.len();
            self.end += part.len() as u64;
            self.trim(self.capacity);
            text = rest;
        }
    }

    /// Drops text until what is left costs at most `bound`. The newest chunk always stays.
    pub(super) fn trim(&mut self, bound: usize) {
        let most_head = MAX_HEAD.min(bound / 4);
        while self.cost > bound
            && self.head_cost() > bound / 2
            && let Some(last) = self.head.pop()
        {
            self.cost -= last.cost();
        }
        while self.cost > bound
            && self.tail.len() > 1
            && let Some(oldest) = self.tail.pop_front()
        {
            if oldest.start == self.head_end() && self.head_cost() < most_head {
                self.head.push(oldest);
            } else {
                self.cost -= oldest.cost();
            }
        }
        self.tail.shrink_to(self.tail.len() * 2);
    }

    fn head_end(&self) -> u64 {
        self.head.last().map_or(0, Chunk::end)
    }

    fn head_cost(&self) -> usize {
        self.head_end() as usize + self.head.len() * CHUNK_OVERHEAD
    }

    /// The text from `cursor` on, as far as `budget` bytes of JSON go.
    pub(super) fn page(&self, cursor: u64, budget: usize) -> Page {
        let mut page = Page { cursor: cursor.min(self.end), ..Page::default() };
        self.fill(&mut page, budget, true);
        page
    }

    /// The cursor, stream and text of the next piece that is kept. At the end it has no text.
    pub(super) fn chunk_at(&self, cursor: u64) -> (u64, OutputStream, String) {
        let is_before = |chunk: &Chunk| chunk.end() <= cursor;
        let in_head = self.head.get(self.head.partition_point(is_before));
        let Some(chunk) = in_head.or_else(|| self.tail.get(self.tail.partition_point(is_before)))
        else {
            return (self.end, OutputStream::Stdout, String::new());
        };
        let offset = chunk.text.floor_char_boundary(cursor.saturating_sub(chunk.start) as usize);
        (chunk.start + offset as u64, chunk.source, chunk.text[offset..].to_owned())
    }

    /// The start and the end of the text from `cursor` on, in `budget` bytes of JSON.
    pub(super) fn summary(&self, cursor: u64, budget: usize) -> Page {
        let whole = self.page(cursor, budget);
        if whole.unread == 0 && whole.dropped == 0 {
            return whole;
        }
        let mut page = Page { cursor, ..Page::default() };
        self.fill(&mut page, budget / 2, false);
        let (head_end, tail_start) = (page.cursor, self.start_of_last(budget / 2).max(page.cursor));
        let in_stderr = self
            .chunks()
            .find(|it| it.end() > tail_start)
            .is_some_and(|it| it.source == OutputStream::Stderr);
        if in_stderr { &mut page.stderr } else { &mut page.stdout }
            .push_str(&gap(tail_start - head_end));
        page.cursor = tail_start;
        self.fill(&mut page, usize::MAX, true);
        page.skipped = Some((tail_start - head_end, head_end));
        let kept = self.chunks().map(|it| it.end().saturating_sub(it.start.max(cursor)));
        page.dropped = self.end - cursor - kept.sum::<u64>();
        page
    }

    /// The first and the last `size` bytes that are kept of one stream.
    pub(super) fn ends(&self, stream: OutputStream, size: usize) -> String {
        let texts = || self.chunks().filter(|it| it.source == stream).map(|it| it.text.as_str());
        let tail_start = texts().map(str::len).sum::<usize>().saturating_sub(size);
        let (mut ends, mut at) = (String::new(), 0);
        for text in texts() {
            let head = text.floor_char_boundary(size.saturating_sub(at));
            let tail = text.floor_char_boundary(tail_start.saturating_sub(at)).max(head);
            ends.push_str(&text[..head]);
            if head < tail && !ends.ends_with('\n') {
                ends.push('\n');
            }
            ends.push_str(&text[tail..]);
            at += text.len();
        }
        ends
    }

    fn fill(&self, page: &mut Page, mut budget: usize, cross_gaps: bool) {
        let from = page.cursor;
        for chunk in self.chunks().skip_while(|chunk| chunk.end() <= from) {
            if chunk.start > page.cursor && !cross_gaps {
                break;
            }
            page.dropped += chunk.start.saturating_sub(page.cursor);
            let offset =
                chunk.text.floor_char_boundary(page.cursor.saturating_sub(chunk.start) as usize);
            let text = &chunk.text[offset..];
            let taken = text.floor_char_boundary(count_within(text.bytes(), &mut budget));
            match chunk.source {
                OutputStream::Stdout => page.stdout.push_str(&text[..taken]),
                OutputStream::Stderr => page.stderr.push_str(&text[..taken]),
            }
            page.cursor = chunk.start + (offset + taken) as u64;
            if taken < text.len() {
                break;
            }
        }
        page.unread = self.end - page.cursor;
    }

    /// The cursor from which the rest costs at most `budget`.
    fn start_of_last(&self, mut budget: usize) -> u64 {
        let mut start = self.end;
        for chunk in self.tail.iter().rev() {
            let taken = count_within(chunk.text.bytes().rev(), &mut budget);
            start = chunk.start + chunk.text.ceil_char_boundary(chunk.text.len() - taken) as u64;
            if taken < chunk.text.len() {
                break;
            }
        }
        start
    }

    fn chunks(&self) -> impl Iterator<Item = &Chunk> {
        self.head.iter().chain(&self.tail)
    }
}

impl Chunk {
    fn cost(&self) -> usize {
        self.text.len() + CHUNK_OVERHEAD
    }

    fn end(&self) -> u64 {
        self.start + self.text.len() as u64
    }
}

/// Stands for the middle of a summary.
pub(super) fn gap(bytes: u64) -> String {
    format!("\n[... {bytes} bytes left out ...]\n")
}

/// How many of `bytes` fit in `budget` once JSON has escaped them. It subtracts their size.
pub(super) fn count_within(bytes: impl Iterator<Item = u8>, budget: &mut usize) -> usize {
    let pay = |byte: &u8| {
        let cost = match byte {
            b'\n' | b'\r' | b'\t' | b'"' | b'\\' => 2,
            0..0x20 => 6,
            _ => 1,
        };
        budget.checked_sub(cost).map(|left| *budget = left).is_some()
    };
    bytes.take_while(pay).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paging_accounts_for_every_byte_and_memory_stays_bounded() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..300 {
            let capacity = random.usize(600..20_000);
            let mut output = Output::new(capacity);
            let mut written = [String::new(), String::new()];
            for _ in 0..random.usize(..60) {
                let letters =
                    std::iter::repeat_with(|| ['a', '\n', 'é', '😀', '\0'][random.usize(..5)]);
                let text: String = letters.take(200).collect();
                let stream = random.usize(..2);
                output.push([OutputStream::Stdout, OutputStream::Stderr][stream], &text);
                written[stream] += &text;
                assert!(output.cost() <= capacity);
                if random.u8(..10) == 0 {
                    output.trim(output.cost() / 2);
                }
            }
            let (mut read, mut cursor, mut dropped) = ([String::new(), String::new()], 0, 0);
            while cursor < output.end() {
                let page = output.page(cursor, 500);
                assert!(serde_json::to_string(&page.stdout).unwrap().len() <= 502);
                read[0] += &page.stdout;
                read[1] += &page.stderr;
                (cursor, dropped) = (page.cursor, dropped + page.dropped);
            }
            assert_eq!((read[0].len() + read[1].len()) as u64 + dropped, output.end());
            assert!(dropped > 0 || read == written);
        }
    }

    #[test]
    fn a_summary_has_the_head_the_tail_and_the_count_between() {
        let mut output = Output::new(4000);
        (0..10_000).for_each(|line| output.push(OutputStream::Stdout, &format!("{line:04} ")));
        let page = output.summary(0, 20);
        assert_eq!(page.stdout, "0000 0001 \n[... 49980 bytes left out ...]\n9998 9999 ");
        assert_eq!((page.skipped, page.cursor), (Some((49_980, 10)), 50_000));
    }
}

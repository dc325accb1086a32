//! Pages of a job's output as a person would see it. Cursors count raw bytes here too.
//!
//! Output is kept raw and rendered when it is read, so a job that nobody reads costs nothing.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::output::{OutputStream, Page, count_within, gap};
use super::output_pool::PooledOutput;
use super::redraws::Redraws;
use super::screen::Screen;

/// For a page, and for each part of a summary. Four bytes can make the emulator clear every cell.
const TIME_LIMIT: Duration = Duration::from_secs(1);
const LONGEST_PIECE: usize = 128;
/// The most that is rendered only to learn the screen's state, or to find a summary's end.
const LOOK_BACK: u64 = 256 << 10;
/// The same, when that took too long.
const SHORT_LOOK_BACK: u64 = 4 << 10;
const CUT: &str = "\n[... cut: read it with `raw` ...]\n";

pub(super) struct Renderer {
    streams: Streams,
    /// The cursor up to which it has been fed.
    at: u64,
}

enum Streams {
    Terminal(Box<Screen>),
    Pipes([Redraws; 2]),
}

impl Renderer {
    /// One that goes on from `cursor`: the `last` one, unless that has passed it.
    pub(super) fn at(
        cursor: u64,
        last: Option<Self>,
        is_terminal: bool,
        output: &PooledOutput,
    ) -> Self {
        let mut renderer = last.filter(|it| it.at <= cursor).unwrap_or_else(|| {
            let streams = match is_terminal {
                true => Streams::Terminal(Box::new(Screen::new())),
                false => Streams::Pipes(Default::default()),
            };
            Self { streams, at: 0 }
        });
        let deadline = Instant::now() + TIME_LIMIT;
        renderer.at = renderer.at.max(cursor.saturating_sub(LOOK_BACK));
        while is_terminal && renderer.at < cursor && Instant::now() < deadline {
            renderer.page_by(output, cursor, LOOK_BACK as usize, deadline);
        }
        Self { at: cursor, ..renderer }
    }

    /// The next text before the cursor `end`, as far as `budget` bytes of JSON go.
    pub(super) fn page(&mut self, output: &PooledOutput, end: u64, budget: usize) -> Page {
        self.page_by(output, end, budget, Instant::now() + TIME_LIMIT)
    }

    /// The start and the end of the text before the cursor `end`.
    pub(super) fn summary(&mut self, output: &PooledOutput, end: u64, budget: usize) -> Page {
        let mut summary = self.page(output, end, budget / 2);
        // The last two pages, each with the cursor at which it starts.
        let mut tail = VecDeque::new();
        for look_back in [LOOK_BACK, SHORT_LOOK_BACK] {
            let deadline = Instant::now() + TIME_LIMIT;
            if self.at + look_back < end {
                self.at = end - look_back;
                tail.clear();
            }
            while self.at < end && Instant::now() < deadline {
                tail.push_back((self.at, self.page_by(output, end, budget / 4, deadline)));
                tail.drain(..tail.len().saturating_sub(2));
            }
        }
        if let Some((start, _)) = tail.front().filter(|(start, _)| *start > summary.cursor) {
            summary.skipped = Some((start - summary.cursor, summary.cursor));
            let in_stderr = summary.stdout.is_empty() && !summary.stderr.is_empty();
            if in_stderr { &mut summary.stderr } else { &mut summary.stdout }
                .push_str(&gap(start - summary.cursor));
        }
        tail.into_iter().fold(summary, |summary, (_, page)| Page {
            stdout: summary.stdout + &page.stdout,
            stderr: summary.stderr + &page.stderr,
            dropped: summary.dropped + page.dropped,
            redrawn: summary.redrawn + page.redrawn,
            skipped: summary.skipped,
            is_cut: summary.is_cut || page.is_cut,
            ..page
        })
    }

    fn page_by(&mut self, output: &PooledOutput, end: u64, budget: usize, by: Instant) -> Page {
        let mut page = Page::default();
        // Measuring is slow, so it waits until the text could have grown by a part of the room left.
        let (mut fed, mut measure_at) = (0, 0);
        'page: while self.at < end {
            let (start, source, text) = output.read(|it| it.chunk_at(self.at));
            page.dropped += start.min(end).saturating_sub(self.at);
            self.at = start.min(end);
            let mut rest = &text[..text.ceil_char_boundary((end - self.at) as usize)];
            while !rest.is_empty() {
                let most = rest.floor_char_boundary((budget / 64).clamp(4, LONGEST_PIECE));
                let piece;
                (piece, rest) = rest.split_at(rest[..most].find('\n').map_or(most, |it| it + 1));
                let growth = self.streams.feed(source, piece);
                self.at += piece.len() as u64;
                fed += growth.max(piece.len());
                if fed > measure_at {
                    let room = budget.saturating_sub(self.streams.size());
                    if room <= budget / 8 {
                        break 'page;
                    }
                    measure_at = fed + room / 8;
                }
                if Instant::now() >= by {
                    break 'page;
                }
            }
        }
        self.streams.take(&mut page);
        let mut room = budget;
        for text in [&mut page.stdout, &mut page.stderr] {
            // A few bytes can draw more than a page holds, and no cursor lies between them.
            let before = room;
            if count_within(text.bytes(), &mut room) < text.len() {
                let head = count_within(text.bytes(), &mut (before / 2));
                let tail = text.len() - count_within(text.bytes().rev(), &mut (before / 2));
                let middle = text.floor_char_boundary(head)..text.ceil_char_boundary(tail);
                text.replace_range(middle, CUT);
                page.is_cut = true;
            }
        }
        Page { cursor: self.at, unread: end.saturating_sub(self.at), ..page }
    }
}

impl Streams {
    /// Gives the bytes of text that scrolled off the screen.
    fn feed(&mut self, source: OutputStream, piece: &str) -> usize {
        match self {
            Self::Terminal(screen) => {
                let before = screen.scrolled_bytes();
                screen.feed(piece);
                screen.scrolled_bytes() - before
            }
            Self::Pipes(pipes) => {
                pipes[source as usize].feed(piece);
                0
            }
        }
    }

    /// Of the text so far, as JSON.
    fn size(&self) -> usize {
        let mut room = usize::MAX;
        match self {
            Self::Terminal(screen) => count_within(screen.new_lines().bytes(), &mut room),
            Self::Pipes(pipes) => {
                count_within(pipes.iter().flat_map(|it| it.text.bytes()), &mut room)
            }
        };
        usize::MAX - room
    }

    fn take(&mut self, page: &mut Page) {
        match self {
            Self::Terminal(screen) => {
                (page.stdout, page.full_screen_cursor) =
                    (screen.take(), screen.full_screen_cursor());
            }
            Self::Pipes(pipes) => {
                let [(stdout, some), (stderr, more)] = pipes.each_mut().map(Redraws::take);
                (page.stdout, page.stderr, page.redrawn) = (stdout, stderr, some + more);
            }
        }
    }
}

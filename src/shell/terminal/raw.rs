//! Lends the user's terminal to a command that has one of its own, and takes it back.

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, ioctl_fionbio, read, retry_on_intr, write};
use rustix::stdio::{stdin, stdout};
use rustix::termios::{
    LocalModes, OptionalActions, SpecialCodeIndex, Termios, tcgetattr, tcgetwinsize, tcsetattr,
    tcsetwinsize,
};

use super::escapes::Escapes;
use super::pipes::{BUFFER, keep_ends, write_all};

/// Ends an unfinished sequence. Then it switches off the reports of the mouse, the focus, pastes,
/// the colour scheme and the size, and shows the cursor.
const QUIET_MODES: &[u8] =
    b"\x1b\\\x1b[?9;1000;1001;1002;1003;1004;1005;1006;1015;1016;2004;2031;2048l\x1b[?25h\x1b[m";
/// Switches off kitty's and xterm's reports of keys. Some terminals misread it, so it is only sent
/// after a sequence of that family.
const PLAIN_KEYS: &[u8] = b"\x1b[<99u\x1b[>4m";
/// Two questions that every terminal answers, each with the last byte of its answer.
const QUESTIONS: [(&[u8], u8); 2] = [(b"\x1b[5n", b'n'), (b"\x1b[6n", b'R')];
/// A terminal that says nothing for this long has nothing more to say.
const SILENCE: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };
const MAX_DISCARDING: Duration = Duration::from_secs(10);
/// More than a pty holds. A stopped command's other processes may write for ever.
const LAST_READS: usize = 256;

/// While this lives, keys go to the session's terminal untouched, Ctrl-C included.
pub(super) struct RawTerminal {
    original: Termios,
    inner: Arc<OwnedFd>,
    relay: Arc<Mutex<Relay>>,
    /// The thread stops when the pipe is closed.
    thread: Option<(PipeWriter, JoinHandle<()>)>,
}

#[derive(Default)]
struct Relay {
    /// Keys that the session's terminal has no room for yet.
    unsent: Vec<u8>,
    seen: Vec<u8>,
    escapes: Escapes,
    has_set_keys: bool,
}

impl RawTerminal {
    pub(super) fn enter(inner: OwnedFd) -> io::Result<Self> {
        ioctl_fionbio(&inner, true)?;
        let (original, inner) = (tcgetattr(stdin())?, Arc::new(inner));
        let mut terminal = Self { original, inner, relay: Arc::default(), thread: None };
        terminal.resume().map(|()| terminal)
    }

    /// In the background the kernel stops this process here, so nothing is relayed until `fg`.
    pub(super) fn resume(&mut self) -> io::Result<()> {
        self.make_raw()?;
        let (inner, relay, (stop, stopper)) = (self.inner.clone(), self.relay.clone(), io::pipe()?);
        let thread = thread::Builder::new().spawn(move || relay.lock().run(&inner, &stop))?;
        self.thread = Some((stopper, thread));
        Ok(())
    }

    pub(super) fn make_raw(&self) -> io::Result<()> {
        let mut raw = self.original.clone();
        raw.make_raw();
        // A read then never waits, even if another process has taken the key.
        raw.special_codes[SpecialCodeIndex::VMIN] = 0;
        raw.special_codes[SpecialCodeIndex::VTIME] = 0;
        retry_on_intr(|| tcsetattr(stdin(), OptionalActions::Now, &raw))?;
        self.copy_size();
        Ok(())
    }

    pub(super) fn copy_size(&self) {
        let _ = tcgetwinsize(stdin()).and_then(|size| tcsetwinsize(&self.inner, size));
    }

    /// Whether the command reads single keys, as a program does that draws the screen itself.
    pub(super) fn is_drawn_on(&self) -> bool {
        tcgetattr(&self.inner).is_ok_and(|it| !it.local_modes.contains(LocalModes::ICANON))
    }

    /// Shows the rest of the output, and leaves the terminal as the user's shell had it.
    pub(super) fn leave(&mut self) {
        let Some((stopper, thread)) = self.thread.take() else { return };
        drop(stopper);
        let _ = thread.join();
        let mut relay = self.relay.lock();
        relay.escapes.finish();
        if relay.escapes.has_found_other() {
            let keys = if relay.has_set_keys { PLAIN_KEYS } else { b"" };
            let _ =
                write_all(stdout(), &[QUIET_MODES, keys].concat()).and_then(|()| discard_answers());
        }
        let _ = tcsetattr(stdin(), OptionalActions::Drain, &self.original);
    }

    /// Gives the start and the end of the output.
    pub(super) fn finish(mut self) -> Vec<u8> {
        self.leave();
        std::mem::take(&mut self.relay.lock().seen)
    }
}

impl Drop for RawTerminal {
    fn drop(&mut self) {
        self.leave();
    }
}

impl Relay {
    fn run(&mut self, inner: &OwnedFd, stop: &PipeReader) {
        let (mut buffer, mut has_keyboard) = (vec![0; BUFFER], true);
        loop {
            let room = if self.unsent.is_empty() { PollFlags::empty() } else { PollFlags::OUT };
            let mut waiting =
                vec![PollFd::new(stop, PollFlags::IN), PollFd::new(inner, PollFlags::IN | room)];
            if has_keyboard && self.unsent.is_empty() {
                waiting.push(PollFd::from_borrowed_fd(stdin(), PollFlags::IN));
            }
            let _ = poll(&mut waiting, None);
            if !waiting[0].revents().is_empty() {
                break;
            }
            if let Some(events) = waiting.get(2).map(PollFd::revents).filter(|it| !it.is_empty()) {
                match read(stdin(), &mut buffer[..]) {
                    Ok(count) if count > 0 => self.unsent.extend(&buffer[..count]),
                    Ok(_) | Err(Errno::AGAIN | Errno::INTR) => {
                        has_keyboard = events == PollFlags::IN
                    }
                    Err(_) => has_keyboard = false,
                }
            }
            if !self.unsent.is_empty() {
                self.unsent.drain(..write(inner, &self.unsent).unwrap_or(0));
            }
            if !matches!(self.show(inner, &mut buffer), Ok(()) | Err(Errno::AGAIN | Errno::INTR)) {
                return;
            }
        }
        let _ = (0..LAST_READS).try_for_each(|_| self.show(inner, &mut buffer));
    }

    fn show(&mut self, inner: &OwnedFd, buffer: &mut [u8]) -> rustix::io::Result<()> {
        let count = Some(read(inner, &mut *buffer)?).filter(|it| *it > 0).ok_or(Errno::IO)?;
        let bytes = &buffer[..count];
        keep_ends(&mut self.seen, bytes);
        if !self.escapes.has_found_other() {
            self.escapes.spell_out(bytes);
        }
        self.has_set_keys = self.has_set_keys || memchr::memmem::find(bytes, b"\x1b[>").is_some();
        // If the user's terminal has gone, SIGHUP follows.
        let _ = write_all(stdout(), bytes);
        Ok(())
    }
}

/// Reads whatever the terminal still has to answer to the command, which the user's shell would
/// take for typing. A terminal answers in order, so that is all that comes before the answers to
/// our own questions. Their order is random, so that the command can't have asked the same.
fn discard_answers() -> io::Result<()> {
    let bits = getrandom::u32().map_err(io::Error::other)?;
    let asked = (0..u32::BITS).map(|bit| QUESTIONS[(bits >> bit & 1) as usize]);
    let (questions, expected): (Vec<&[u8]>, Vec<u8>) = asked.unzip();
    write_all(stdout(), &questions.concat())?;

    let (deadline, mut answers, mut byte) = (Instant::now() + MAX_DISCARDING, Vec::new(), [0]);
    while !answers.ends_with(&expected) && Instant::now() < deadline {
        let waiting = &mut [PollFd::from_borrowed_fd(stdin(), PollFlags::IN)];
        // One byte at a time: what follows the last answer is the user's.
        if retry_on_intr(|| poll(waiting, Some(&SILENCE)))? == 0 || read(stdin(), &mut byte)? == 0 {
            break;
        }
        answers.extend(byte.iter().filter(|it| QUESTIONS.iter().any(|(_, last)| last == *it)));
    }
    Ok(())
}

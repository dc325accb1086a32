//! `playground requests --watch`.

use std::cell::RefCell;
use std::collections::HashSet;
use std::convert::Infallible;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{read, retry_on_intr};
use rustix::stdio::stdin;
use rustix::termios::{QueueSelector, tcflush};

use super::common::say;
use super::scope::Scope;
use super::{answer, request_text};
use crate::approval::{self, Listener, Request, RequestKind, Status, Stored};

/// After a question has been answered elsewhere, so that what was being typed for it doesn't answer
/// the next.
const PAUSE: Duration = Duration::from_secs(1);
const LONGEST_LINE: usize = 64;

enum Typed {
    Line(String),
    EndOfInput,
    /// The request no longer waits.
    TooLate,
}

/// Without input to read, it only lists them, and `allow` answers from elsewhere.
pub(super) fn run(scope: &Scope, dirs: &[PathBuf], json: bool) -> anyhow::Result<Infallible> {
    let listener = approval::watch(&scope.state, dirs)?;
    say(format_args!("Watching for the requests of {}. Ctrl-C ends it.", scope.listed(dirs)));
    let (mut out, mut shown, mut has_input) = (io::stdout(), HashSet::new(), !json);
    loop {
        listener.clear();
        let waiting = RefCell::new(HashSet::new());
        let is_new = |it: &Request| {
            it.status == Status::Waiting
                && waiting.borrow_mut().insert(it.id)
                && !shown.contains(&it.id)
        };
        let mut new = Stored::all(&scope.state, is_new)?;
        shown = waiting.into_inner();
        new.retain(|it| scope.has(it, dirs));
        if new.is_empty() {
            retry_on_intr(|| poll(&mut [PollFd::new(&listener, PollFlags::IN)], None))?;
        }
        for stored in new.iter().filter(|it| it.is_unchanged()) {
            if json {
                writeln!(out, "{}", request_text::as_json(stored))?;
                continue;
            }
            // What was typed before the question appeared is no answer to it.
            let _ = has_input.then(|| tcflush(stdin(), QueueSelector::IFlush));
            request_text::write(&mut out, scope, stored)?;
            has_input = has_input && prompt(scope, stored, &listener)?;
            if !has_input {
                request_text::write_commands(&mut out, scope, stored)?;
            }
        }
    }
}

/// False at the end of input.
fn prompt(scope: &Scope, stored: &Stored, listener: &Listener) -> io::Result<bool> {
    let (mut out, is_host) = (io::stdout(), stored.request.kind == RequestKind::Host);
    let lasting = if is_host { ", [a]lways, ne[v]er" } else { "" };
    loop {
        write!(out, "Allow it? [y]es, [n]o{lasting}, [s]kip: ")?;
        out.flush()?;
        let line = match read_line(stored, listener)? {
            Typed::Line(line) => line,
            Typed::EndOfInput => return writeln!(out).map(|()| false),
            Typed::TooLate => {
                writeln!(out, "\nIt has been answered elsewhere, or withdrawn.\n")?;
                std::thread::sleep(PAUSE);
                return Ok(true);
            }
        };
        let (status, always) = match line.trim().to_lowercase().as_str() {
            "y" | "yes" => (Status::Allowed, false),
            "n" | "no" => (Status::Denied, false),
            "a" | "always" if is_host => (Status::Allowed, true),
            "v" | "never" if is_host => (Status::Denied, true),
            "s" | "skip" => return writeln!(out).map(|()| true),
            _ => continue,
        };
        match answer::to_request(scope, stored, status, always) {
            Ok(answered) => return writeln!(out, "{}\n", answered.text).map(|()| true),
            Err(error) => writeln!(out, "playground: {error:#}")?,
        }
    }
}

/// A byte at a time, since a buffer would hide the next line from `poll`.
fn read_line(stored: &Stored, listener: &Listener) -> io::Result<Typed> {
    let mut line = Vec::new();
    loop {
        listener.clear();
        if !stored.is_unchanged() {
            return Ok(Typed::TooLate);
        }
        let typing = PollFd::from_borrowed_fd(stdin(), PollFlags::IN);
        let mut sources = [typing, PollFd::new(listener, PollFlags::IN)];
        retry_on_intr(|| poll(&mut sources, None))?;
        if sources[0].revents().is_empty() {
            continue;
        }
        let mut byte = [0];
        match (retry_on_intr(|| read(stdin(), &mut byte)), byte) {
            (Ok(0) | Err(_), _) => return Ok(Typed::EndOfInput),
            (_, [b'\n']) => return Ok(Typed::Line(String::from_utf8_lossy(&line).into_owned())),
            (_, [byte]) => line.extend((line.len() < LONGEST_LINE).then_some(byte)),
        }
    }
}

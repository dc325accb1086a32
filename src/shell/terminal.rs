//! `playground run`: one command in a sandbox, with this process's streams relayed to it.
//!
//! Relayed rather than passed on, so that the command never holds the user's terminal, or a
//! descriptor of a file outside.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::thread::{self, JoinHandle};
use std::time::SystemTime;

use futures_util::future::select_all;
use rustix::process::Signal;
use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::{
    OptionalActions, Termios, isatty, tcgetattr, tcgetwinsize, tcsetattr, tcsetwinsize,
};
use tokio::signal::unix::{SignalKind, signal};
use tracing::Instrument;

use super::notes::{Audience, CommandResult};
use super::{ShellContext, ShellError};
use crate::audit::Event;
use crate::sandbox::{Launch, Process, Program, SessionHandle, Stream};

const PASSED_ON: [Signal; 7] = [
    Signal::INT,
    Signal::TERM,
    Signal::HUP,
    Signal::QUIT,
    Signal::USR1,
    Signal::USR2,
    Signal::WINCH,
];
/// How much of each end of each stream is searched for errors. One stream may be a whole session.
const READ_FOR_NOTES: usize = 64 << 10;

pub(crate) struct RunResult {
    pub(crate) status: u8,
    pub(crate) notes: Vec<String>,
}

/// Runs the plan's command, which the audit log knows as `shown`. It leaves no process behind.
pub(crate) async fn run(
    context: &ShellContext,
    shown: &str,
    directory: PathBuf,
    disk_is_full: bool,
    audience: Audience,
) -> Result<RunResult, ShellError> {
    let span = tracing::info_span!("session", id = %context.id("session", 0));
    let finished =
        run_in_sandbox(context, shown, directory, disk_is_full, audience).instrument(span).await;
    context.finish().await;
    finished
}

async fn run_in_sandbox(
    context: &ShellContext,
    shown: &str,
    directory: PathBuf,
    disk_is_full: bool,
    audience: Audience,
) -> Result<RunResult, ShellError> {
    let listen = |it: &Signal| signal(SignalKind::from_raw(it.as_raw()));
    let mut signals = PASSED_ON.iter().map(listen).collect::<io::Result<Vec<_>>>()?;
    let sandbox = context.launcher.open().await?;
    let (session, job) = (&context.id("session", 0), &context.id("job", 0));
    let (running, check) = context.before_command(&sandbox, shown).await?;
    tell_the_user(&check.notes);
    context.audit.record(Event::Command { session, job, command: shown });

    let streams = choose_streams();
    let on_terminal = streams.contains(&Stream::Terminal);
    let terminal_type = std::env::var("TERM").ok().filter(|_| on_terminal);
    let launch = Launch {
        program: Program::Planned,
        environment: terminal_type.map(|it| ("TERM".into(), it)).into_iter().collect(),
        directory: directory.clone(),
        streams,
        size: tcgetwinsize(stdin()).map_or((24, 80), |size| (size.ws_row, size.ws_col)),
        disk_is_full,
    };
    let started = SystemTime::now();
    let mut process = sandbox.launch(launch).await?;
    let terminal = on_terminal
        .then(|| process.streams.first().map(RawTerminal::enter))
        .flatten()
        .transpose()?;
    let relays = relay(streams, std::mem::take(&mut process.streams))?;

    let status = loop {
        tokio::select! {
            status = pass_on_signals(&mut process, &sandbox, &mut signals, terminal.as_ref()) => break status,
            // The command may run for hours, so the user hears at once of a file that is taken out.
            Ok(()) = context.launcher.wait_for_findings() => {
                tell_the_user(&context.refresh_rules().await.map_or_else(|it| vec![it.to_string()], |it| it.notes));
            }
        }
    };
    // This ends what the command left running, and so the streams.
    sandbox.kill_all().await;
    context.launcher.close(&sandbox).await?;
    let output: Vec<_> = relays.into_iter().map(|it| it.join().unwrap_or_default()).collect();
    drop(terminal);

    let output = anstream::adapter::strip_bytes(&output.join(&b'\n')).into_vec();
    let exit_code = status.into();
    let result = CommandResult {
        audience,
        command: shown,
        started,
        directories: [&directory; 2],
        exit_code,
        output: &String::from_utf8_lossy(&output),
        disk_was_full: disk_is_full,
    };
    let mut notes =
        context.after_command(running, &sandbox, job, Default::default(), &result).await;
    notes.extend(sandbox.network_notes());
    context.audit.record(Event::Exit { session, job, exit_code, timed_out: false });
    tracing::info!(exit_code, "command ended");
    Ok(RunResult { status, notes })
}

/// A terminal only if it is both read and written: in a pipeline, it may be another's to read.
fn choose_streams() -> [Stream; 3] {
    let file = |fd| rustix::fs::fstat(fd).ok().map(|it| (it.st_dev, it.st_ino));
    let both = if isatty(stdin()) && isatty(stdout()) { Stream::Terminal } else { Stream::Pipe };
    // One stream for `2>&1` keeps the order of the two.
    [both, both, if file(stdout()) == file(stderr()) { Stream::Same } else { Stream::Pipe }]
}

fn tell_the_user(notes: &[String]) {
    // A raw terminal doesn't return to the start of the line by itself.
    let line_end = if isatty(stderr()) { "\r\n" } else { "\n" };
    for note in notes {
        let line = format!("playground: {}{line_end}", note.replace(char::is_control, "?"));
        let _ = io::stderr().write_all(line.as_bytes());
    }
}

async fn pass_on_signals(
    process: &mut Process,
    sandbox: &SessionHandle,
    signals: &mut [tokio::signal::unix::Signal],
    terminal: Option<&RawTerminal>,
) -> u8 {
    loop {
        let next = select_all(signals.iter_mut().map(|it| Box::pin(it.recv())));
        let signal = tokio::select! {
            status = process.wait() => return status,
            (_, which, _) = next => PASSED_ON[which],
        };
        match terminal {
            Some(terminal) if signal == Signal::WINCH => terminal.copy_size(),
            _ => sandbox.signal(0, signal).await,
        }
    }
}

/// Gives the threads that relay output, each of which ends with the start and the end of what it saw.
fn relay(streams: [Stream; 3], ends: Vec<OwnedFd>) -> io::Result<Vec<JoinHandle<Vec<u8>>>> {
    let own = |fd: BorrowedFd| fd.try_clone_to_owned().map(File::from);
    let mut ends = ends.into_iter().map(File::from);
    if let Some(input) = ends.next() {
        // Never joined: it may wait on a read for ever.
        let from = own(stdin())?;
        thread::Builder::new().spawn(move || copy(from, input))?;
    }
    let outputs =
        [stdout(), stderr()].into_iter().zip(&streams[1..]).filter(|(_, it)| **it != Stream::Same);
    let start = |((to, _), from)| {
        own(to).and_then(|to| thread::Builder::new().spawn(move || copy(from, to)))
    };
    outputs.zip(ends).map(start).collect()
}

/// When either side closes, so does the other, as with a plain pipe.
fn copy(mut from: File, mut to: File) -> Vec<u8> {
    let (mut buffer, mut ends) = (vec![0; 64 << 10], Vec::new());
    while let Some(count) =
        retry_when_ready(&mut from, rustix::event::PollFlags::IN, |it| it.read(&mut buffer))
    {
        let mut rest = &buffer[..count];
        ends.extend_from_slice(rest);
        if ends.len() > 4 * READ_FOR_NOTES {
            ends.splice(READ_FOR_NOTES..ends.len() - READ_FOR_NOTES, [b'\n']);
        }
        while !rest.is_empty() {
            let Some(count) =
                retry_when_ready(&mut to, rustix::event::PollFlags::OUT, |it| it.write(rest))
            else {
                return ends;
            };
            rest = &rest[count..];
        }
    }
    ends
}

/// The caller's streams may be non-blocking, as Node leaves them. `None` at the end.
fn retry_when_ready(
    file: &mut File,
    ready: rustix::event::PollFlags,
    mut transfer: impl FnMut(&mut File) -> io::Result<usize>,
) -> Option<usize> {
    loop {
        match transfer(file) {
            Ok(count) => return (count > 0).then_some(count),
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted
                ) =>
            {
                let _ = rustix::event::poll(&mut [rustix::event::PollFd::new(file, ready)], None);
            }
            Err(_) => return None,
        }
    }
}

/// While this lives, keys go to the session's terminal untouched, Ctrl-C included.
struct RawTerminal {
    original: Termios,
    inner: OwnedFd,
}

impl RawTerminal {
    fn enter(inner: &OwnedFd) -> io::Result<Self> {
        let terminal = Self { original: tcgetattr(stdin())?, inner: inner.try_clone()? };
        let mut raw = terminal.original.clone();
        raw.make_raw();
        tcsetattr(stdin(), OptionalActions::Now, &raw)?;
        Ok(terminal)
    }

    fn copy_size(&self) {
        let _ = tcgetwinsize(stdin()).and_then(|size| tcsetwinsize(&self.inner, size));
    }
}

impl Drop for RawTerminal {
    fn drop(&mut self) {
        let _ = tcsetattr(stdin(), OptionalActions::Drain, &self.original);
    }
}

//! One command, from its start until its output expires.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::sync::watch;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use super::ShellError;
use super::input::Input;
use super::output::{Output, OutputStream, Page};
use super::output_pool::PooledOutput;
use crate::sandbox::SessionHandle;

/// A reader that has some output waits this long for more, so that it gets a whole answer.
const QUIET_TIME: Duration = Duration::from_millis(250);
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_COMMAND_SHOWN: usize = 120;
/// How much of each end of each stream is searched for errors.
const READ_FOR_NOTES: usize = 8 << 10;

pub(crate) struct Job {
    pub(crate) id: String,
    pub(crate) session: String,
    /// The start of the command, to know it by.
    pub(crate) command: String,
    pub(super) number: u64,
    pub(super) sandbox: Arc<SessionHandle>,
    /// Asks the task that runs the job to end it.
    pub(super) stop: CancellationToken,
    pub(super) input: tokio::sync::Mutex<Option<Input>>,
    output: Arc<PooledOutput>,
    state: Mutex<JobState>,
    /// Changes with each output, and at the end.
    activity: watch::Sender<()>,
    ended: CancellationToken,
}

struct JobState {
    read_to: u64,
    cwd: String,
    notes: Vec<String>,
    had_undecodable: bool,
    exit: Option<(Exit, Instant)>,
}

#[derive(Clone, Copy)]
pub(crate) struct Exit {
    pub(crate) exit_code: i32,
    pub(crate) timed_out: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum ReadFrom {
    /// The start and the end of all output.
    BothEnds,
    /// From this cursor, or else from the end of the last read.
    Cursor(Option<u64>),
}

pub(crate) struct JobStatus {
    pub(crate) page: Page,
    pub(crate) exit: Option<Exit>,
    pub(crate) cwd: String,
    pub(crate) notes: Vec<String>,
}

impl Job {
    pub(super) fn new(
        (id, number): (String, u64),
        session: &str,
        command: &str,
        sandbox: Arc<SessionHandle>,
        cwd: String,
        output: Arc<PooledOutput>,
    ) -> Self {
        let state =
            JobState { read_to: 0, cwd, notes: Vec::new(), had_undecodable: false, exit: None };
        Self {
            id,
            session: session.to_owned(),
            command: command.chars().take(MAX_COMMAND_SHOWN).collect(),
            number,
            sandbox,
            stop: CancellationToken::new(),
            input: tokio::sync::Mutex::new(None),
            output,
            state: Mutex::new(state),
            activity: watch::Sender::new(()),
            ended: CancellationToken::new(),
        }
    }

    pub(super) fn record(&self, source: OutputStream, text: &str, had_undecodable: bool) {
        self.output.push(source, text);
        let mut state = self.state.lock();
        if had_undecodable && !std::mem::replace(&mut state.had_undecodable, true) {
            let note = "Some output was not UTF-8 and shows as U+FFFD. Pipe it through base64 for exact bytes.";
            state.notes.push(note.into());
        }
        if !text.is_empty() {
            self.activity.send_replace(());
        }
    }

    /// Each note is shown once, with the next read.
    pub(crate) fn note(&self, notes: impl IntoIterator<Item = String>) {
        self.state.lock().notes.extend(notes);
    }

    pub(super) fn finish(&self, exit: Exit, cwd: Option<String>) {
        let mut state = self.state.lock();
        state.exit = Some((exit, Instant::now()));
        if let Some(cwd) = cwd {
            state.cwd = cwd;
        }
        if let Ok(mut input) = self.input.try_lock() {
            *input = None;
        }
        self.output.mark_ended();
        self.ended.cancel();
        self.activity.send_replace(());
    }

    pub(crate) fn exit(&self) -> Option<Exit> {
        self.state.lock().exit.map(|(exit, _)| exit)
    }

    pub(super) fn ended_at(&self) -> Option<Instant> {
        self.state.lock().exit.map(|(_, at)| at)
    }

    /// Whether it runs, or has left a process running.
    pub(crate) async fn has_processes(&self) -> bool {
        !self.ended.is_cancelled() || self.sandbox.has_processes(self.number).await
    }

    pub(super) fn output_for_notes(&self) -> String {
        let ends = |stream| self.output.read(|it| it.ends(stream, READ_FOR_NOTES));
        let both = ends(OutputStream::Stdout) + "\n" + &ends(OutputStream::Stderr);
        anstream::adapter::strip_str(&both).to_string()
    }

    pub(crate) async fn wait_for_end(&self) {
        self.ended.cancelled().await;
    }

    /// Returns at the end, at the deadline, or once unread output has stopped coming.
    pub(crate) async fn wait_for_output(
        &self,
        cursor: Option<u64>,
        deadline: Instant,
        budget: usize,
    ) {
        let mut activity = self.activity.subscribe();
        while !self.ended.is_cancelled() {
            let unread = {
                let state = self.state.lock();
                self.output.read(Output::end).saturating_sub(cursor.unwrap_or(state.read_to))
            };
            let until =
                if unread > 0 { deadline.min(Instant::now() + QUIET_TIME) } else { deadline };
            if unread >= budget as u64
                || Instant::now() >= until
                || timeout_at(until, activity.changed()).await.is_err()
            {
                return;
            }
        }
    }

    pub(crate) fn read(&self, reading: ReadFrom, budget: usize) -> JobStatus {
        let mut state = self.state.lock();
        let page = self.output.read(|output| match reading {
            ReadFrom::BothEnds => output.summary(budget),
            ReadFrom::Cursor(cursor) => output.page(cursor.unwrap_or(state.read_to), budget),
        });
        state.read_to = page.cursor;
        let (exit, notes) = (state.exit.map(|(exit, _)| exit), std::mem::take(&mut state.notes));
        JobStatus { page, exit, cwd: state.cwd.clone(), notes }
    }

    pub(crate) async fn write(&self, text: &str, close: bool) -> Result<(), ShellError> {
        let closed = || ShellError::InputClosed { job: self.id.clone() };
        let mut slot = self.input.lock().await;
        let input = slot.as_mut().filter(|_| !self.ended.is_cancelled()).ok_or_else(closed)?;
        let (bytes, note) = input.encode(text, close);
        self.note(note);
        let mut rest = bytes.as_slice();
        match timeout(WRITE_TIMEOUT, input.writer.write_all_buf(&mut rest)).await {
            Ok(written) => written.map_err(|_| closed())?,
            Err(_) => {
                return Err(ShellError::InputFull {
                    job: self.id.clone(),
                    taken: bytes.len() - rest.len(),
                });
            }
        }
        if close && !input.is_terminal {
            *slot = None;
        }
        Ok(())
    }

    /// Ends the command, or what it left running, and returns when that is done.
    pub(crate) async fn kill(&self) {
        if self.ended.is_cancelled() {
            self.sandbox.kill(self.number).await;
        }
        self.stop.cancel();
        self.wait_for_end().await;
    }
}

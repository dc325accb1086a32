//! When a call that follows a job returns.

use std::future::pending;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::Job;
use super::output::Output;
use super::pattern::Pattern;
use crate::sandbox::InputWait;

/// A reader that has some output waits this long for more, so that it gets a whole answer.
const QUIET_TIME: Duration = Duration::from_millis(250);
/// Input and output take a moment to cross a terminal, so one look at a job proves nothing.
const LOOKS_FOR_INPUT: (u32, Duration) = (3, Duration::from_millis(40));
/// A server that is silent and idle for this many looks has finished starting.
const LOOKS_FOR_SERVER: (u32, Duration) = (8, Duration::from_millis(250));
/// The interval of looks at a job that isn't about to need anything grows to this.
const LONGEST_INTERVAL: Duration = Duration::from_millis(400);
/// From here on lie the ports that the kernel picks, as it does for a test suite's own servers.
const FIRST_EPHEMERAL_PORT: u16 = 32768;

/// What ends a wait, beside the job's end and the deadline.
#[derive(Default)]
pub(crate) struct Wait {
    /// Where the output of interest starts. Default: after the last read.
    pub(crate) cursor: Option<u64>,
    pub(crate) pattern: Option<Pattern>,
    /// That output has paused, or has reached this many bytes.
    pub(crate) output: Option<usize>,
    /// The job has come to wait for input.
    pub(crate) input: bool,
    /// The job has become an idle server.
    pub(crate) server: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Wake {
    End,
    Deadline,
    Match,
    Output,
    Input,
    Server { port: u16 },
}

impl Job {
    pub(crate) async fn wait(&self, wait: Wait, out_of_time: impl Future<Output = ()>) -> Wake {
        let cursor = wait.cursor.unwrap_or_else(|| self.read_to());
        tokio::select! {
            biased;
            () = self.wait_for_end() => Wake::End,
            () = out_of_time => Wake::Deadline,
            wake = self.until_match(cursor, wait.pattern) => wake,
            wake = self.until_input(), if wait.input => wake,
            wake = self.until_pause(cursor, wait.output) => wake,
            wake = self.until_server(), if wait.server => wake,
        }
    }

    async fn until_match(&self, mut cursor: u64, pattern: Option<Pattern>) -> Wake {
        let Some(mut pattern) = pattern else { return pending().await };
        let mut activity = self.activity.subscribe();
        loop {
            let (start, source, text) = self.output.read(|it| it.chunk_at(cursor));
            if text.is_empty() {
                let _ = activity.changed().await;
                continue;
            }
            cursor = start + text.len() as u64;
            // A pattern can be slow, and the provider has one thread.
            let search = move || (pattern.matches_with(source, &text), pattern);
            match tokio::task::spawn_blocking(search).await {
                Ok((false, unmatched)) => pattern = unmatched,
                Ok((true, _)) => return Wake::Match,
                Err(_) => return pending().await,
            }
        }
    }

    async fn until_pause(&self, cursor: u64, enough: Option<usize>) -> Wake {
        let Some(enough) = enough else { return pending().await };
        let mut activity = self.activity.subscribe();
        loop {
            let unread = self.output.read(Output::end).saturating_sub(cursor);
            let patience = if unread > 0 { QUIET_TIME } else { Duration::MAX };
            if unread >= enough as u64 || timeout(patience, activity.changed()).await.is_err() {
                return Wake::Output;
            }
        }
    }

    async fn until_input(&self) -> Wake {
        self.until_steady(LOOKS_FOR_INPUT, || async {
            (!self.has_told_of_waiting() && self.waits_for_input().await).then_some(Wake::Input)
        })
        .await
    }

    async fn until_server(&self) -> Wake {
        self.until_steady(LOOKS_FOR_SERVER, || async {
            let activity = self.sandbox.observe(self.number).await;
            let port = *activity.ports.first()?;
            (!activity.is_busy && port < FIRST_EPHEMERAL_PORT).then_some(Wake::Server { port })
        })
        .await
    }

    /// Returns once `look` has found something `count` times in a row, with no output meanwhile.
    async fn until_steady<Look: Future<Output = Option<Wake>>>(
        &self,
        (count, shortest): (u32, Duration),
        look: impl Fn() -> Look,
    ) -> Wake {
        let (mut found, mut interval) = (0, shortest);
        loop {
            let before = self.output.read(Output::end);
            sleep(interval).await;
            let wake = look().await;
            (found, interval) = match wake {
                Some(_) if self.output.read(Output::end) == before => (found + 1, shortest),
                Some(_) => (0, shortest),
                None => (0, LONGEST_INTERVAL.min(interval + interval / 4)),
            };
            if let Some(wake) = wake.filter(|_| found == count) {
                return wake;
            }
        }
    }

    /// A program that also waits for a timer or a socket may be at work on the last input. Then
    /// only a prompt shows that it wants more.
    pub(crate) async fn waits_for_input(&self) -> bool {
        // While it is locked, input is still on its way.
        let reads_keys = self.input.try_lock().ok().and_then(|it| Some(it.as_ref()?.reads_keys()));
        let Some(reads_keys) = reads_keys else { return false };
        let activity = self.sandbox.observe(self.number).await;
        !activity.is_busy
            && match activity.input {
                InputWait::Only => true,
                InputWait::AmongOthers => self.shows_prompt(),
                InputWait::Unknown => reads_keys && self.shows_prompt(),
                InputWait::No => false,
            }
    }
}

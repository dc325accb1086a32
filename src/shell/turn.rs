//! Runs one command: in the session's own shell, or apart from it in a copy.

use std::io::Write;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::OwnedMutexGuard;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::input::Input;
use super::job::Ending;
use super::notes::Aftermath;
use super::output::Source;
use super::script::{self, Script};
use super::seat::{self, Prepared, Seat};
use super::shell_process::Outcome;
use super::streams::{self, Flush};
use super::{Command, Job, Session, ShellError, lock};
use crate::audit::Event;
use crate::sandbox::{CommandFiles, LimitHits, Moment, Process, Program, Stream};

const TIMED_OUT: i32 = 124;
const KILLED: u8 = 137;
/// How long an interrupted shell has to come back before it is replaced.
const INTERRUPT_PATIENCE: Duration = Duration::from_secs(2);
/// A shell that has had no command for this long saves its state.
const SAVE_WHEN_IDLE: Duration = Duration::from_millis(20);

/// The right to start the session's next command.
pub(crate) struct Turn {
    session: Arc<Session>,
    seat: OwnedMutexGuard<Seat>,
}

/// A job on its way to its end.
struct Run {
    session: Arc<Session>,
    job: Arc<Job>,
    timeout: Option<Duration>,
    directory: PathBuf,
    hits_before: LimitHits,
    disk_was_full: bool,
    flushes: Vec<Flush>,
    unfinished: TaskTrackerToken,
}

impl Session {
    /// Past the deadline it waits on only if no job is in the way.
    pub(crate) async fn turn(self: Arc<Self>, deadline: Instant) -> Result<Turn, ShellError> {
        let holder = async {
            sleep_until(deadline).await;
            loop {
                if let Some(job) = lock(&self.holder).upgrade().filter(|job| job.ending().is_none())
                {
                    return job.id.clone();
                }
                sleep(Duration::from_millis(20)).await;
            }
        };
        let seat = tokio::select! {
            biased;
            seat = Arc::clone(&self.seat).lock_owned() => seat,
            job = holder => return Err(ShellError::Busy { job }),
        };
        Ok(Turn { session: self, seat })
    }
}

impl Turn {
    pub(crate) async fn start(mut self, command: Command) -> Result<Arc<Job>, ShellError> {
        let session = Arc::clone(&self.session);
        let oversight = &session.oversight;
        if command.text.contains('\0') {
            return Err(ShellError::Nul { argument: "command" });
        }
        let directory = oversight.directory(command.cwd.as_deref())?;
        session.make_room_for_a_job()?;
        let runs_apart = command.background || command.pty;

        let mut sandbox = self.seat.furnish(&session).await?;
        if runs_apart || script::is_risky(&command.text) || !sandbox.info.shell_is_bash {
            self.seat.save(&sandbox).await;
            sandbox = self.seat.furnish(&session).await?;
        }
        let Prepared { job: number, mut files } = self
            .seat
            .take_prepared(&session, &sandbox, command.stdin.is_some() && !runs_apart)
            .await?;
        files.command.write_all(command.text.as_bytes())?;
        let review = oversight.review(Moment::BetweenCommands).await?;

        if session.destroyed.is_cancelled() {
            return Err(session.unknown());
        }

        let cwd = self.seat.shell.as_ref().map(|shell| shell.directory.clone()).unwrap_or_default();
        let handle = (oversight.handle("job", number), number);
        let output = oversight.outputs.add();
        let job =
            Arc::new(Job::new(handle, &session.id, &command.text, sandbox, cwd.clone(), output));
        job.note(self.seat.notes.drain(..).chain(review.notes));
        oversight.audit.record(Event::Command {
            session: &session.id,
            job: &job.id,
            command: &command.text,
        });

        let run = Run {
            session: Arc::clone(&session),
            job: Arc::clone(&job),
            timeout: command.timeout,
            directory: directory.clone().unwrap_or_else(|| cwd.into()),
            hits_before: review.hits,
            disk_was_full: command.disk_is_full,
            flushes: Vec::new(),
            unfinished: session.unfinished.token(),
        };
        if runs_apart {
            run.start_apart(command, directory).await?;
        } else {
            self.start_in_shell(run, files, &command, directory).await?;
        }
        session.keep(Arc::clone(&job));
        Ok(job)
    }

    async fn start_in_shell(
        mut self,
        mut run: Run,
        mut files: CommandFiles,
        command: &Command,
        directory: Option<PathBuf>,
    ) -> Result<(), ShellError> {
        if let (Some(file), Some(text)) = (&mut files.stdin, &command.stdin) {
            file.write_all(text.as_bytes())?;
        }
        let shell = self.seat.shell.as_mut().ok_or(ShellError::WontStart)?;
        run.pump([files.stdout, files.stderr])?;
        shell.send(|script, nonce| script.run(command, directory.as_deref(), nonce)).await;
        *lock(&self.session.holder) = Arc::downgrade(&run.job);
        self.session.shell_taken.notify_waiters();
        tokio::spawn(self.see_through(run));
        Ok(())
    }

    async fn see_through(self, run: Run) {
        let Self { session, mut seat } = self;
        let job = Arc::clone(&run.job);
        let Some(shell) = &mut seat.shell else { return };
        let (outcome, timed_out) = tokio::select! {
            outcome = shell.outcome() => (Some(outcome), false),
            timed_out = run.until_stopped() => {
                job.sandbox.kill(job.number).await;
                shell.probe();
                (timeout(INTERRUPT_PATIENCE, shell.outcome()).await.ok(), timed_out)
            }
        };
        let status = match outcome {
            Some(Outcome::Done(status) | Outcome::Exited(status) | Outcome::Broken(status)) => {
                status
            }
            None => KILLED,
        };
        seat.is_unsaved = true;
        if !matches!(outcome, Some(Outcome::Done(_))) {
            // After `exit`, what the command left running stays, as it would otherwise.
            if !matches!(outcome, Some(Outcome::Exited(_))) {
                seat.end_shell(&job.sandbox).await;
            }
            seat.shell = None;
            if !session.destroyed.is_cancelled() {
                let failure = seat.furnish(&session).await.err().map(|error| error.to_string());
                job.note(seat.notes.drain(..).chain(failure));
            }
        }
        let cwd = seat.shell.as_ref().map(|shell| shell.directory.clone());
        // Init makes the next command's files while the reply goes out.
        tokio::join!(
            biased;
            seat.prepare_ahead(&session, &job.sandbox),
            run.conclude(status, timed_out, cwd),
        );
        let next_command = timeout(SAVE_WHEN_IDLE, session.shell_taken.notified());
        drop(seat);
        if next_command.await.is_err()
            && let Ok(mut seat) = session.seat.try_lock()
        {
            seat.save(&job.sandbox).await;
        }
    }
}

impl Run {
    async fn start_apart(
        mut self,
        command: Command,
        directory: Option<PathBuf>,
    ) -> Result<(), ShellError> {
        let job = Arc::clone(&self.job);
        let arguments = Script(&job.sandbox.info).job_arguments(directory.as_deref(), command.pty);
        let mut launch = seat::launch(&self.session);
        launch.program = Program::Job { job: job.number, arguments };
        launch.disk_is_full = command.disk_is_full;
        if command.pty {
            launch.streams = [Stream::Terminal, Stream::Terminal, Stream::Same];
        }
        let mut process = job.sandbox.launch(launch).await.map_err(ShellError::JobWontStart)?;
        let mut ends = std::mem::take(&mut process.streams).into_iter();
        let writer = streams::writer(ends.next().ok_or(ShellError::WontStart)?)?;
        *job.input.lock().await = Some(Input::new(writer, command.pty));
        self.pump(ends)?;
        tokio::spawn(self.see_through_apart(process));
        if let Some(stdin) = command.stdin {
            tokio::spawn(async move {
                if let Err(error @ ShellError::InputFull { .. }) = job.write(&stdin, false).await {
                    job.note([error.to_string()]);
                }
            });
        }
        Ok(())
    }

    async fn see_through_apart(self, mut process: Process) {
        let (status, timed_out) = tokio::select! {
            status = process.wait() => (status, false),
            timed_out = self.until_stopped() => {
                self.job.sandbox.kill(self.job.number).await;
                (timeout(INTERRUPT_PATIENCE, process.wait()).await.unwrap_or(KILLED), timed_out)
            }
        };
        self.conclude(status, timed_out, None).await;
    }

    fn pump(&mut self, ends: impl IntoIterator<Item = OwnedFd>) -> std::io::Result<()> {
        for (source, end) in [Source::Stdout, Source::Stderr].into_iter().zip(ends) {
            self.flushes.push(streams::pump(Arc::downgrade(&self.job), source, end)?);
        }
        Ok(())
    }

    /// True for a time-out, false for a request.
    async fn until_stopped(&self) -> bool {
        let stopped = self.session.destroyed.run_until_cancelled(self.job.stop.cancelled());
        timeout(self.timeout.unwrap_or(Duration::MAX), stopped).await.is_err()
    }

    async fn conclude(self, status: u8, timed_out: bool, cwd: Option<String>) {
        let Self {
            session, job, directory, hits_before, disk_was_full, flushes, unfinished, ..
        } = self;
        for flush in flushes {
            flush.wait().await;
        }
        let exit_code = if timed_out { TIMED_OUT } else { status.into() };
        let aftermath = Aftermath {
            exit_code,
            last_output: &job.last_output(),
            directory: &directory,
            disk_was_full,
        };
        job.note(job.sandbox.network_notes());
        job.note(session.oversight.look_back(&job.id, hits_before, &aftermath).await);
        session.oversight.audit.record(Event::Exit {
            session: &session.id,
            job: &job.id,
            exit_code,
            timed_out,
        });
        job.finish(Ending { exit_code, timed_out }, cwd);
        drop(unfinished);
    }
}

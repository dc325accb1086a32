//! The shell tools' handlers.

mod disk;
mod render;
mod specs;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use tokio::time::Instant;

use super::arguments::NoArguments;
use super::asking;
use super::call::Call;
use super::checkpoint_tools::CheckpointTools;
use super::clients::ClientProfile;
use super::reply::{Outcome, ToolError};
use super::tool::Tool;
use crate::audit::Event;
use crate::files::Quota;
use crate::shell::{
    Command, Job, JobStatus, Pattern, Reading, SessionOptions, Sessions, ShellError, Wait, Wake,
};

const DEFAULT_TIMEOUT_MS: u64 = 300_000;
/// Well under the 60 s after which clients give up on a call.
const DEFAULT_WAIT_MS: u64 = 30_000;
const DEFAULT_READ_WAIT_MS: u64 = 10_000;
const DEFAULT_WRITE_WAIT_MS: u64 = 2_000;
const LONGEST_WAIT_MS: u64 = 600_000;

pub(super) struct ShellTools {
    pub(super) sessions: Arc<Sessions>,
    pub(super) quota: Arc<Quota>,
    pub(super) checkpoints: Arc<CheckpointTools>,
}

pub(super) fn tools(shell: &Arc<ShellTools>) -> Vec<Tool> {
    vec![
        Tool::new(&specs::EXEC, shell, exec),
        Tool::new(&specs::READ_JOB, shell, read_job),
        Tool::new(&specs::WRITE_JOB, shell, write_job),
        Tool::new(&specs::KILL_JOB, shell, kill_job),
        Tool::new(&specs::OPEN_SESSION, shell, open_session),
        Tool::new(&specs::LIST_SESSIONS, shell, list_sessions),
        Tool::new(&specs::CLOSE_SESSION, shell, close_session),
        Tool::new(&specs::DESTROY_SESSION, shell, destroy_session),
    ]
}

#[derive(Deserialize, JsonSchema)]
struct Exec {
    command: String,
    /// Default: one shared session
    session: Option<String>,
    /// For this call only
    cwd: Option<String>,
    stdin: Option<String>,
    /// Then it is killed. Default 300000; none in the background or with 0
    timeout_ms: Option<u64>,
    /// Default 30000
    wait_ms: Option<u64>,
    /// Return at once
    #[serde(default)]
    background: bool,
    /// Give it a terminal
    #[serde(default)]
    pty: bool,
    /// Return only at "exit", or when the output matches this regex
    until: Option<String>,
    /// true: bytes as written. false: as a terminal shows them
    raw: Option<bool>,
    /// Move a server that holds the shell to the background
    step_aside: Option<bool>,
}

async fn exec(shell: Arc<ShellTools>, call: Call, asked: Exec) -> Outcome {
    let Exec { command: text, session, cwd, stdin, timeout_ms, wait_ms, background, pty, .. } =
        asked;
    let (until, is_known) = (parse_until(asked.until)?, is_known(&call));
    let step_aside = asked.step_aside.unwrap_or(is_known);
    let refused = |error| shell.refused(error, cwd.as_deref().unwrap_or("exec"));
    let start_by = deadline(wait_ms, DEFAULT_WAIT_MS);
    let session = shell.sessions.for_command(session.as_deref()).map_err(refused)?;
    let lock = session.lock_shell(start_by, step_aside);
    let lock = call.cancellation().run_until_cancelled(lock).await;
    let lock = lock.unwrap_or(Err(ShellError::Cancelled)).map_err(refused)?;
    let checkpoint = shell.checkpoints.before_exec(&call).await?;

    let timeout = timeout_ms.or((!background).then_some(DEFAULT_TIMEOUT_MS));
    let excess = disk::excess(&call, &shell.quota).await.map(|(used, _)| used);
    let disk_is_full = excess.is_some();
    let running = asking::before_command(&call, &text);
    let command = Command {
        text,
        cwd: cwd.clone(),
        stdin,
        timeout: timeout.filter(|ms| *ms > 0).map(Duration::from_millis),
        timeout_is_default: timeout_ms.is_none(),
        background,
        may_step_aside: step_aside,
        raw: asked.raw.unwrap_or(!is_known),
        pty,
        disk_is_full,
    };
    let job = lock.start(command).await.map_err(refused)?;
    asking::until_its_end(running, &job);
    disk::watch(&shell.quota, &shell.sessions.context.audit, &job, excess);

    let at_once = background && wait_ms.is_none() && until.is_none();
    let input = background || pty;
    let server = !background && step_aside && wait_ms.is_none();
    let wait = until.unwrap_or_else(|| Wait { input, server, ..Wait::default() });
    let by = if at_once { Instant::now() } else { start_by };
    let waiting = follow(&call, &job, wait, by);
    let wake = call.cancellation().run_until_cancelled(waiting).await;
    if wake.is_none() {
        job.kill().await;
    }
    disk::mention(&call, &shell.quota, &job, disk_is_full).await;
    if job.exit().is_none() {
        shell.mention_findings(&job).await;
    }
    asking::mention(&call, &job, by).await;
    let reading = Reading { cursor: Some(0), both_ends: true, budget: budget(&call) };
    let status = read(&call, &job, reading, None).await;
    Ok(render::job(&job, status, wake.unwrap_or(Wake::End), checkpoint.map(|it| it.to_string())))
}

#[derive(Deserialize, JsonSchema)]
struct ReadJob {
    job: String,
    /// Default: after the last read
    cursor: Option<u64>,
    /// Default 10000, or 30000 with until
    wait_ms: Option<u64>,
    /// Return only at "exit", or when new output matches this regex
    until: Option<String>,
    /// As for exec
    raw: Option<bool>,
}

async fn read_job(shell: Arc<ShellTools>, call: Call, asked: ReadJob) -> Outcome {
    let ReadJob { job, cursor, wait_ms, until, raw } = asked;
    let (job, until) = (shell.sessions.job(&job)?, parse_until(until)?);
    let by =
        deadline(wait_ms, if until.is_some() { DEFAULT_WAIT_MS } else { DEFAULT_READ_WAIT_MS });
    let (output, input) = (Some(budget(&call)), is_known(&call));
    let both_ends = until.is_some();
    let wait = until.unwrap_or_else(|| Wait { output, input, ..Wait::default() });
    shell.answer(&call, &job, (Wait { cursor, ..wait }, by), both_ends, raw).await
}

#[derive(Deserialize, JsonSchema)]
struct WriteJob {
    job: String,
    /// No newline is added
    #[serde(default)]
    stdin: String,
    /// End its input
    #[serde(default)]
    close: bool,
    /// Default 2000, or 30000 with until
    wait_ms: Option<u64>,
    /// As for read_job
    until: Option<String>,
}

async fn write_job(shell: Arc<ShellTools>, call: Call, asked: WriteJob) -> Outcome {
    let WriteJob { job, stdin, close, wait_ms, until } = asked;
    let (job, until) = (shell.sessions.job(&job)?, parse_until(until)?);
    // The job may be a shell, and this its next command.
    job.note(shell.sessions.context.refresh_rules().await?.notes);
    job.write(&stdin, close).await?;
    let by =
        deadline(wait_ms, if until.is_some() { DEFAULT_WAIT_MS } else { DEFAULT_WRITE_WAIT_MS });
    // A terminal echoes at once, so a pause in its output may come before the answer.
    let output = (!job.needs_rendering(None)).then(|| budget(&call));
    let both_ends = until.is_some();
    let wait = until.unwrap_or_else(|| Wait { output, input: true, ..Wait::default() });
    shell.answer(&call, &job, (wait, by), both_ends, None).await
}

#[derive(Deserialize, JsonSchema)]
struct KillJob {
    job: String,
}

async fn kill_job(shell: Arc<ShellTools>, call: Call, asked: KillJob) -> Outcome {
    let job = shell.sessions.job(&asked.job)?;
    job.kill().await;
    shell.answer(&call, &job, (Wait::default(), Instant::now()), false, None).await
}

#[derive(Deserialize, JsonSchema)]
struct OpenSession {
    name: Option<String>,
    cwd: Option<String>,
    #[serde(default)]
    env: BTreeMap<String, String>,
}

async fn open_session(shell: Arc<ShellTools>, _: Call, asked: OpenSession) -> Outcome {
    let OpenSession { name, cwd, env } = asked;
    let opened = shell.sessions.open(SessionOptions { name, cwd: cwd.clone(), env }).await;
    let refused = |error| shell.refused(error, cwd.as_deref().unwrap_or("open_session"));
    let (session, reattached) = opened.map_err(refused)?;
    Ok(render::opened(&shell.sessions.context, &session, reattached))
}

async fn list_sessions(shell: Arc<ShellTools>, call: Call, _: NoArguments) -> Outcome {
    Ok(render::sessions(&shell.sessions.visible(), budget(&call)))
}

#[derive(Deserialize, JsonSchema)]
struct OneSession {
    /// Id or name
    session: String,
}

async fn close_session(shell: Arc<ShellTools>, _: Call, asked: OneSession) -> Outcome {
    Ok(render::closed(&*shell.sessions.detach(&asked.session)?))
}

async fn destroy_session(shell: Arc<ShellTools>, _: Call, asked: OneSession) -> Outcome {
    Ok(render::destroyed(&asked.session, shell.sessions.destroy(&asked.session).await?))
}

impl ShellTools {
    async fn answer(
        &self,
        call: &Call,
        job: &Arc<Job>,
        (wait, by): (Wait, Instant),
        both_ends: bool,
        raw: Option<bool>,
    ) -> Outcome {
        let reading = Reading { cursor: wait.cursor, both_ends, budget: budget(call) };
        // Nobody will see the reply to a cancelled call, so it must not use up any output.
        let wake = call.cancellation().run_until_cancelled(follow(call, job, wait, by)).await;
        let wake = wake.ok_or(ToolError::new("Cancelled."))?;
        self.mention_findings(job).await;
        asking::mention(call, job, by).await;
        Ok(render::job(job, read(call, job, reading, raw).await, wake, None))
    }

    /// What the guard has done while a job runs, or a process that it left.
    async fn mention_findings(&self, job: &Job) {
        job.note(
            self.sessions.context.refresh_rules().await.map(|it| it.notes).unwrap_or_default(),
        );
    }

    fn refused(&self, error: ShellError, subject: &str) -> ToolError {
        if let Some((reason, rule)) = error.refusal() {
            self.sessions.context.audit.record(Event::Refusal { reason, subject, rule });
        }
        error.into()
    }
}

/// A model reads a known client's replies, and a program may depend on how another's come.
fn is_known(call: &Call) -> bool {
    *call.client() != ClientProfile::OTHER
}

fn parse_until(until: Option<String>) -> Result<Option<Wait>, ShellError> {
    Ok(match until.as_deref() {
        None | Some("") => None,
        Some("exit") => Some(Wait::default()),
        Some(pattern) => Some(Wait { pattern: Some(Pattern::new(pattern)?), ..Wait::default() }),
    })
}

/// If time runs out on a job that waits for input, that is the reason to give.
async fn follow(call: &Call, job: &Job, wait: Wait, by: Instant) -> Wake {
    let has_time = by > Instant::now();
    let mut wake = job.wait(wait, call.out_of_time(by)).await;
    if wake == Wake::Deadline && has_time && job.waits_for_input().await {
        wake = Wake::Input;
    }
    if wake == Wake::Input {
        job.tell_of_waiting();
    }
    wake
}

async fn read(call: &Call, job: &Arc<Job>, reading: Reading, raw: Option<bool>) -> JobStatus {
    if !job.needs_rendering(raw) {
        return job.read_raw(reading);
    }
    let job = Arc::clone(job);
    call.blocking(move |_| job.read_rendered(reading)).await
}

/// For output in one reply, which holds it twice if it has a structured half.
fn budget(call: &Call) -> usize {
    const FOR_THE_REST: usize = 1024;
    let share = call.reply_limit() / if call.client().structured { 2 } else { 1 };
    share - FOR_THE_REST.min(share / 2)
}

fn deadline(wait_ms: Option<u64>, default: u64) -> Instant {
    Instant::now() + Duration::from_millis(wait_ms.unwrap_or(default).min(LONGEST_WAIT_MS))
}

//! The shell tools' handlers.

mod disk;
mod render;
mod specs;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use tokio::time::{Instant, timeout_at};

use super::arguments::NoArguments;
use super::call::Call;
use super::checkpoint_tools::CheckpointTools;
use super::reply::{Outcome, ToolError};
use super::tool::Tool;
use crate::audit::Event;
use crate::files::Quota;
use crate::shell::{Command, Job, ReadFrom, SessionOptions, Sessions, ShellError};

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
}

async fn exec(shell: Arc<ShellTools>, call: Call, asked: Exec) -> Outcome {
    let Exec { command: text, session, cwd, stdin, timeout_ms, wait_ms, background, pty } = asked;
    let refused = |error| shell.refused(error, cwd.as_deref().unwrap_or("exec"));
    let start_by = deadline(wait_ms, DEFAULT_WAIT_MS);
    let session = shell.sessions.for_command(session.as_deref()).map_err(refused)?;
    let lock = call.cancellation().run_until_cancelled(session.lock_shell(start_by)).await;
    let lock = lock.unwrap_or(Err(ShellError::Cancelled)).map_err(refused)?;
    let checkpoint = shell.checkpoints.before_exec(&call).await?;

    let timeout_ms = timeout_ms.or((!background).then_some(DEFAULT_TIMEOUT_MS));
    let timeout = timeout_ms.filter(|ms| *ms > 0).map(Duration::from_millis);
    let excess = disk::excess(&call, &shell.quota).await.map(|(used, _)| used);
    let disk_is_full = excess.is_some();
    let command = Command { text, cwd: cwd.clone(), stdin, timeout, background, pty, disk_is_full };
    let job = lock.start(command).await.map_err(refused)?;
    disk::watch(&shell.quota, &shell.sessions.context.audit, &job, excess);

    let reply_by = if background && wait_ms.is_none() { Instant::now() } else { start_by };
    let waiting = timeout_at(reply_by, job.wait_for_end());
    if call.cancellation().run_until_cancelled(waiting).await.is_none() {
        job.kill().await;
    }
    disk::mention(&call, &shell.quota, &job, disk_is_full).await;
    if job.exit().is_none() {
        shell.mention_findings(&job).await;
    }
    Ok(render::job(
        &job,
        job.read(ReadFrom::BothEnds, budget(&call)),
        checkpoint.map(|it| it.to_string()),
    ))
}

#[derive(Deserialize, JsonSchema)]
struct ReadJob {
    job: String,
    /// Default: after the last read
    cursor: Option<u64>,
    /// Default 10000
    wait_ms: Option<u64>,
}

async fn read_job(shell: Arc<ShellTools>, call: Call, asked: ReadJob) -> Outcome {
    let job = shell.sessions.job(&asked.job)?;
    shell.read(&call, &job, asked.cursor, deadline(asked.wait_ms, DEFAULT_READ_WAIT_MS)).await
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
    /// Default 2000
    wait_ms: Option<u64>,
}

async fn write_job(shell: Arc<ShellTools>, call: Call, asked: WriteJob) -> Outcome {
    let job = shell.sessions.job(&asked.job)?;
    // The job may be a shell, and this its next command.
    job.note(shell.sessions.context.refresh_rules().await?.notes);
    job.write(&asked.stdin, asked.close).await?;
    shell.read(&call, &job, None, deadline(asked.wait_ms, DEFAULT_WRITE_WAIT_MS)).await
}

#[derive(Deserialize, JsonSchema)]
struct KillJob {
    job: String,
}

async fn kill_job(shell: Arc<ShellTools>, call: Call, asked: KillJob) -> Outcome {
    let job = shell.sessions.job(&asked.job)?;
    job.kill().await;
    shell.read(&call, &job, None, Instant::now()).await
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
    Ok(render::sessions(&shell.sessions.all(), budget(&call)))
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
    async fn read(&self, call: &Call, job: &Job, cursor: Option<u64>, by: Instant) -> Outcome {
        let output = job.wait_for_output(cursor, by, budget(call));
        // Nobody will see the reply to a cancelled call, so it must not use up any output.
        call.cancellation()
            .run_until_cancelled(output)
            .await
            .ok_or(ToolError::new("Cancelled."))?;
        self.mention_findings(job).await;
        Ok(render::job(job, job.read(ReadFrom::Cursor(cursor), budget(call)), None))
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

/// For output in one reply, which holds it twice if it has a structured half.
fn budget(call: &Call) -> usize {
    const FOR_THE_REST: usize = 1024;
    let share = call.reply_limit() / if call.client().structured { 2 } else { 1 };
    share - FOR_THE_REST.min(share / 2)
}

fn deadline(wait_ms: Option<u64>, default: u64) -> Instant {
    Instant::now() + Duration::from_millis(wait_ms.unwrap_or(default).min(LONGEST_WAIT_MS))
}

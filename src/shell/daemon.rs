//! The sandbox API's way into the default session: to the daemon there, and to its ports.

use std::io;
use std::sync::Arc;

use tokio::net::{TcpStream, UnixStream};

use super::{Session, Sessions, ShellContext, ShellError};
use crate::audit::Event;
use crate::sandbox::{CallChannel, CallNote, CallTerms, RunningCommand, SessionHandle};

/// An honest daemon sends fewer than ten for a call.
const MAX_NOTES: usize = 32;

/// One call to the daemon, until the command that it may have started has ended.
pub(crate) struct DaemonCall {
    context: Arc<ShellContext>,
    session: String,
    /// In the audit log, where it stands for the call's command.
    pub(crate) job: String,
    channel: CallChannel,
    _running: RunningCommand,
}

impl Sessions {
    /// Also gives the connection, which takes one HTTP request.
    pub(crate) async fn call_daemon(
        self: &Arc<Self>,
        disk_is_full: bool,
    ) -> Result<(UnixStream, DaemonCall), ShellError> {
        let (session, context) = (self.for_command(None)?, Arc::clone(&self.context));
        context.root.require_current()?;
        let sandbox = session.live_sandbox().await?;
        let (_running, _) = context.before_command(&sandbox, "(a call of the sandbox API)").await?;
        let terms = CallTerms { variables: context.variables.lock().clone(), disk_is_full };
        let (connection, channel) = sandbox.call_daemon(&terms).await?;
        let (session, job) = (session.id.clone(), context.id("job", context.next_number()));
        Ok((connection, DaemonCall { context, session, job, channel, _running }))
    }

    /// Builds the default session ahead of its first call.
    pub(crate) async fn prepare_default(self: &Arc<Self>) -> Result<(), ShellError> {
        self.for_command(None)?.live_sandbox().await.map(drop)
    }

    /// Connects to a port on the session's own loopback.
    pub(crate) async fn dial(
        self: &Arc<Self>,
        port: u16,
    ) -> Result<io::Result<TcpStream>, ShellError> {
        Ok(self.for_command(None)?.live_sandbox().await?.dial(port).await)
    }
}

impl Session {
    /// It starts no shell, and waits for none that runs a job.
    async fn live_sandbox(&self) -> Result<Arc<SessionHandle>, ShellError> {
        let current = || self.sandbox.lock().clone().filter(|it| !it.has_ended());
        loop {
            if let Some(sandbox) = current() {
                return Ok(sandbox);
            }
            let lock = tokio::time::timeout(super::reading::START_INTERVAL, self.foreground.lock());
            if let Ok(mut foreground) = lock.await {
                return match current() {
                    Some(sandbox) => Ok(sandbox),
                    None => foreground.start_afresh(self).await,
                };
            }
        }
    }
}

impl DaemonCall {
    /// Keeps the daemon's notes in the audit log, until it has finished with the call.
    pub(crate) async fn record(&self) {
        let (session, job, mut text) = (self.session.as_str(), self.job.as_str(), String::new());
        let audit = &self.context.audit;
        for _ in 0..MAX_NOTES {
            match self.channel.next_note().await {
                Some(CallNote::CommandText(part)) => text += &part,
                Some(CallNote::Command) => {
                    audit.record(Event::Command { session, job, command: &text });
                }
                Some(CallNote::Exit { code: exit_code, timed_out }) => {
                    audit.record(Event::Exit { session, job, exit_code, timed_out });
                }
                Some(CallNote::Call { name, paths, ok, micros }) => {
                    let paths = &paths.iter().map(String::as_str).collect::<Vec<_>>();
                    audit.record(Event::Call { tool: &name, paths, dry_run: false, ok, micros });
                }
                None => break,
            }
        }
        // What the guard has found goes into the log.
        let _ = self.context.refresh_rules().await;
    }

    /// Has the daemon end the call's command or upload.
    pub(crate) fn end_for_disk(&self) {
        let (subject, rule) = (self.job.as_str(), Some("limits.disk"));
        self.context.audit.record(Event::Refusal { reason: "limit", subject, rule });
        self.channel.disk_is_full();
    }
}

//! What the holder of a session's turn has to itself: the shell, and the next command's files.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::session::Session;
use super::shell_process::ShellProcess;
use super::{ShellError, lock};
use crate::sandbox::{CommandFiles, Launch, Program, SessionHandle, Stream};

/// What a process left running starts later than this is not the next command's doing.
const PREPARED_FOR: Duration = Duration::from_secs(1);
const TERMINAL_SIZE: (u16, u16) = (40, 120);

const NEW_SHELL: &str = "The shell ended, and a new one took over its directory, variables and \
    functions as they were last saved. Traps, open descriptors, the `jobs` list and any unsaved \
    change are lost.";
const NEW_SANDBOX: &str = "The session's processes all died, so it was started afresh. Its \
    directory, variables, functions and /tmp are lost.";

#[derive(Default)]
pub(super) struct Seat {
    pub(super) shell: Option<ShellProcess>,
    prepared: Option<(Prepared, Instant)>,
    had_a_shell: bool,
    /// A command has run since the shell's state was last saved.
    pub(super) is_unsaved: bool,
    /// For the next result.
    pub(super) notes: Vec<String>,
}

pub(super) struct Prepared {
    pub(super) job: u64,
    pub(super) files: CommandFiles,
}

impl Seat {
    /// Makes sure of a sandbox and a living shell in it.
    pub(super) async fn furnish(
        &mut self,
        session: &Session,
    ) -> Result<Arc<SessionHandle>, ShellError> {
        let known = lock(&session.sandbox).clone();
        if let (Some(sandbox), Some(shell)) = (&known, &self.shell)
            && !shell.has_ended()
        {
            return Ok(Arc::clone(sandbox));
        }
        self.shell = None;
        let sandbox = match known {
            Some(sandbox) if sandbox.is_alive().await => {
                self.notes.extend(self.had_a_shell.then(|| NEW_SHELL.into()));
                sandbox
            }
            dead => {
                self.notes.extend(dead.is_some().then(|| NEW_SANDBOX.into()));
                self.prepared = None;
                session.replace_sandbox().await?
            }
        };
        self.had_a_shell = false;
        self.shell =
            Some(ShellProcess::start(&sandbox, launch(session), &session.directory).await?);
        (self.had_a_shell, self.is_unsaved) = (true, true);
        Ok(sandbox)
    }

    /// A shell that can't save itself is ended, and the next command gets another.
    pub(super) async fn save(&mut self, sandbox: &SessionHandle) {
        if std::mem::take(&mut self.is_unsaved)
            && let Some(shell) = &mut self.shell
            && !shell.obeys(|script, nonce| script.save(nonce)).await
        {
            self.end_shell(sandbox).await;
        }
    }

    pub(super) async fn end_shell(&mut self, sandbox: &SessionHandle) {
        sandbox.kill_shell().await;
        self.shell = None;
    }

    pub(super) async fn take_prepared(
        &mut self,
        session: &Session,
        sandbox: &SessionHandle,
        with_stdin: bool,
    ) -> Result<Prepared, ShellError> {
        if let Some((prepared, at)) = self.prepared.take()
            && at.elapsed() < PREPARED_FOR
            && !with_stdin
        {
            return Ok(prepared);
        }
        let job = session.oversight.next_number();
        Ok(Prepared { job, files: sandbox.prepare(job, with_stdin).await? })
    }

    /// Done as a command ends, so that the next one doesn't wait for it.
    pub(super) async fn prepare_ahead(&mut self, session: &Session, sandbox: &SessionHandle) {
        self.prepared =
            self.take_prepared(session, sandbox, false).await.ok().map(|it| (it, Instant::now()));
    }
}

/// How any of the session's shells starts. The caller says which, and on what streams.
pub(super) fn launch(session: &Session) -> Launch {
    Launch {
        program: Program::Planned,
        environment: session.environment.clone(),
        directory: session.oversight.root.playground_root().to_owned(),
        streams: [Stream::Pipe; 3],
        size: TERMINAL_SIZE,
        disk_is_full: false,
    }
}

//! Why a shell call was refused.

use std::io;

use crate::root::PathError;
use crate::sandbox::SandboxError;

#[derive(Debug, thiserror::Error)]
pub(crate) enum ShellError {
    #[error("No shell: {0}.")]
    Sandbox(SandboxError),
    #[error(transparent)]
    Path(#[from] PathError),
    #[error(
        "Session {id:.64} not found. list_sessions names those that exist; none outlasts a restart \
         of the server."
    )]
    UnknownSession { id: String },
    #[error(
        "Job {id:.64} not found; it may have expired. list_sessions names those that are kept."
    )]
    UnknownJob { id: String },
    #[error(
        "{kind} {id:.64} not found: the server has restarted since it gave out that id. Lost are \
         its sessions' processes, output, directories, variables and /tmp. The files in the roots, \
         HOME and checkpoints are kept. Start again what should be running."
    )]
    Restarted { kind: &'static str, id: String },
    #[error("limits.sessions allows {limit} sessions. End one with destroy_session.")]
    TooManySessions { limit: usize },
    #[error(
        "{limit} other credentials have a default shell open, which is the most. Use a session \
         from open_session, or try again when one of them has been idle."
    )]
    TooManyShells { limit: usize },
    #[error("This credential has been revoked. Ask the operator for another.")]
    Revoked,
    #[error(
        "limits.jobs allows {limit} jobs a session, and all are running. End one with kill_job."
    )]
    TooManyJobs { limit: usize },
    #[error(
        "The command did not start: job {job} holds this session's shell. Wait for it with \
         read_job, end it with kill_job, or use another session."
    )]
    Busy { job: String },
    #[error(
        "The command did not start: job {job} holds this session's shell. It listens on port \
         {port}, which no other session reaches. Pass `step_aside` to run beside it, or end it \
         with kill_job."
    )]
    BusyServing { job: String, port: u16 },
    #[error("`until` is neither \"exit\" nor a regular expression: {cause}")]
    BadPattern { cause: String },
    #[error("The call was cancelled before its command started.")]
    Cancelled,
    #[error("`{argument}` holds a NUL character, which a shell can't take.")]
    Nul { argument: &'static str },
    #[error("`{argument}` may be at most {limit} bytes long.")]
    TooLong { argument: &'static str, limit: usize },
    #[error("{name:.64?} is not a variable's name: use letters, digits and `_`.")]
    BadVariable { name: String },
    #[error(
        "Job {job} takes no input: it has ended, its input was closed, or it was started without \
         `background` or `pty`."
    )]
    InputClosed { job: String },
    #[error("Job {job} is not reading: it took {taken} bytes of the input, and not the rest.")]
    InputFull { job: String, taken: usize },
    #[error(
        "The shell can't be started. It may have hit limits.processes or limits.memory: end a job, or destroy the session."
    )]
    WontStart,
    #[error("The job can't be started: {0}. It may have hit limits.processes.")]
    JobWontStart(SandboxError),
    #[error("The command can't be handed to the shell: {0}. destroy_session gives a fresh start.")]
    Handover(io::Error),
}

// Not `#[from]`: the messages hold their causes, which a chain of sources would print again.
impl From<SandboxError> for ShellError {
    fn from(cause: SandboxError) -> Self {
        Self::Sandbox(cause)
    }
}

impl From<io::Error> for ShellError {
    fn from(cause: io::Error) -> Self {
        Self::Handover(cause)
    }
}

impl ShellError {
    /// For the audit log, if a rule was the cause: the true reason, and the rule.
    pub(crate) fn refusal(&self) -> Option<(&'static str, Option<&str>)> {
        match self {
            Self::Sandbox(_) => Some(("cannot_confine", None)),
            Self::Path(error) => Some((error.refusal()?, error.pattern())),
            Self::TooManySessions { .. } => Some(("limit", Some("limits.sessions"))),
            Self::TooManyShells { .. } => Some(("limit", None)),
            Self::TooManyJobs { .. } => Some(("limit", Some("limits.jobs"))),
            _ => None,
        }
    }
}

//! What a provider may ask of the launcher and of a session's init, and what they answer.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::tripwire::Tripwire;

/// No request has room for a path, a mount or a grant.
#[derive(Serialize, Deserialize)]
pub(super) enum ToLauncher {
    /// Answered with the session's number and a channel to its init.
    Open,
    Close {
        session: u64,
    },
    /// Brings masks and protections up to date. Answered with [`Reviewed`].
    Review(Moment),
    /// Ends every session. Answered with a last [`Report`].
    Finish,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Moment {
    BetweenCommands,
    AfterCommand,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Reviewed {
    pub(super) report: Report,
    /// One for each descriptor of the answer. Until one trips or the launcher speaks up, there is
    /// nothing new to report. Absent where only another look can tell.
    pub(super) tripwires: Option<Vec<Tripwire>>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Report {
    pub(crate) findings: Vec<Finding>,
    /// Findings that didn't fit.
    pub(crate) more_findings: usize,
    pub(crate) hits: LimitHits,
    /// No cgroup holds memory, or processes, so a refusal by rlimit goes uncounted.
    pub(crate) uncounted: bool,
}

/// A protected path that didn't exist before.
#[derive(Serialize, Deserialize)]
pub(crate) struct Finding {
    pub(crate) path: String,
    pub(crate) rule: String,
    /// Its new name, if it would have sent the host's git elsewhere.
    pub(crate) moved_to: Option<String>,
}

/// How often each limit has been hit since the launcher started.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct LimitHits {
    pub(crate) memory: u64,
    pub(crate) processes: u64,
}

/// Init is as confined as any command, so its requests may carry the agent's own text.
#[derive(Serialize, Deserialize)]
pub(super) enum ToInit {
    /// Answered with [`Surroundings`], or with the reason why the session couldn't be built.
    Describe,
    /// Answered with the status pipe and our ends of the streams.
    Launch(Launch),
    /// Makes fresh [`control_file`]s, and takes what the shell starts from now on to be `job`'s.
    Prepare {
        job: u64,
        with_stdin: bool,
    },
    /// Ends every process of a job. If it is the shell's current one, the shell is interrupted.
    Kill {
        job: u64,
    },
    /// Ends every job's processes in the same way, as the session is about to end.
    KillAll,
    /// Answered with whether any process of the job is left.
    HasProcesses {
        job: u64,
    },
    KillShell,
    Signal {
        job: u64,
        signal: i32,
    },
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Surroundings {
    pub(crate) shell_is_bash: bool,
    /// The folder of the [`control_file`]s.
    pub(crate) control: PathBuf,
}

pub(crate) mod control_file {
    pub(crate) const COMMAND: &str = "command";
    pub(crate) const STDIN: &str = "stdin";
    pub(crate) const STDOUT: &str = "stdout";
    pub(crate) const STDERR: &str = "stderr";
    /// The shell's variables and functions, as a script.
    pub(crate) const STATE: &str = "state";
}

/// Tells the shell to drop its command. One that no script traps.
pub(crate) const INTERRUPT: rustix::process::Signal = rustix::process::Signal::VTALARM;

#[derive(Serialize, Deserialize)]
pub(crate) struct Launch {
    pub(crate) program: Program,
    pub(crate) environment: Vec<(String, String)>,
    pub(crate) directory: PathBuf,
    pub(crate) streams: [Stream; 3],
    /// Rows and columns, if a stream is a terminal.
    pub(crate) size: (u16, u16),
    /// `limits.disk` is passed, so the program may write to no file.
    pub(crate) disk_is_full: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Program {
    /// The session's lasting shell, with these arguments.
    Shell(Vec<String>),
    /// Another shell, with the saved state on descriptor 3 and the command on 4.
    Job { job: u64, arguments: Vec<String> },
    /// The plan's command, as job 0.
    Planned,
}

/// Init makes every stream itself: no descriptor of the host's ever enters a session.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Stream {
    Pipe,
    Socket,
    Terminal,
    /// The same as the stream before it.
    Same,
}

//! What a provider may ask of the launcher and of a session's init, and what they answer.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::{Deserialize, Serialize};

/// No request has room for a path, a mount or a grant.
#[derive(Serialize, Deserialize)]
pub(super) enum ToLauncher {
    /// Answered with the session's number and a channel to its init.
    Open,
    Close {
        session: u64,
    },
    /// Brings masks and protections up to date. Answered with [`Checked`].
    Check(Moment),
    /// Ends every session. Answered with a last [`Report`].
    Finish,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Moment {
    BetweenCommands,
    AfterCommand,
    /// Nothing of the agent's runs any more. [`NowRunning::Nothing`] follows.
    BeforeIdle,
}

/// What the provider writes to a second channel, which the launcher reads only when it needs to.
#[derive(Serialize, Deserialize)]
pub(super) enum NowRunning {
    /// This command, or a process that it left. The text is only ever shown.
    Command(String),
    /// At most the sessions' shells, which wait for a command.
    Nothing,
}

pub(super) const MAX_FINDINGS: usize = 16;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Checked {
    pub(super) report: Report,
    /// One for each descriptor of the answer. Until one shows a change or the launcher sends a
    /// notification, there is nothing new to report. Absent where only another scan can tell.
    pub(super) probes: Option<Vec<Probe>>,
}

/// How a provider tells from a descriptor, without waking another process, that an answer is stale.
#[derive(Serialize, Deserialize)]
pub(super) enum Probe {
    /// It has something to read.
    Readable,
    /// It no longer holds this text.
    Text(String),
}

impl Probe {
    /// `None` if one is missing: the kernel drops descriptors that the receiver has no number for.
    pub(super) fn pair(probes: Vec<Self>, files: Vec<OwnedFd>) -> Option<Vec<(Self, OwnedFd)>> {
        (probes.len() == files.len()).then(|| probes.into_iter().zip(files).collect())
    }

    /// Every command asks twice, so all that can be polled share one system call.
    pub(super) fn any_has_changed(probes: &[(Self, OwnedFd)]) -> bool {
        let (polled, others): (Vec<_>, Vec<_>) =
            probes.iter().partition(|(probe, _)| matches!(probe, Self::Readable));
        let mut polled: Vec<_> =
            polled.into_iter().map(|(_, fd)| PollFd::new(fd, PollFlags::IN)).collect();
        others.into_iter().any(|(probe, fd)| probe.has_changed(fd))
            || (!polled.is_empty() && poll(&mut polled, Some(&Timespec::default())) != Ok(0))
    }

    /// An error counts as a change.
    pub(super) fn has_changed(&self, fd: impl AsFd) -> bool {
        match self {
            Self::Readable => {
                poll(&mut [PollFd::new(&fd, PollFlags::IN)], Some(&Timespec::default())) != Ok(0)
            }
            Self::Text(before) => !read_short(fd).is_ok_and(|now| now == *before),
        }
    }
}

/// The start of one of the kernel's short files, such as a cgroup's `pids.events`.
pub(super) fn read_short(file: impl AsFd) -> io::Result<String> {
    let mut text = [0; 512];
    let length = rustix::io::pread(file, &mut text, 0)?;
    Ok(String::from_utf8_lossy(&text[..length]).into_owned())
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Report {
    pub(crate) findings: Vec<Finding>,
    /// Findings that didn't fit.
    pub(crate) more_findings: usize,
    /// For the agent, as they are.
    pub(crate) notes: Vec<String>,
    pub(crate) hits: LimitHits,
    /// No cgroup holds processes, so a refusal by rlimit goes uncounted.
    pub(crate) uncounted: bool,
}

/// Something that the guard has done about a new path.
#[derive(Serialize, Deserialize)]
pub(crate) struct Finding {
    /// For the agent and the user.
    pub(crate) note: String,
    /// Of the audit log's `change` event, if there is to be one.
    pub(crate) action: Option<String>,
    pub(crate) subject: String,
    pub(crate) rule: String,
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
    /// Answered with [`SessionInfo`], or with the reason why the session couldn't be built.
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
    /// Answered with [`JobActivity`].
    Observe {
        job: u64,
    },
    /// Leaves the shell to its current job. The next one that is launched takes its place.
    StepAside,
    /// Ends the shell with which a job stepped aside.
    KillShellOf {
        job: u64,
    },
    /// Answered with [`Leftovers`].
    Leftovers,
    /// If the file tools may read there: answered with the real path, and its folder's descriptor.
    Find {
        path: OsString,
    },
    /// Opens such a real path for reading. Answered with its descriptor, or an error's number.
    Open {
        path: OsString,
    },
    /// Answered with a connection to the daemon, and a channel that takes [`CallTerms`] and then
    /// gives [`CallNote`]s.
    CallDaemon,
    /// Answered with a socket that connects there, unless that is refused at once.
    Dial {
        address: SocketAddr,
    },
    KillShell,
    Signal {
        job: u64,
        signal: i32,
    },
}

/// What the daemon is told before it reads a call's request.
#[derive(Serialize, Deserialize)]
pub(crate) struct CallTerms {
    pub(crate) variables: BTreeMap<String, String>,
    pub(crate) disk_is_full: bool,
}

/// What the daemon says of a call, for the audit log.
#[derive(Serialize, Deserialize)]
pub(crate) enum CallNote {
    /// A part of the command that is about to start, which may be longer than a message.
    CommandText(String),
    Command,
    Exit {
        code: i32,
        timed_out: bool,
    },
    Call {
        name: String,
        paths: Vec<String>,
        ok: bool,
        micros: u64,
    },
}

/// What a job's processes are doing. It only ever decides when a call returns.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct JobActivity {
    pub(crate) is_busy: bool,
    pub(crate) input: InputWait,
    /// The TCP ports on which they listen.
    pub(crate) ports: Vec<u16>,
}

/// Whether a job waits for its standard input.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) enum InputWait {
    #[default]
    No,
    Only,
    /// It also waits for a timer or a socket.
    AmongOthers,
    /// The system doesn't say.
    Unknown,
}

/// Whether a session has processes beside its shell.
#[derive(Serialize, Deserialize)]
pub(super) enum Leftovers {
    /// With one probe for each descriptor of the answer, of which one changes if there is such a
    /// process. There are none where the system has no such files.
    None(Vec<Probe>),
    /// Where the system has pidfds, the answer has one for one of them.
    Some,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SessionInfo {
    pub(crate) shell_is_bash: bool,
    /// The user's git does, and a session's doesn't.
    pub(crate) signs_commits: bool,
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

/// A monitor reports on its program in two bytes: this, or 0 and the exit status.
pub(super) const STOPPED: u8 = 1;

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
    /// The session's lasting shell, or a command of the daemon's, with these arguments.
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
    /// /dev/null. Its other end is nobody's.
    Null,
    /// The same as the stream before it.
    Same,
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_probe_shows_a_change_and_only_then() {
        let (events, mut source) = io::pipe().unwrap();
        let mut counter = tempfile::tempfile().unwrap();
        let on_counter = Probe::Text(read_short(&counter).unwrap());
        assert!(!Probe::Readable.has_changed(&events) && !on_counter.has_changed(&counter));

        source.write_all(b"event").unwrap();
        counter.write_all(b"max 1").unwrap();
        assert!(Probe::Readable.has_changed(&events) && on_counter.has_changed(&counter));
    }

    #[test]
    fn a_change_in_any_one_of_several_probes_shows() {
        for changed in 0..3 {
            let [(first, to_first), (last, to_last)] = [(); 2].map(|()| io::pipe().unwrap());
            let counter = tempfile::tempfile().unwrap();
            let probes = [
                (Probe::Readable, first.into()),
                (Probe::Text(String::new()), counter.try_clone().unwrap().into()),
                (Probe::Readable, last.into()),
            ];
            assert!(!Probe::any_has_changed(&probes));
            let sources = [to_first.as_fd(), counter.as_fd(), to_last.as_fd()];
            rustix::io::write(sources[changed], b"1").unwrap();
            assert!(Probe::any_has_changed(&probes));
        }
    }
}

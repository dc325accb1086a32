//! The provider's handle on one session's init. All that comes back is untrusted.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::process::Signal;
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;

use super::egress::Notices;
use super::link::{Link, polled_socket};
use super::protocol::ToInit;
use super::{Launch, SandboxError, Step, Surroundings};

/// The status of a process whose keeper died: as for SIGKILL.
const KILLED: u8 = 137;
/// An init that doesn't answer must not keep its session from being closed.
const KILL_ALL_PATIENCE: Duration = Duration::from_secs(2);

pub(crate) struct Sandbox {
    number: u64,
    link: Link,
    notices: Option<Notices>,
    pub(crate) surroundings: Surroundings,
}

/// Our ends of the files through which the shell runs one command.
pub(crate) struct CommandFiles {
    pub(crate) command: File,
    pub(crate) stdin: Option<File>,
    pub(crate) stdout: OwnedFd,
    pub(crate) stderr: OwnedFd,
}

pub(crate) struct Process {
    status: UnixStream,
    /// Our end of each stream, except those that are [`super::Stream::Same`].
    pub(crate) streams: Vec<OwnedFd>,
}

impl Sandbox {
    pub(super) async fn greet(number: u64, init: OwnedFd) -> Result<Self, SandboxError> {
        let link = Link::new("the session", init);
        let (surroundings, mut descriptors) = link.ask(&ToInit::Describe).await?;
        Ok(Self { number, link, notices: descriptors.pop().map(Notices), surroundings })
    }

    pub(super) fn number(&self) -> u64 {
        self.number
    }

    pub(super) fn hang_up(&self) {
        self.link.hang_up();
    }

    /// Why the proxy has turned connections away since the last call.
    pub(crate) fn network_notes(&self) -> Vec<String> {
        self.notices.as_ref().map(Notices::take).unwrap_or_default()
    }

    pub(crate) async fn is_alive(&self) -> bool {
        self.link.ask::<Surroundings>(&ToInit::Describe).await.is_ok()
    }

    pub(crate) async fn launch(&self, launch: Launch) -> Result<Process, SandboxError> {
        let ((), mut streams) = self.link.ask(&ToInit::Launch(launch)).await?;
        let status = streams.pop().ok_or("no descriptor is free").step("start a process")?;
        let status = polled_socket(status).step("watch a process")?;
        Ok(Process { status, streams })
    }

    pub(crate) async fn prepare(
        &self,
        job: u64,
        with_stdin: bool,
    ) -> Result<CommandFiles, SandboxError> {
        let ((), files) = self.link.ask(&ToInit::Prepare { job, with_stdin }).await?;
        let mut files = files.into_iter();
        let mut next = || files.next().ok_or("no descriptor is free").step("prepare a command");
        Ok(CommandFiles {
            command: next()?.into(),
            stdout: next()?,
            stderr: next()?,
            stdin: with_stdin.then(next).transpose()?.map(File::from),
        })
    }

    pub(crate) async fn kill(&self, job: u64) {
        self.tell(ToInit::Kill { job }).await;
    }

    /// Gives every process SIGTERM and a moment to act on it. Call it before closing the session.
    pub(crate) async fn kill_all(&self) {
        let _ = tokio::time::timeout(KILL_ALL_PATIENCE, self.tell(ToInit::KillAll)).await;
    }

    pub(crate) async fn has_processes(&self, job: u64) -> bool {
        matches!(self.link.ask(&ToInit::HasProcesses { job }).await, Ok((true, _)))
    }

    pub(crate) async fn kill_shell(&self) {
        self.tell(ToInit::KillShell).await;
    }

    pub(crate) async fn signal(&self, job: u64, signal: Signal) {
        self.tell(ToInit::Signal { job, signal: signal.as_raw() }).await;
    }

    /// These fail only when init has gone, and every process with it.
    async fn tell(&self, request: ToInit) {
        let _ = self.link.ask::<()>(&request).await;
    }
}

impl Process {
    /// The exit status, as a shell would give it. Safe to cancel.
    pub(crate) async fn wait(&mut self) -> u8 {
        self.status.read_u8().await.unwrap_or(KILLED)
    }

    pub(crate) fn has_ended(&self) -> bool {
        use rustix::event::{PollFd, PollFlags, Timespec, poll};
        poll(&mut [PollFd::new(&self.status, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
    }
}

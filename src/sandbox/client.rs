//! The provider's handles on its launcher, and on each session's init.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitOptions, waitpid};
use serde::de::DeserializeOwned;
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;
use tokio::sync::Mutex;

use super::egress::Notices;
#[cfg(any(target_os = "linux", target_os = "freebsd"))]
use super::launcher;
use super::protocol::{Checked, Probe, ToInit, ToLauncher};
use super::rpc::{Reply, RpcClient, polled_socket};
#[cfg(not(any(target_os = "linux", target_os = "freebsd")))]
use super::unsupported::launcher;
use super::{
    Launch, LimitHits, Moment, Plan, Report, SandboxError, SessionInfo, Step, channel, fork,
};

/// The status of a process whose monitor died: as for SIGKILL.
const KILLED: u8 = 137;
/// An init that doesn't answer must not keep its session from being closed.
const KILL_ALL_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Launcher {
    rpc: RpcClient,
    /// Held, and empty, while a request is out: the launcher may then have read events that it
    /// has not acted on yet.
    last_check: Mutex<Option<LastCheck>>,
}

struct LastCheck {
    hits: LimitHits,
    uncounted: bool,
    probes: Vec<(Probe, OwnedFd)>,
}

pub(crate) struct LauncherProcess(Vec<Pid>);

impl Launcher {
    /// Forks the launcher, so call it before the first thread and before `confine_self`.
    ///
    /// `plan` runs in the new process, once, when a shell is first needed. Of the caller's
    /// descriptors it has only those in `keep`.
    pub(crate) fn start(
        keep: &[BorrowedFd],
        plan: impl FnOnce() -> Result<Plan, SandboxError>,
    ) -> Result<(Self, LauncherProcess), SandboxError> {
        let (ours, theirs) = channel::pair().step("make the launcher's channel")?;
        let keep = [keep, &[theirs.as_fd(), rustix::stdio::stderr()]].concat();
        let pid =
            fork(&keep, || launcher::serve(theirs.as_fd(), plan)).step("start the launcher")?;
        let launcher =
            Self { rpc: RpcClient::new("the launcher", ours), last_check: Mutex::default() };
        Ok((launcher, LauncherProcess(vec![pid])))
    }

    pub(crate) async fn open(&self) -> Result<SessionHandle, SandboxError> {
        let (number, mut descriptors) = self.ask(&ToLauncher::Open).await?;
        let init = descriptors.pop().ok_or("no descriptor is free").step("open a session")?;
        let rpc = RpcClient::new("the session", init);
        let (info, mut descriptors) = rpc.ask(&ToInit::Describe).await?;
        Ok(SessionHandle { number, rpc, notices: descriptors.pop().map(Notices), info })
    }

    /// Returns once all of the session's processes are gone.
    pub(crate) async fn close(&self, session: &SessionHandle) -> Result<(), SandboxError> {
        session.rpc.hang_up();
        self.ask(&ToLauncher::Close { session: session.number }).await.map(|((), _)| ())
    }

    /// Brings masks and protections up to date. An error means that a rule isn't held, so no
    /// command may start.
    pub(crate) async fn check(&self, moment: Moment) -> Result<Report, SandboxError> {
        let mut last = self.last_check.lock().await;
        if let Some(LastCheck { hits, uncounted, probes }) = &*last
            && !self.rpc.has_notification()
            && !probes.iter().any(|(probe, fd)| probe.has_changed(fd))
        {
            return Ok(Report { hits: *hits, uncounted: *uncounted, ..Report::default() });
        }
        *last = None;
        let (Checked { report, probes }, descriptors) =
            self.rpc.ask(&ToLauncher::Check(moment)).await?;
        let Report { hits, uncounted, .. } = report;
        // The kernel drops descriptors that the receiver has no free number for.
        let probes = probes.filter(|it| it.len() == descriptors.len());
        let probes = probes.map(|it| it.into_iter().zip(descriptors).collect());
        *last = probes.map(|probes| LastCheck { hits, uncounted, probes });
        Ok(report)
    }

    /// Ends every session, and then the launcher.
    pub(crate) async fn finish(&self) -> Result<Report, SandboxError> {
        let report = self.ask(&ToLauncher::Finish).await;
        self.rpc.hang_up();
        Ok(report?.0)
    }

    async fn ask<T: DeserializeOwned>(&self, request: &ToLauncher) -> Reply<T> {
        let mut last = self.last_check.lock().await;
        *last = None;
        self.rpc.ask(request).await
    }
}

impl LauncherProcess {
    /// Adds a process that ends when the launcher does.
    pub(crate) fn with(mut self, follower: Option<Pid>) -> Self {
        self.0.extend(follower);
        self
    }

    /// For use after [`Launcher::finish`].
    pub(crate) fn wait(&self) {
        for pid in &self.0 {
            let ended = rustix::io::retry_on_intr(|| waitpid(Some(*pid), WaitOptions::empty()));
            if let Some(signal) = ended.ok().flatten().and_then(|it| it.1.terminating_signal()) {
                tracing::error!("the launcher or proxy, process {pid}, died of signal {signal}");
            }
        }
    }
}

/// One session's init. It runs beside the agent's commands, so nothing that it says is trusted.
pub(crate) struct SessionHandle {
    number: u64,
    rpc: RpcClient,
    notices: Option<Notices>,
    pub(crate) info: SessionInfo,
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

impl SessionHandle {
    /// Why the proxy has turned connections away since the last call.
    pub(crate) fn network_notes(&self) -> Vec<String> {
        self.notices.as_ref().map(Notices::take).unwrap_or_default()
    }

    pub(crate) async fn is_alive(&self) -> bool {
        self.rpc.ask::<SessionInfo>(&ToInit::Describe).await.is_ok()
    }

    pub(crate) async fn launch(&self, launch: Launch) -> Result<Process, SandboxError> {
        let ((), mut streams) = self.rpc.ask(&ToInit::Launch(launch)).await?;
        let status = streams.pop().ok_or("no descriptor is free").step("start a process")?;
        let status = polled_socket(status).step("watch a process")?;
        Ok(Process { status, streams })
    }

    pub(crate) async fn prepare(
        &self,
        job: u64,
        with_stdin: bool,
    ) -> Result<CommandFiles, SandboxError> {
        let ((), files) = self.rpc.ask(&ToInit::Prepare { job, with_stdin }).await?;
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
        let _ = tokio::time::timeout(KILL_ALL_TIMEOUT, self.tell(ToInit::KillAll)).await;
    }

    pub(crate) async fn has_processes(&self, job: u64) -> bool {
        matches!(self.rpc.ask(&ToInit::HasProcesses { job }).await, Ok((true, _)))
    }

    pub(crate) async fn kill_shell(&self) {
        self.tell(ToInit::KillShell).await;
    }

    pub(crate) async fn signal(&self, job: u64, signal: Signal) {
        self.tell(ToInit::Signal { job, signal: signal.as_raw() }).await;
    }

    /// These fail only when init has gone, and every process with it.
    async fn tell(&self, request: ToInit) {
        let _ = self.rpc.ask::<()>(&request).await;
    }
}

impl Process {
    /// The exit status, as a shell would give it. Safe to cancel.
    pub(crate) async fn wait(&mut self) -> u8 {
        self.status.read_u8().await.unwrap_or(KILLED)
    }

    pub(crate) fn has_ended(&self) -> bool {
        Probe::Readable.has_changed(&self.status)
    }
}

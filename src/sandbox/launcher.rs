//! The provider's handle on its launcher.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::process::{Pid, WaitOptions, waitpid};
use serde::de::DeserializeOwned;
use tokio::sync::Mutex;

use super::link::{Answer, Link};
use super::protocol::{Reviewed, ToLauncher};
use super::tripwire::{self, Tripwire};
use super::{LimitHits, Moment, Plan, Report, Sandbox, SandboxError, Step, channel, fork, system};

pub(crate) struct Launcher {
    link: Link,
    /// Held, and empty, while a request is out: the launcher may then have read events that it
    /// has not acted on yet.
    last_review: Mutex<Option<LastReview>>,
}

struct LastReview {
    hits: LimitHits,
    uncounted: bool,
    tripwires: Vec<(Tripwire, OwnedFd)>,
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
        let pid = fork(&keep, || system::launcher::serve(theirs.as_fd(), plan))
            .step("start the launcher")?;
        let launcher =
            Self { link: Link::new("the launcher", ours), last_review: Mutex::default() };
        Ok((launcher, LauncherProcess(vec![pid])))
    }

    pub(crate) async fn open(&self) -> Result<Sandbox, SandboxError> {
        let (number, mut descriptors) = self.ask(&ToLauncher::Open).await?;
        let init = descriptors.pop().ok_or("no descriptor is free").step("open a session")?;
        Sandbox::greet(number, init).await
    }

    /// Returns once all of the session's processes are gone.
    pub(crate) async fn close(&self, sandbox: &Sandbox) -> Result<(), SandboxError> {
        sandbox.hang_up();
        self.ask(&ToLauncher::Close { session: sandbox.number() }).await.map(|((), _)| ())
    }

    /// An error means that a rule isn't held, so no command may start.
    pub(crate) async fn review(&self, moment: Moment) -> Result<Report, SandboxError> {
        let mut last = self.last_review.lock().await;
        if let Some(LastReview { hits, uncounted, tripwires }) = &*last
            && !self.link.has_news()
            && !tripwires.iter().any(|(tripwire, fd)| tripwire.has_tripped(fd))
        {
            return Ok(Report { hits: *hits, uncounted: *uncounted, ..Report::default() });
        }
        *last = None;
        let (Reviewed { report, tripwires }, descriptors) =
            self.link.ask(&ToLauncher::Review(moment)).await?;
        let Report { hits, uncounted, .. } = report;
        let tripwires = tripwires.and_then(|it| tripwire::lay(it, descriptors));
        *last = tripwires.map(|tripwires| LastReview { hits, uncounted, tripwires });
        Ok(report)
    }

    /// Ends every session, and then the launcher.
    pub(crate) async fn finish(&self) -> Result<Report, SandboxError> {
        let report = self.ask(&ToLauncher::Finish).await;
        self.link.hang_up();
        Ok(report?.0)
    }

    async fn ask<T: DeserializeOwned>(&self, request: &ToLauncher) -> Answer<T> {
        let mut last = self.last_review.lock().await;
        *last = None;
        self.link.ask(request).await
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

//! The provider's handle on its launcher.

use std::os::fd::{AsFd, BorrowedFd};

use rustix::process::{Pid, WaitOptions, waitpid};

use super::link::Link;
use super::protocol::ToLauncher;
use super::{ConfineError, Moment, Plan, Report, Sandbox, Step, channel, fork, system};

pub(crate) struct Launcher {
    link: Link,
}

pub(crate) struct LauncherProcess(Vec<Pid>);

impl Launcher {
    /// Forks the launcher, so call it before the first thread and before `confine_self`.
    ///
    /// `plan` runs in the new process, off the provider's way to its first reply. Of the caller's
    /// descriptors it has only those in `keep`.
    pub(crate) fn start(
        keep: &[BorrowedFd],
        plan: impl FnOnce() -> Result<Plan, ConfineError>,
    ) -> Result<(Self, LauncherProcess), ConfineError> {
        let (ours, theirs) = channel::pair().step("make the launcher's channel")?;
        let keep = [keep, &[theirs.as_fd()]].concat();
        let pid = fork(&keep, || system::launcher::serve(theirs.as_fd(), plan))
            .step("start the launcher")?;
        Ok((Self { link: Link::new("the launcher", ours) }, LauncherProcess(vec![pid])))
    }

    pub(crate) async fn open(&self) -> Result<Sandbox, ConfineError> {
        let (number, mut descriptors) = self.link.ask(&ToLauncher::Open).await?;
        let init = descriptors.pop().ok_or("no descriptor is free").step("open a session")?;
        Sandbox::greet(number, init).await
    }

    /// Returns once all of the session's processes are gone.
    pub(crate) async fn close(&self, sandbox: &Sandbox) -> Result<(), ConfineError> {
        sandbox.hang_up();
        self.link.ask(&ToLauncher::Close { session: sandbox.number() }).await.map(|((), _)| ())
    }

    /// An error means that a rule isn't held, so no command may start.
    pub(crate) async fn review(&self, moment: Moment) -> Result<Report, ConfineError> {
        Ok(self.link.ask(&ToLauncher::Review(moment)).await?.0)
    }

    /// Ends every session, and then the launcher.
    pub(crate) async fn finish(&self) -> Result<Report, ConfineError> {
        let report = self.link.ask(&ToLauncher::Finish).await;
        self.link.hang_up();
        Ok(report?.0)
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
            let _ = rustix::io::retry_on_intr(|| waitpid(Some(*pid), WaitOptions::empty()));
        }
    }
}

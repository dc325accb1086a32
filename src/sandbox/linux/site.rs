//! What the launcher holds on Linux: its namespaces and its limits.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use super::limits::Limits;
use super::stage::Stage;
use super::{landlock, processes, session};
use crate::policy::Isolation;
use crate::sandbox::{Plan, Report, SandboxError, Step};

pub(crate) struct Site {
    /// Absent under `isolation = "landlock"`.
    stage: Option<Stage>,
    limits: Option<Limits>,
}

impl Site {
    pub(crate) fn new(plan: &Plan) -> Result<Self, SandboxError> {
        landlock::abi()?;
        let stage = match plan.policy.shell.isolation {
            Isolation::Full => Some(Stage::enter(plan)?),
            Isolation::Landlock => None,
        };
        Ok(Self { stage, limits: None })
    }

    /// Makes what only sessions need, unless it is there.
    pub(crate) fn prepare(&mut self, plan: &Plan) -> Result<(), SandboxError> {
        self.limits.get_or_insert_with(|| Limits::new(plan));
        Ok(())
    }

    pub(crate) fn stage(&self) -> Option<&Stage> {
        self.stage.as_ref()
    }

    /// Gives the child of ours whose end is the session's.
    pub(crate) fn start(&mut self, plan: &Plan, channel: BorrowedFd) -> Result<Pid, SandboxError> {
        let limits = self.limits.as_ref().ok_or("it has no limits").step("start a session")?;
        session::start(plan, self.stage.as_ref(), limits, channel)
    }

    pub(crate) fn end(&mut self, session: Pid) {
        match self.stage {
            // The end of a PID namespace's first process is the end of all.
            Some(_) => drop(kill_process(session, Signal::KILL)),
            // The first process is a reaper, which cleans up once it has no children.
            None => processes::kill(|| processes::children(session)),
        }
    }

    /// Looks at the sessions if it is time to, and says when to call again, if ever.
    pub(crate) fn supervise(&mut self, sessions: &[Pid]) -> Option<Duration> {
        self.limits.as_mut()?.supervise(sessions)
    }

    pub(crate) fn report_limits(&self, report: &mut Report) {
        if let Some(limits) = &self.limits {
            (report.hits, report.uncounted) = (limits.hits(), limits.is_supervised());
        }
    }

    /// The files in which the kernel counts how often it has held a limit.
    pub(crate) fn counters(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.limits.iter().flat_map(Limits::counters)
    }

    /// Removes what would outlast the launcher.
    pub(crate) fn release(&mut self) {
        self.limits = None;
    }
}

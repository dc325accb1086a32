//! What the launcher holds on FreeBSD: root, its stage, and a jail for each session.

use std::collections::HashMap;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use rustix::fs::fstat;
use rustix::process::Pid;

use super::plan::jail::refuse_what_cannot_be_held;
use super::stage::Stage;
use super::{session, sweep, sys};
use crate::sandbox::{Fix, Plan, Report, SandboxError, Step};

pub(crate) struct Site {
    stage: Option<Stage>,
    /// The name of each session's jail, by its reaper.
    jails: HashMap<Pid, String>,
    last_jail: u64,
}

impl Site {
    pub(crate) fn new(plan: &Plan) -> Result<Self, SandboxError> {
        refuse_what_cannot_be_held(&plan.policy, &plan.root)?;
        // A tenant's launcher has made its plan as the tenant, and takes root back here.
        sys::set_user(0, 0)
            .or(Err("only root can make a jail. Start playground as root"))
            .step("confine a shell")?;
        if let Some(first) = plan.root.dirs().first()
            && fstat(first.dir()).step("examine a root")?.st_uid != plan.user.uid
        {
            let step = format!("work in {}", first.path().display());
            let cause = "it is root's, and a session never is. Give it to another user with chown";
            return Err(SandboxError::new(step, cause, Fix::None));
        }
        Ok(Self { stage: None, jails: HashMap::new(), last_jail: 0 })
    }

    /// Makes what only sessions need, unless it is there.
    pub(crate) fn prepare(&mut self, plan: &Plan) -> Result<(), SandboxError> {
        if self.stage.is_none() {
            self.stage = Some(Stage::build(plan)?);
        }
        Ok(())
    }

    pub(crate) fn stage(&self) -> Option<&Stage> {
        self.stage.as_ref()
    }

    /// Gives the child of ours whose end is the session's.
    pub(crate) fn start(&mut self, plan: &Plan, channel: BorrowedFd) -> Result<Pid, SandboxError> {
        let stage = self.stage.as_mut().ok_or("it has no view").step("start a session")?;
        self.last_jail += 1;
        let reaper = session::start(plan, &stage.view, self.last_jail, channel)?;
        self.jails.insert(reaper, stage.view.maker.jail(self.last_jail));
        stage.has_sessions = true;
        Ok(reaper)
    }

    /// The launcher then waits for the reaper, which outlasts every process of the session.
    pub(crate) fn end(&mut self, session: Pid) {
        if let Some(jail) = self.jails.remove(&session) {
            sweep::remove_jails(|name| name == jail);
        }
        if let Some(stage) = &mut self.stage {
            stage.has_sessions = !self.jails.is_empty();
        }
    }

    /// Never: the kernel holds every limit.
    pub(crate) fn supervise(&mut self, _: &[Pid]) -> Option<Duration> {
        None
    }

    /// rctl keeps no count of its refusals.
    pub(crate) fn report_limits(&self, report: &mut Report) {
        report.uncounted = true;
    }

    pub(crate) fn counters(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        std::iter::empty()
    }

    /// Removes what would outlast the launcher.
    pub(crate) fn release(&mut self) {
        self.stage = None;
    }
}

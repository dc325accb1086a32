//! The launcher: builds sessions from its one plan, and keeps the rules and limits on them.
//!
//! It has one thread and holds the privilege to mount. It takes no path from any request, and is
//! out of every session's sight.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, WaitOptions, waitpid};
use serde_json::Value;

use super::guard::Guard;
use crate::confine::link::{self, Answer};
use crate::confine::protocol::ToLauncher;
use crate::confine::system::Site;
use crate::confine::{ConfineError, Moment, Plan, Report, Step, channel, leave_the_client};

struct Launcher {
    plan: Plan,
    site: Site,
    /// It waits for the first session: a provider that only serves files needs none.
    guard: Option<Guard>,
    sessions: BTreeMap<u64, Pid>,
    last_session: u64,
}

/// The launcher process's whole life. It ends, and its sessions too, when the provider does.
pub(crate) fn serve(channel: BorrowedFd, plan: impl FnOnce() -> Result<Plan, ConfineError>) -> u8 {
    leave_the_client();
    let mut launcher = match plan().and_then(Launcher::new) {
        Ok(launcher) => launcher,
        Err(error) => return link::refuse_all(channel, &error),
    };
    loop {
        launcher.supervise_until_readable(channel);
        if link::answer_one(channel, |request| launcher.handle(request)).is_err() {
            let _ = launcher.finish();
            return 0;
        }
    }
}

impl Launcher {
    fn new(plan: Plan) -> Result<Self, ConfineError> {
        let site = Site::new(&plan)?;
        Ok(Self { plan, site, guard: None, sessions: BTreeMap::new(), last_session: 0 })
    }

    fn handle(&mut self, request: ToLauncher) -> Answer<Value> {
        match request {
            ToLauncher::Open => self.open(),
            ToLauncher::Close { session } => {
                self.close(&[session]);
                link::answer((), Vec::new())
            }
            ToLauncher::Review(moment) => link::answer(self.review(moment)?, Vec::new()),
            ToLauncher::Finish => link::answer(self.finish()?, Vec::new()),
        }
    }

    fn open(&mut self) -> Answer<Value> {
        if self.sessions.len() >= self.plan.policy.limits.sessions {
            return Err("limits.sessions is reached").step("open a session");
        }
        self.site.prepare(&self.plan)?;
        if let (None, Some(stage)) = (&self.guard, self.site.stage()) {
            self.guard = Some(Guard::start(&self.plan, stage)?);
        }
        let (for_provider, for_init) = channel::pair().step("make a session's channel")?;
        let pid = self.site.start(&self.plan, for_init.as_fd())?;
        self.last_session += 1;
        self.sessions.insert(self.last_session, pid);
        link::answer(self.last_session, vec![for_provider])
    }

    fn close(&mut self, numbers: &[u64]) {
        let closing: Vec<Pid> = numbers.iter().filter_map(|it| self.sessions.remove(it)).collect();
        closing.iter().for_each(|pid| self.site.end(*pid));
        for pid in closing {
            let _ = waitpid(Some(pid), WaitOptions::empty());
        }
    }

    fn review(&mut self, moment: Moment) -> Result<Report, ConfineError> {
        let mut report = Report::default();
        if let (Some(guard), Some(stage)) = (&mut self.guard, self.site.stage()) {
            guard.review(&self.plan, stage, moment, &mut report)?;
        }
        self.site.report_limits(&mut report);
        Ok(report)
    }

    fn finish(&mut self) -> Result<Report, ConfineError> {
        self.close(&self.sessions.keys().copied().collect::<Vec<_>>());
        // A command that was cut short, or a process left running, may have planted a redirect.
        let report = self.review(Moment::BetweenCommands);
        self.site.release();
        report
    }

    fn supervise_until_readable(&mut self, channel: BorrowedFd) {
        if self.sessions.is_empty() {
            return;
        }
        let sessions: Vec<Pid> = self.sessions.values().copied().collect();
        while let Some(pause) = self.site.supervise(&sessions) {
            let mut waiting = [PollFd::new(&channel, PollFlags::IN)];
            if poll(&mut waiting, pause.try_into().ok().as_ref()) != Ok(0) {
                return;
            }
        }
    }
}

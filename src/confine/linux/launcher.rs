//! The launcher: builds sessions from its one plan, and keeps the rules and limits on them.
//!
//! It has one thread and holds the privilege to mount. It takes no path from any request, and is
//! in no session's PID namespace.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use serde_json::Value;

use super::guard::Guard;
use super::limits::Limits;
use super::stage::Stage;
use super::{landlock, leave_the_client, processes, session};
use crate::confine::link::{self, Answer};
use crate::confine::protocol::ToLauncher;
use crate::confine::{ConfineError, Moment, Plan, Report, Step, channel};
use crate::policy::Isolation;

struct Launcher {
    plan: Plan,
    /// Absent under `isolation = "landlock"`.
    stage: Option<Stage>,
    /// These two wait for the first session: a provider that only serves files needs neither.
    guard: Option<Guard>,
    limits: Option<Limits>,
    sessions: BTreeMap<u64, Pid>,
    last_session: u64,
}

/// The launcher process's whole life. It ends, and its sessions too, when the provider does.
pub(crate) fn serve(channel: BorrowedFd, plan: impl FnOnce() -> Result<Plan, ConfineError>) -> u8 {
    leave_the_client();
    let mut launcher = match plan().and_then(Launcher::new) {
        Ok(launcher) => launcher,
        Err(error) => {
            while link::answer_one(channel, |_: ToLauncher| Err(error.clone())).is_ok() {}
            return 1;
        }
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
        landlock::abi()?;
        let stage = match plan.policy.shell.isolation {
            Isolation::Full => Some(Stage::enter(&plan)?),
            Isolation::Landlock => None,
        };
        let sessions = BTreeMap::new();
        Ok(Self { plan, stage, guard: None, limits: None, sessions, last_session: 0 })
    }

    fn handle(&mut self, request: ToLauncher) -> Answer<Value> {
        match request {
            ToLauncher::Open => self.open(),
            ToLauncher::Close { session } => link::answer(self.close(&[session]), Vec::new()),
            ToLauncher::Review(moment) => link::answer(self.review(moment)?, Vec::new()),
            ToLauncher::Finish => link::answer(self.finish()?, Vec::new()),
        }
    }

    fn open(&mut self) -> Answer<Value> {
        if self.sessions.len() >= self.plan.policy.limits.sessions {
            return Err("limits.sessions is reached").step("open a session");
        }
        if let (None, Some(stage)) = (&self.guard, &self.stage) {
            self.guard = Some(Guard::start(&self.plan, stage)?);
        }
        let limits = self.limits.get_or_insert_with(|| Limits::new(&self.plan));
        let (for_provider, for_init) = channel::pair().step("make a session's channel")?;
        let pid = session::start(&self.plan, self.stage.as_ref(), limits, for_init.as_fd())?;
        self.last_session += 1;
        self.sessions.insert(self.last_session, pid);
        link::answer(self.last_session, vec![for_provider])
    }

    fn close(&mut self, numbers: &[u64]) {
        let closing: Vec<Pid> = numbers.iter().filter_map(|it| self.sessions.remove(it)).collect();
        for pid in &closing {
            match self.stage {
                // The end of a PID namespace's first process is the end of all.
                Some(_) => drop(kill_process(*pid, Signal::KILL)),
                // The first process is a reaper, which cleans up once it has no children.
                None => processes::kill(|| processes::children(*pid)),
            }
        }
        for pid in closing {
            let _ = waitpid(Some(pid), WaitOptions::empty());
        }
    }

    fn review(&mut self, moment: Moment) -> Result<Report, ConfineError> {
        let mut report = Report::default();
        if let (Some(guard), Some(stage)) = (&mut self.guard, &self.stage) {
            guard.review(&self.plan, stage, moment, &mut report)?;
        }
        if let Some(limits) = &self.limits {
            (report.hits, report.uncounted) = (limits.hits(), limits.is_supervised());
        }
        Ok(report)
    }

    fn finish(&mut self) -> Result<Report, ConfineError> {
        self.close(&self.sessions.keys().copied().collect::<Vec<_>>());
        // A command that was cut short, or a process left running, may have planted a redirect.
        let report = self.review(Moment::BetweenCommands);
        self.limits = None;
        report
    }

    fn supervise_until_readable(&mut self, channel: BorrowedFd) {
        let Some(limits) = self.limits.as_mut().filter(|_| !self.sessions.is_empty()) else {
            return;
        };
        let sessions: Vec<Pid> = self.sessions.values().copied().collect();
        while let Some(pause) = limits.supervise(&sessions) {
            let mut waiting = [PollFd::new(&channel, PollFlags::IN)];
            if poll(&mut waiting, pause.try_into().ok().as_ref()) != Ok(0) {
                return;
            }
        }
    }
}

//! The launcher: builds sessions from its one plan, and keeps the rules and limits on them.
//!
//! It has one thread and holds the privilege to mount. It takes no path from any request, and is
//! out of every session's sight.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, WaitOptions, waitpid};
use serde_json::Value;

use super::guard::Guard;
use super::processes;
use crate::sandbox::link;
use crate::sandbox::link::Answer;
use crate::sandbox::protocol::{Reviewed, ToLauncher};
use crate::sandbox::system::Site;
use crate::sandbox::tripwire::Tripwire;
use crate::sandbox::{
    LimitHits, Moment, Plan, Report, SandboxError, Step, channel, leave_the_client,
};

/// How long sessions may outlast a provider that was killed.
const LAST_WAIT: Duration = Duration::from_millis(500);

struct Launcher {
    plan: Plan,
    site: Site,
    /// It starts with the first session.
    guard: Option<Guard>,
    sessions: BTreeMap<u64, Pid>,
    last_session: u64,
    /// What the provider believes, until it is told that there is news.
    reported_hits: Option<LimitHits>,
}

/// The launcher process's whole life. It ends, and its sessions too, when the provider does.
pub(crate) fn serve(channel: BorrowedFd, plan: impl FnOnce() -> Result<Plan, SandboxError>) -> u8 {
    leave_the_client();
    // A provider that only serves files never pays for the plan or the namespaces.
    let mut launcher = LazyCell::new(|| plan().and_then(Launcher::new));
    loop {
        if let Some(Ok(launcher)) = LazyCell::get_mut(&mut launcher) {
            launcher.supervise_until_readable(channel);
        }
        let handle = |request| match (request, LazyCell::get(&launcher)) {
            (ToLauncher::Finish, None) => link::answer(Report::default(), Vec::new()),
            (request, _) => match LazyCell::force_mut(&mut launcher) {
                Ok(launcher) => launcher.handle(request),
                Err(error) => Err(error.clone()),
            },
        };
        if let Err(error) = link::answer_one(channel, handle) {
            if !matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof) {
                tracing::error!("the launcher has stopped: {error}");
            }
            if let Some(Ok(launcher)) = LazyCell::get_mut(&mut launcher) {
                // Each init has lost the provider too, and is asking its processes to end.
                processes::wait(|| launcher.sessions.values().copied().collect(), LAST_WAIT);
                launcher.finish_without_the_provider();
            }
            return 0;
        }
    }
}

impl Launcher {
    fn new(plan: Plan) -> Result<Self, SandboxError> {
        let site = Site::new(&plan)?;
        let (guard, sessions, last_session, reported_hits) = Default::default();
        Ok(Self { plan, site, guard, sessions, last_session, reported_hits })
    }

    fn handle(&mut self, request: ToLauncher) -> Answer<Value> {
        match request {
            ToLauncher::Open => self.open(),
            ToLauncher::Close { session } => {
                self.close(&[session]);
                link::answer((), Vec::new())
            }
            ToLauncher::Review(moment) => self.review_and_lay_tripwires(moment),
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

    fn review(&mut self, moment: Moment) -> Result<Report, SandboxError> {
        let mut report = Report::default();
        if let (Some(guard), Some(stage)) = (&mut self.guard, self.site.stage()) {
            guard.review(&self.plan, stage, moment, &mut report)?;
        }
        self.site.report_limits(&mut report);
        Ok(report)
    }

    fn review_and_lay_tripwires(&mut self, moment: Moment) -> Answer<Value> {
        // Read before the report is made, so that a hit in between trips them.
        let counters = self
            .site
            .counters()
            .map(|fd| Ok((Tripwire::on_counter(fd)?, fd.try_clone_to_owned()?)));
        let counters: std::io::Result<Vec<(Tripwire, OwnedFd)>> = counters.collect();
        let report = self.review(moment)?;
        self.reported_hits = Some(report.hits);
        let laid = || {
            let mut laid = counters.ok()?;
            if let Some(guard) = self.guard.as_ref().filter(|_| self.plan.has_rules()) {
                laid.push((Tripwire::Events, guard.events()?.try_clone_to_owned().ok()?));
            }
            Some(laid.into_iter().unzip())
        };
        let (tripwires, descriptors) = laid().unzip();
        link::answer(Reviewed { report, tripwires }, descriptors.unwrap_or_default())
    }

    fn finish(&mut self) -> Result<Report, SandboxError> {
        self.close(&self.sessions.keys().copied().collect::<Vec<_>>());
        // A command that was cut short, or a process left running, may have planted a redirect.
        let report = self.review(Moment::BetweenCommands);
        self.site.release();
        report
    }

    /// Nobody is left to take the report, so the operator gets what matters of it.
    fn finish_without_the_provider(&mut self) {
        match self.finish() {
            Ok(report) => {
                for found in report.findings.iter().filter(|it| it.moved_to.is_some()) {
                    tracing::warn!("{:?} would redirect git, and was moved aside", found.path);
                }
            }
            Err(error) => tracing::error!("the launcher, at its end: {error}"),
        }
    }

    fn supervise_until_readable(&mut self, channel: BorrowedFd) {
        if self.sessions.is_empty() {
            return;
        }
        let sessions: Vec<Pid> = self.sessions.values().copied().collect();
        while let Some(pause) = self.site.supervise(&sessions) {
            let mut now = Report::default();
            self.site.report_limits(&mut now);
            if self.reported_hits.take_if(|hits| *hits != now.hits).is_some() {
                let _ = link::speak_up(channel);
            }
            let mut waiting = [PollFd::new(&channel, PollFlags::IN)];
            if poll(&mut waiting, pause.try_into().ok().as_ref()) != Ok(0) {
                return;
            }
        }
    }
}

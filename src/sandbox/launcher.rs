//! The launcher: builds sessions from its one plan, and keeps the rules and limits on them.
//!
//! It has one thread and holds the privilege to mount. It takes no path from any request, and no
//! session can see it.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, WaitOptions, waitpid};
use serde_json::Value;

use super::guard::Guard;
use super::posix::{detach_from_client, processes};
use super::protocol::{Checked, Probe, ToLauncher, read_short};
use super::rpc::{self, Reply};
use super::system::Resources;
use super::{LimitHits, Moment, Plan, Report, SandboxError, Step, channel};

/// How long sessions may outlast a provider that was killed.
const LAST_WAIT: Duration = Duration::from_millis(500);

struct LauncherState<'p> {
    plan: &'p Plan,
    resources: Resources,
    /// Absent until its first scan has succeeded, and where there are no mounts.
    guard: Option<Guard>,
    sessions: BTreeMap<u64, Pid>,
    last_session: u64,
    /// What the provider was last told, until it is notified of a change.
    reported_hits: Option<LimitHits>,
}

/// The launcher process's whole life. It ends, and its sessions too, when the provider does.
pub(super) fn serve(channel: BorrowedFd, plan: impl FnOnce() -> Result<Plan, SandboxError>) -> u8 {
    detach_from_client();
    // Nothing is planned or mounted before the first session, which file tools never ask for.
    let plan = LazyCell::new(plan);
    let set_up = || plan.as_ref().map_err(Clone::clone).and_then(LauncherState::new);
    let mut state: Option<Result<LauncherState, SandboxError>> = None;
    let error = loop {
        if let Some(Ok(state)) = &mut state {
            state.supervise_until_readable(channel);
        }
        let handle = |request| match (request, &mut state) {
            (ToLauncher::Open, state) => {
                state.take_if(|it| it.is_err() && Resources::SET_UP_CAN_BE_REPEATED);
                if state.is_none() {
                    // A grant that is missing now may be back for the next try.
                    plan.as_ref().map_err(Clone::clone)?.make_first_view()?;
                }
                state.get_or_insert_with(set_up).as_mut().map_err(|it| it.clone())?.open()
            }
            (ToLauncher::Close { session }, Some(Ok(state))) => {
                state.close(&[session]);
                rpc::reply((), Vec::new())
            }
            (ToLauncher::Check(moment), Some(Ok(state))) => state.check_with_probes(moment),
            (ToLauncher::Finish, state) => {
                let report = state.take().map(|state| state?.finish()).transpose()?;
                rpc::reply(report.unwrap_or_default(), Vec::new())
            }
            (_, Some(Err(error))) => Err(error.clone()),
            (ToLauncher::Check(_), None) => rpc::reply(Checked::default(), Vec::new()),
            (ToLauncher::Close { .. }, None) => rpc::reply((), Vec::new()),
        };
        if let Err(error) = rpc::answer_one(channel, handle) {
            break error;
        }
    };
    if !matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof) {
        tracing::error!("the launcher has stopped: {error}");
    }
    if let Some(Ok(state)) = state {
        state.finish_without_the_provider();
    }
    0
}

impl<'p> LauncherState<'p> {
    fn new(plan: &'p Plan) -> Result<Self, SandboxError> {
        let resources = Resources::set_up(plan)?;
        let (guard, sessions, last_session, reported_hits) = Default::default();
        Ok(Self { plan, resources, guard, sessions, last_session, reported_hits })
    }

    fn open(&mut self) -> Reply<Value> {
        if self.sessions.len() >= self.plan.policy.limits.sessions {
            return Err("limits.sessions is reached").step("open a session");
        }
        if let (None, Some(mounts)) = (&self.guard, self.resources.mounts()) {
            self.guard = Some(Guard::start(self.plan, mounts)?);
        }
        self.resources.follow_host(self.plan);
        let (for_provider, for_init) = channel::pair().step("make a session's channel")?;
        let pid = self.resources.start_session(self.plan, for_init.as_fd())?;
        self.last_session += 1;
        self.sessions.insert(self.last_session, pid);
        rpc::reply(self.last_session, vec![for_provider])
    }

    fn close(&mut self, numbers: &[u64]) {
        let closing: Vec<Pid> = numbers.iter().filter_map(|it| self.sessions.remove(it)).collect();
        closing.iter().for_each(|pid| self.resources.end_session(*pid));
        for pid in closing {
            let _ = waitpid(Some(pid), WaitOptions::empty());
        }
    }

    fn check(&mut self, moment: Moment) -> Result<Report, SandboxError> {
        let mut report = Report::default();
        if let (Some(guard), Some(mounts)) = (&mut self.guard, self.resources.mounts()) {
            guard.check(self.plan, mounts, moment, &mut report)?;
        }
        self.resources.report_limits(&mut report);
        Ok(report)
    }

    fn check_with_probes(&mut self, moment: Moment) -> Reply<Value> {
        // Read before the report is made, so that a hit in between shows as a change.
        let counters = self.resources.counters();
        let counters =
            counters.map(|fd| Ok((Probe::Text(read_short(fd)?), fd.try_clone_to_owned()?)));
        let counters: std::io::Result<Vec<(Probe, OwnedFd)>> = counters.collect();
        self.resources.follow_host(self.plan);
        let mut report = self.check(moment)?;
        report.notes.extend(self.resources.host_notes());
        self.reported_hits = Some(report.hits);
        let all = || {
            let mut all = counters.ok()?;
            for events in self.resources.host_events()? {
                all.push((Probe::Readable, events.try_clone_to_owned().ok()?));
            }
            if let Some(guard) = self.guard.as_ref().filter(|_| self.plan.has_rules()) {
                all.push((Probe::Readable, guard.events()?.try_clone_to_owned().ok()?));
            }
            Some(all.into_iter().unzip())
        };
        let (probes, descriptors) = all().unzip();
        rpc::reply(Checked { report, probes }, descriptors.unwrap_or_default())
    }

    /// Dropping `self` then removes the cgroups or the view, which would outlast this process.
    fn finish(mut self) -> Result<Report, SandboxError> {
        self.close(&self.sessions.keys().copied().collect::<Vec<_>>());
        // A command that was cut short, or a process left running, may have planted a redirect.
        self.check(Moment::BetweenCommands)
    }

    /// Nobody is left to take the report, so the operator gets what matters of it.
    fn finish_without_the_provider(self) {
        // Each init has lost the provider too, and is asking its processes to end.
        processes::wait(|| self.sessions.values().copied().collect(), LAST_WAIT);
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
        while let Some(pause) = self.resources.supervise(&sessions) {
            let mut now = Report::default();
            self.resources.report_limits(&mut now);
            if self.reported_hits.take_if(|hits| *hits != now.hits).is_some() {
                let _ = rpc::notify(channel);
            }
            let mut waiting = [PollFd::new(&channel, PollFlags::IN)];
            if poll(&mut waiting, pause.try_into().ok().as_ref()) != Ok(0) {
                return;
            }
        }
    }
}

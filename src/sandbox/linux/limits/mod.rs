//! Limits on all of a provider's sessions together: by cgroup where one can be had, else by
//! rlimits and supervision.

pub(super) mod cgroup;
mod supervision;

use std::io;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use rustix::process::{Pid, Resource};

use self::cgroup::{Cgroup, Controller};
use self::supervision::Supervision;
pub(super) use self::supervision::own_share;
use crate::policy::Isolation;
use crate::sandbox::posix::lower_rlimit;
use crate::sandbox::{LimitHits, Plan};

pub(super) struct SessionLimits {
    cgroup: Cgroup,
    /// Holds what the cgroup doesn't.
    supervision: Supervision,
    file_size: u64,
    /// RLIMIT_NPROC counts all of a user's threads in its user namespace.
    threads_of_others: u64,
}

impl SessionLimits {
    pub(super) fn new(plan: &Plan) -> Self {
        let limits = &plan.policy.limits;
        let cgroup = Cgroup::create(limits);
        let lacks = |controller| !cgroup.holds(controller);
        let supervision = Supervision::new(
            lacks(Controller::Memory).then_some(limits.memory),
            lacks(Controller::Pids).then_some(limits.processes as u64),
            limits.cpus.filter(|_| lacks(Controller::Cpu)),
        );
        let shares_users = plan.policy.shell.isolation == Isolation::Landlock;
        let counts_others = shares_users && supervision.processes.is_some();
        let threads_of_others =
            if counts_others { supervision::threads_of(plan.user.uid) } else { 1 };
        Self { cgroup, supervision, file_size: limits.file_size, threads_of_others }
    }

    pub(super) fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.cgroup.join_files()
    }

    pub(super) fn counters(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.cgroup.counters()
    }

    /// Puts the calling process, which has one thread, and all that it starts under the limits.
    pub(super) fn join(&self) -> io::Result<()> {
        self.cgroup.join()?;
        lower_rlimit(Resource::Fsize, self.file_size, true)?;
        // The host's crash handler would write the dump outside.
        lower_rlimit(Resource::Core, 0, true)?;
        if let Some(processes) = self.supervision.processes {
            lower_rlimit(Resource::Nproc, processes + self.threads_of_others, true)?;
        }
        if let Some(memory) = self.supervision.memory {
            // Linux ignores RLIMIT_RSS; it only shows the limit, to `ulimit -m` and `doctor`.
            // RLIMIT_DATA and RLIMIT_AS count address space, of which AddressSanitizer and
            // ThreadSanitizer reserve terabytes that they never touch.
            lower_rlimit(Resource::Rss, memory, false)?;
        }
        Ok(())
    }

    /// Samples the sessions' processes if it is time to, and says when to call again, if ever.
    pub(super) fn supervise(&mut self, sessions: &[Pid], is_live: bool) -> Option<Duration> {
        self.supervision.sample(sessions, is_live)
    }

    pub(super) fn limits_processes_by_rlimit(&self) -> bool {
        self.supervision.processes.is_some()
    }

    pub(super) fn hits(&self) -> LimitHits {
        let counted = self.supervision.hits;
        LimitHits {
            memory: counted.memory + self.cgroup.hits(Controller::Memory),
            processes: counted.processes + self.cgroup.hits(Controller::Pids),
        }
    }
}

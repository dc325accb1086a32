//! Finds and ends trees of processes.

#[cfg(target_os = "freebsd")]
mod freebsd;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "linux")]
pub(super) mod ports;
#[cfg(target_os = "linux")]
mod waits;

use std::collections::HashSet;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

#[cfg(target_os = "freebsd")]
pub(crate) use self::freebsd::{
    ProcessStat, adopt_orphans, children, children_file, input_wait, is_busy, listening_ports,
    pidfd, stat, trees,
};
#[cfg(target_os = "linux")]
pub(crate) use self::linux::{
    ProcessStat, adopt_orphans, children, children_file, pidfd, stat, trees,
};
#[cfg(target_os = "linux")]
pub(crate) use self::waits::{input_wait, is_busy, listening_ports};

/// Time to remove a lock file, not to finish the work.
const GRACE: Duration = Duration::from_millis(300);
/// A process in uninterruptible sleep dies when it wakes; nobody waits for that.
const GIVE_UP: Duration = Duration::from_secs(5);

/// The kernel reuses a pid, but never with the same start time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ProcessId {
    pub(crate) pid: Pid,
    pub(crate) started: u64,
}

/// Sends the trees SIGTERM, and then SIGKILL. `tops` is called anew each round, so a process
/// that is orphaned or forked meanwhile is found again.
pub(crate) fn end(tops: impl Fn() -> Vec<Pid>) {
    let mut asked = trees(tops());
    // One top may lie below another, and a second SIGTERM tells many programs to skip cleaning up.
    let mut seen = HashSet::new();
    asked.retain(|it| seen.insert(it.pid));
    signal(&asked, Signal::TERM);
    // A stopped process runs no handler.
    signal(&asked, Signal::CONT);
    wait(&tops, GRACE);
    kill(tops);
}

/// Returns when the trees have ended, or `limit` has passed.
pub(crate) fn wait(tops: impl Fn() -> Vec<Pid>, limit: Duration) {
    let start = Instant::now();
    while start.elapsed() < limit && !trees(tops()).is_empty() {
        std::thread::sleep(Duration::from_millis(2));
    }
}

pub(crate) fn kill(tops: impl Fn() -> Vec<Pid>) {
    let start = Instant::now();
    // A list of children can miss one while they change, so stop only after two empty rounds.
    let mut empty_rounds = 0;
    while empty_rounds < 2 && start.elapsed() < GIVE_UP {
        let left = trees(tops());
        empty_rounds = if left.is_empty() { empty_rounds + 1 } else { 0 };
        signal(&left, Signal::KILL);
        if !left.is_empty() {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

pub(crate) fn signal(processes: &[ProcessStat], signal: Signal) {
    for stat in processes {
        let _ = kill_process(stat.pid, signal);
    }
}

impl ProcessId {
    pub(crate) fn of(pid: Pid) -> Option<Self> {
        Some(Self { pid, started: stat(pid)?.started })
    }

    pub(crate) fn exists(self) -> bool {
        Self::of(self.pid) == Some(self)
    }
}

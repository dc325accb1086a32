//! Finds and ends trees of processes, through /proc.

use std::fs;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

/// Time to remove a lock file, not to finish the work.
const GRACE: Duration = Duration::from_millis(300);
/// A process in uninterruptible sleep dies when it wakes; nobody waits for that.
const GIVE_UP: Duration = Duration::from_secs(5);

/// A number can be reused; with its start time it names one process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Known {
    pub(crate) pid: Pid,
    pub(crate) started: u64,
}

pub(crate) struct Stat {
    pub(crate) process: Known,
    pub(crate) parent: i32,
    pub(crate) threads: u64,
    /// Its own, and those of the children that it has waited for.
    pub(crate) cpu_ticks: u64,
    pub(crate) resident_pages: u64,
    pub(crate) is_dead: bool,
}

pub(crate) fn stat(pid: Pid) -> Option<Stat> {
    let line = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The name, in brackets, may hold anything. proc_pid_stat(5) counts the next field as 3.
    let after_name = std::str::from_utf8(line.rsplit(|byte| *byte == b')').next()?).ok()?;
    let fields: Vec<&str> = after_name.split_whitespace().collect();
    let number = |field: usize| fields.get(field - 3)?.parse::<u64>().ok();
    let threads = number(20)?;
    Some(Stat {
        process: Known { pid, started: number(22)? },
        parent: number(4)?.try_into().ok()?,
        threads,
        cpu_ticks: (14..=17).filter_map(number).sum(),
        resident_pages: number(24)?,
        // A process whose first thread has ended looks like a zombie while the others run.
        is_dead: matches!(*fields.first()?, "Z" | "X") && threads <= 1,
    })
}

pub(crate) fn children(pid: Pid) -> Vec<Pid> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists = threads.filter_map(|it| fs::read_to_string(it.path().join("children")).ok());
    let parse = |list: String| -> Vec<Pid> {
        list.split_whitespace().filter_map(|it| Pid::from_raw(it.parse().ok()?)).collect()
    };
    lists.flat_map(parse).collect()
}

/// The living processes among `tops` and below them, parents first.
pub(crate) fn trees(mut tops: Vec<Pid>) -> Vec<Stat> {
    let mut found = Vec::new();
    while let Some(pid) = tops.pop() {
        if let Some(stat) = stat(pid).filter(|it| !it.is_dead) {
            found.push(stat);
            tops.extend(children(pid));
        }
    }
    found
}

/// Asks the trees to end, and then makes them. `tops` is asked anew each round, so a process
/// that is orphaned or forked meanwhile is found again.
pub(crate) fn end(tops: impl Fn() -> Vec<Pid>) {
    signal(&trees(tops()), Signal::TERM);
    let start = Instant::now();
    while start.elapsed() < GRACE && !trees(tops()).is_empty() {
        std::thread::sleep(Duration::from_millis(2));
    }
    kill(tops);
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

pub(crate) fn signal(processes: &[Stat], signal: Signal) {
    for stat in processes {
        let _ = kill_process(stat.process.pid, signal);
    }
}

impl Known {
    pub(crate) fn of(pid: Pid) -> Option<Self> {
        Some(stat(pid)?.process)
    }

    pub(crate) fn exists(self) -> bool {
        Self::of(self.pid) == Some(self)
    }
}

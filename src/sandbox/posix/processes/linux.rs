//! Finds trees of processes, through /proc.

use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use rustix::process::{Pid, PidfdFlags, getpid, pidfd_open, set_child_subreaper};

pub(crate) struct ProcessStat {
    pub(crate) pid: Pid,
    pub(super) started: u64,
    pub(crate) parent: i32,
    pub(crate) threads: u64,
    /// Its own, and those of the children that it has waited for.
    pub(crate) cpu_ticks: u64,
    pub(crate) resident_pages: u64,
    pub(crate) is_dead: bool,
}

#[expect(clippy::disallowed_methods, reason = "it reads /proc")]
pub(crate) fn stat(pid: Pid) -> Option<ProcessStat> {
    let line = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The name, in brackets, may hold anything. proc_pid_stat(5) counts the next field as 3.
    let after_name = std::str::from_utf8(line.rsplit(|byte| *byte == b')').next()?).ok()?;
    let fields: Vec<&str> = after_name.split_whitespace().collect();
    let number = |field: usize| fields.get(field - 3)?.parse::<u64>().ok();
    // A process whose first thread has ended looks like an empty zombie while the others run.
    let (threads, looks_dead) = (number(20)?, matches!(*fields.first()?, "Z" | "X"));
    Some(ProcessStat {
        pid,
        started: number(22)?,
        parent: number(4)?.try_into().ok()?,
        threads,
        cpu_ticks: (14..=17).filter_map(number).sum(),
        resident_pages: if looks_dead { resident_pages_by_thread(pid) } else { number(24)? },
        is_dead: looks_dead && threads <= 1,
    })
}

#[expect(clippy::disallowed_methods, reason = "it reads /proc")]
fn resident_pages_by_thread(pid: Pid) -> u64 {
    let sizes = threads(pid).into_iter().filter_map(|it| fs::read_to_string(it.join("statm")).ok());
    sizes.filter_map(|it| it.split(' ').nth(1)?.parse().ok()).find(|pages| *pages > 0).unwrap_or(0)
}

/// The folder of each thread.
#[expect(clippy::disallowed_methods, reason = "it reads /proc")]
pub(super) fn threads(pid: Pid) -> Vec<PathBuf> {
    let tasks = PathBuf::from(format!("/proc/{pid}/task"));
    // It has a link for each thread, and two more. Listing it is slow, and every command asks.
    if fs::metadata(&tasks).is_ok_and(|it| it.nlink() == 3) {
        return vec![tasks.join(pid.to_string())];
    }
    fs::read_dir(tasks).into_iter().flatten().flatten().map(|it| it.path()).collect()
}

#[expect(clippy::disallowed_methods, reason = "it reads /proc")]
pub(crate) fn children(pid: Pid) -> Vec<Pid> {
    let lists =
        threads(pid).into_iter().filter_map(|it| fs::read_to_string(it.join("children")).ok());
    let parse = |list: String| -> Vec<Pid> {
        list.split_whitespace().filter_map(|it| Pid::from_raw(it.parse().ok()?)).collect()
    };
    lists.flat_map(parse).collect()
}

/// Each read of this gives the pids of the children of a process that has one thread.
#[expect(clippy::disallowed_methods, reason = "it reads /proc")]
pub(crate) fn children_file(pid: Pid) -> Option<OwnedFd> {
    fs::File::open(format!("/proc/{pid}/task/{pid}/children")).ok().map(OwnedFd::from)
}

/// It becomes readable when the process ends.
pub(crate) fn pidfd(pid: Pid) -> Option<OwnedFd> {
    pidfd_open(pid, PidfdFlags::empty()).ok()
}

/// The living processes among `tops` and below them, parents first.
pub(crate) fn trees(mut tops: Vec<Pid>) -> Vec<ProcessStat> {
    let mut found = Vec::new();
    while let Some(pid) = tops.pop() {
        if let Some(stat) = stat(pid).filter(|it| !it.is_dead) {
            found.push(stat);
            tops.extend(children(pid));
        }
    }
    found
}

/// Makes this process the parent of every orphan below it, even after `exec`.
pub(crate) fn adopt_orphans() -> rustix::io::Result<()> {
    set_child_subreaper(Some(getpid()))
}

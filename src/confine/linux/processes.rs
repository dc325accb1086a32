//! Finds trees of processes, through /proc.

use std::fs;

use rustix::process::{Pid, getpid, set_child_subreaper};

pub(crate) use crate::confine::native::processes::{Known, kill, signal};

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
    // A process whose first thread has ended looks like an empty zombie while the others run.
    let (threads, looks_dead) = (number(20)?, matches!(*fields.first()?, "Z" | "X"));
    Some(Stat {
        process: Known { pid, started: number(22)? },
        parent: number(4)?.try_into().ok()?,
        threads,
        cpu_ticks: (14..=17).filter_map(number).sum(),
        resident_pages: if looks_dead { resident_pages_by_thread(pid) } else { number(24)? },
        is_dead: looks_dead && threads <= 1,
    })
}

fn resident_pages_by_thread(pid: Pid) -> u64 {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let sizes = threads.filter_map(|it| fs::read_to_string(it.path().join("statm")).ok());
    sizes.filter_map(|it| it.split(' ').nth(1)?.parse().ok()).find(|pages| *pages > 0).unwrap_or(0)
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

/// Makes this process the parent of every orphan below it, even after `exec`.
pub(crate) fn adopt_orphans() -> rustix::io::Result<()> {
    set_child_subreaper(Some(getpid()))
}

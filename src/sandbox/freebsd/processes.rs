//! Finds trees of processes, through sysctl. In a jail, that lists only the jail's own.

use std::collections::HashMap;

use rustix::process::{Pid, set_reaper_status};

use super::sys;
use crate::sandbox::native::processes::Known;

pub(crate) struct Stat {
    pub(crate) process: Known,
    parent: i32,
    pub(super) is_dead: bool,
}

fn list(only: Option<Pid>) -> impl Iterator<Item = Stat> {
    let found = sys::processes(only.map(Pid::as_raw_pid)).unwrap_or_default();
    // `ki_start` moves whenever the clock is set, and the time of boot with it.
    let microseconds = |time: libc::timeval| time.tv_sec * 1_000_000 + time.tv_usec;
    let boot = sys::boot_time().map_or(0, microseconds);
    found.into_iter().filter_map(move |raw| {
        let started = microseconds(raw.ki_start).abs_diff(boot);
        let process = Known { pid: Pid::from_raw(raw.ki_pid)?, started };
        Some(Stat { process, parent: raw.ki_ppid, is_dead: raw.ki_stat == libc::SZOMB })
    })
}

pub(crate) fn stat(pid: Pid) -> Option<Stat> {
    list(Some(pid)).next()
}

pub(crate) fn children(pid: Pid) -> Vec<Pid> {
    list(None).filter(|it| it.parent == pid.as_raw_pid()).map(|it| it.process.pid).collect()
}

/// The living processes among `tops` and below them, parents first.
pub(crate) fn trees(mut tops: Vec<Pid>) -> Vec<Stat> {
    let mut living: HashMap<Pid, Stat> =
        list(None).filter(|it| !it.is_dead).map(|it| (it.process.pid, it)).collect();
    let mut found = Vec::new();
    while let Some(pid) = tops.pop() {
        found.extend(living.remove(&pid));
        let children = living.values().filter(|it| it.parent == pid.as_raw_pid());
        tops.extend(children.map(|it| it.process.pid));
    }
    found
}

/// Makes this process the parent of every orphan below it, even after `exec`.
pub(crate) fn adopt_orphans() -> rustix::io::Result<()> {
    set_reaper_status(true)
}

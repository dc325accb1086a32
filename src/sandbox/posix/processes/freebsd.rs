//! Finds trees of processes, through sysctl. In a jail, that lists only the jail's own.

use std::collections::HashMap;
use std::ffi::c_int;
use std::io;
use std::os::fd::OwnedFd;
use std::ptr::null;

use rustix::process::{Pid, set_reaper_status};

use crate::sandbox::posix::check;
use crate::sandbox::protocol::InputWait;

pub(crate) struct ProcessStat {
    pub(crate) pid: Pid,
    pub(super) started: u64,
    parent: i32,
    pub(crate) is_dead: bool,
    is_running: bool,
}

fn list(only: Option<Pid>) -> impl Iterator<Item = ProcessStat> {
    let found = read_table(only.map(Pid::as_raw_pid)).unwrap_or_default();
    // `ki_start` moves whenever the clock is set, and the time of boot with it.
    let microseconds = |time: libc::timeval| time.tv_sec * 1_000_000 + time.tv_usec;
    let boot = boot_time().map_or(0, microseconds);
    found.into_iter().filter_map(move |raw| {
        let started = microseconds(raw.ki_start).abs_diff(boot);
        let pid = Pid::from_raw(raw.ki_pid)?;
        let (is_dead, is_running) = (raw.ki_stat == libc::SZOMB, raw.ki_stat == libc::SRUN);
        Some(ProcessStat { pid, started, parent: raw.ki_ppid, is_dead, is_running })
    })
}

pub(crate) fn stat(pid: Pid) -> Option<ProcessStat> {
    list(Some(pid)).next()
}

pub(crate) fn children(pid: Pid) -> Vec<Pid> {
    list(None).filter(|it| it.parent == pid.as_raw_pid()).map(|it| it.pid).collect()
}

/// Only Linux has such a file.
pub(crate) fn children_file(_: Pid) -> Option<OwnedFd> {
    None
}

/// Only a process's parent can have a descriptor for it.
pub(crate) fn pidfd(_: Pid) -> Option<OwnedFd> {
    None
}

/// The living processes among `tops` and below them, parents first.
pub(crate) fn trees(mut tops: Vec<Pid>) -> Vec<ProcessStat> {
    let mut living: HashMap<Pid, ProcessStat> =
        list(None).filter(|it| !it.is_dead).map(|it| (it.pid, it)).collect();
    let mut found = Vec::new();
    while let Some(pid) = tops.pop() {
        found.extend(living.remove(&pid));
        let children = living.values().filter(|it| it.parent == pid.as_raw_pid());
        tops.extend(children.map(|it| it.pid));
    }
    found
}

pub(crate) fn is_busy(processes: &[ProcessStat]) -> bool {
    processes.iter().any(|it| it.is_running)
}

/// Only Linux shows the system call in which a process sleeps.
pub(crate) fn input_wait(_: &[ProcessStat], _: (u64, u64)) -> InputWait {
    InputWait::Unknown
}

/// Not looked for here, so no job steps aside.
pub(crate) fn listening_ports(_: &[ProcessStat]) -> Vec<u16> {
    Vec::new()
}

/// Makes this process the parent of every orphan below it, even after `exec`.
pub(crate) fn adopt_orphans() -> rustix::io::Result<()> {
    set_reaper_status(true)
}

fn boot_time() -> io::Result<libc::timeval> {
    let mut time = libc::timeval { tv_sec: 0, tv_usec: 0 };
    let (buffer, mut size) = ((&raw mut time).cast(), size_of_val(&time));
    // SAFETY: the kernel writes at most `size` bytes, which is one `timeval`.
    check(unsafe { libc::sysctlbyname(c"kern.boottime".as_ptr(), buffer, &mut size, null(), 0) })?;
    Ok(time)
}

/// One process, or all that this one may see.
fn read_table(only: Option<c_int>) -> io::Result<Vec<libc::kinfo_proc>> {
    const ONE: usize = size_of::<libc::kinfo_proc>();
    let kind = only.map_or(libc::KERN_PROC_PROC, |_| libc::KERN_PROC_PID);
    let name = [libc::CTL_KERN, libc::KERN_PROC, kind, only.unwrap_or(0)];
    let mut room = only.map_or(256, |_| 1);
    loop {
        let mut found = Vec::<libc::kinfo_proc>::with_capacity(room);
        let mut size = room * ONE;
        let buffer = found.as_mut_ptr().cast();
        // SAFETY: the kernel writes at most `size` bytes, which the vector has room for.
        match check(unsafe { libc::sysctl(name.as_ptr(), 4, buffer, &mut size, null(), 0) }) {
            Ok(_) => {
                // SAFETY: `size` now counts the bytes written, and any bytes make a `kinfo_proc`.
                unsafe { found.set_len(size / ONE) };
                return Ok(found);
            }
            // No kernel has as many processes as this.
            Err(error) if error.kind() == io::ErrorKind::OutOfMemory && room < 1 << 20 => room *= 4,
            Err(error) => return Err(error),
        }
    }
}

//! FreeBSD's own calls that have no safe wrapper.
#![allow(unsafe_code)]

pub(super) mod capsicum;
pub(super) mod jail;
pub(super) mod mount;
mod parameters;

use std::ffi::{CStr, OsStr};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr::{null, null_mut};

use crate::sandbox::posix::check;

/// Makes `uid` the real and the effective user, who can later change to `saved`.
pub(super) fn set_user(uid: u32, saved: u32) -> io::Result<()> {
    // SAFETY: it takes no pointer.
    check(unsafe { libc::setresuid(uid, uid, saved) }).map(drop)
}

/// Makes `gid` the only group.
pub(super) fn set_group(gid: u32) -> io::Result<()> {
    // SAFETY: it reads one id. Up to FreeBSD 14 that is the effective group, so there must be one.
    check(unsafe { libc::setgroups(1, &gid) })?;
    // SAFETY: it takes no pointer.
    check(unsafe { libc::setresgid(gid, gid, gid) }).map(drop)
}

/// Until the next `exec`. rustix's call for this passes the value where the kernel takes its address.
pub(super) fn forbid_tracing() -> io::Result<()> {
    const THIS_PROCESS: libc::id_t = 0;
    let mut state = libc::PROC_TRACE_CTL_DISABLE;
    let state = (&raw mut state).cast();
    // SAFETY: this command reads one `int`.
    check(unsafe { libc::procctl(libc::P_PID, THIS_PROCESS, libc::PROC_TRACE_CTL, state) })
        .map(drop)
}

/// Replaces the command line that `ps` shows for this process and its forks.
pub(super) fn erase_command_line() {
    // SAFETY: the format has no conversion, so no argument is read.
    unsafe { libc::setproctitle(c"-playground".as_ptr()) }
}

/// Unlike `fchflags`, this takes a descriptor that was opened with `O_PATH` too.
pub(super) fn set_file_flags(file: BorrowedFd, flags: u32) -> io::Result<()> {
    let (file, itself) = (file.as_raw_fd(), c"".as_ptr());
    // SAFETY: it reads one terminated string.
    check(unsafe { libc::chflagsat(file, itself, flags.into(), libc::AT_EMPTY_PATH) }).map(drop)
}

pub(super) fn has_sysctl(name: &CStr) -> bool {
    let mut size = 0;
    // SAFETY: with no buffer, only the size is written.
    unsafe { libc::sysctlbyname(name.as_ptr(), null_mut(), &mut size, null(), 0) == 0 }
}

/// For root: becomes `uid` and `gid` for good.
pub(super) fn become_user(uid: u32, gid: u32) -> io::Result<()> {
    set_group(gid)?;
    set_user(uid, uid)
}

/// Runs one of the base system's tools. Only its status is read, and its complaint passed on.
#[expect(clippy::disallowed_types, reason = "it runs a tool of the base system")]
pub(super) fn run(program: &str, arguments: &[&dyn AsRef<OsStr>]) -> io::Result<()> {
    let output = std::process::Command::new(program).args(arguments).env("LC_ALL", "C").output()?;
    match output.status.success() {
        true => Ok(()),
        false => Err(io::Error::other(String::from_utf8_lossy(&output.stderr).trim())),
    }
}

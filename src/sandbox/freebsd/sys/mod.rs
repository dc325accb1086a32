//! FreeBSD's own calls that have no safe wrapper.
#![allow(unsafe_code)]

pub(super) mod capsicum;
pub(super) mod jail;
pub(super) mod mount;
mod parameters;

use std::ffi::{CStr, c_int, c_uint};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr::{null, null_mut};

use crate::sandbox::posix::check;

/// # Safety
///
/// Nothing may use or close a descriptor of that range afterwards.
pub(crate) unsafe fn close_range(first: c_uint, last: c_uint) -> io::Result<()> {
    // SAFETY: it takes no pointer, and the caller answers for the descriptors' owners.
    check(unsafe { libc::close_range(first, last, 0) }).map(drop)
}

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

pub(super) fn boot_time() -> io::Result<libc::timeval> {
    let mut time = libc::timeval { tv_sec: 0, tv_usec: 0 };
    let (buffer, mut size) = ((&raw mut time).cast(), size_of_val(&time));
    // SAFETY: the kernel writes at most `size` bytes, which is one `timeval`.
    check(unsafe { libc::sysctlbyname(c"kern.boottime".as_ptr(), buffer, &mut size, null(), 0) })?;
    Ok(time)
}

/// One process, or all that this one may see.
pub(super) fn processes(only: Option<c_int>) -> io::Result<Vec<libc::kinfo_proc>> {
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

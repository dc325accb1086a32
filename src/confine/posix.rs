//! The calls that every system has, and that have no safe wrapper.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_long, c_uint};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::panic::{AssertUnwindSafe, catch_unwind};

use rustix::process::{Pid, Signal, setsid};

use super::system::sys::close_range;

/// No system has a higher one, and each refuses those that it lacks.
const LAST_SIGNAL: c_int = 128;

/// Runs `child` in a new process, which keeps the standard streams and the descriptors in `keep`.
///
/// Call it only while this process has one thread: a lock that another holds would stay held.
/// `child` must not use or drop a descriptor that it didn't keep.
pub(crate) fn fork(keep: &[BorrowedFd], child: impl FnOnce() -> u8) -> io::Result<Pid> {
    // SAFETY: the child gets its own copy of memory, and leaves only through `_exit`.
    let pid = unsafe { libc::fork() };
    finish_fork(pid.into(), keep, child)
}

pub(super) fn finish_fork(
    pid: c_long,
    keep: &[BorrowedFd],
    child: impl FnOnce() -> u8,
) -> io::Result<Pid> {
    if let Some(pid) = Pid::from_raw(check(pid)? as i32) {
        return Ok(pid);
    }
    const PANICKED: u8 = 101;
    // Unwinding out of here would run the parent's destructors a second time.
    let status = match close_inherited(keep) {
        Ok(()) => catch_unwind(AssertUnwindSafe(child)).unwrap_or(PANICKED),
        Err(_) => PANICKED,
    };
    // SAFETY: it takes no pointer and never returns.
    unsafe { libc::_exit(status.into()) }
}

/// For a forked child, which must own no descriptor of its own making yet, apart from `keep`.
pub(crate) fn close_inherited(keep: &[BorrowedFd]) -> io::Result<()> {
    let mut keep: Vec<c_uint> = keep.iter().map(|fd| fd.as_raw_fd().cast_unsigned()).collect();
    keep.sort_unstable();
    let mut first = 3;
    for kept in keep.into_iter().chain([c_uint::MAX]) {
        if kept > first {
            // SAFETY: the owners of these descriptors live in frames that the child never
            // returns to, so none is used or closed again.
            unsafe { close_range(first, kept - 1) }?;
        }
        first = first.max(kept.saturating_add(1));
    }
    Ok(())
}

/// Gives the program that this process is about to become `fd` under `number`.
pub(crate) fn pass_on(fd: BorrowedFd, number: RawFd) -> io::Result<()> {
    // SAFETY: whatever had that number is replaced, and only `exec` or `_exit` follows.
    check(unsafe { libc::dup2(fd.as_raw_fd(), number) }).map(drop)
}

/// A Ctrl-C or a service manager's SIGTERM is for the provider, which then ends its helpers in
/// order. And a client waits for every holder of its pipes.
pub(crate) fn leave_the_client() {
    let _ = setsid();
    reset_signals();
    ignore_signals(&[Signal::INT, Signal::TERM, Signal::HUP, Signal::PIPE]);
    if let Ok(null) = std::fs::File::options().read(true).write(true).open("/dev/null") {
        let _ = rustix::stdio::dup2_stdin(&null);
        let _ = rustix::stdio::dup2_stdout(&null);
        let _ = rustix::stdio::dup2_stderr(&null);
    }
}

pub(crate) fn ignore_signals(signals: &[Signal]) {
    signals.iter().for_each(|signal| set_disposition(signal.as_raw(), libc::SIG_IGN));
}

/// Ignored and blocked signals outlast `exec`, and a program expects neither.
pub(crate) fn reset_signals() {
    (1..=LAST_SIGNAL).for_each(|signal| set_disposition(signal, libc::SIG_DFL));
    let mut none = std::mem::MaybeUninit::uninit();
    // SAFETY: `sigemptyset` initialises the set before `sigprocmask` reads it.
    unsafe {
        libc::sigemptyset(none.as_mut_ptr());
        libc::sigprocmask(libc::SIG_SETMASK, none.as_ptr(), std::ptr::null_mut());
    }
}

fn set_disposition(signal: c_int, disposition: libc::sighandler_t) {
    // SAFETY: both callers pass a constant of the kernel's, so no code of ours runs on a signal.
    unsafe { libc::signal(signal, disposition) };
}

pub(super) fn check<T: PartialOrd + Default>(result: T) -> io::Result<T> {
    if result < T::default() { Err(io::Error::last_os_error()) } else { Ok(result) }
}

//! seccomp_unotify(2), which has no safe wrapper.
#![allow(unsafe_code)]

use std::ffi::c_long;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use libc::{
    BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W, SECCOMP_FILTER_FLAG_NEW_LISTENER,
    SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV, SECCOMP_IOCTL_NOTIF_ID_VALID, SECCOMP_IOCTL_NOTIF_RECV,
    SECCOMP_IOCTL_NOTIF_SEND, SECCOMP_RET_ALLOW, SECCOMP_RET_USER_NOTIF, SECCOMP_SET_MODE_FILTER,
    SECCOMP_USER_NOTIF_FLAG_CONTINUE, seccomp_data, seccomp_notif, seccomp_notif_resp, sock_filter,
    sock_fprog,
};

use crate::sandbox::posix::check;

/// The session's other filters check the architecture, and a refusal of theirs outranks this.
pub(super) fn listen_for(calls: &[c_long]) -> io::Result<OwnedFd> {
    let instruction = |code: u32, k| sock_filter { code: code as u16, jt: 0, jf: 0, k };
    // The call's number comes first in `seccomp_data`.
    let mut program = vec![instruction(BPF_LD | BPF_W | BPF_ABS, 0)];
    for &call in calls {
        program.push(sock_filter { jf: 1, ..instruction(BPF_JMP | BPF_JEQ, call as u32) });
        program.push(instruction(BPF_RET, SECCOMP_RET_USER_NOTIF));
    }
    program.push(instruction(BPF_RET, SECCOMP_RET_ALLOW));
    let filter = sock_fprog { len: program.len() as u16, filter: program.as_mut_ptr() };
    let flags = SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    // SAFETY: the kernel reads `filter`, and its `len` instructions.
    let listener = check(unsafe {
        libc::syscall(libc::SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &filter)
    })?;
    // SAFETY: it is a new descriptor.
    Ok(unsafe { OwnedFd::from_raw_fd(listener as RawFd) })
}

pub(super) fn receive(listener: BorrowedFd) -> io::Result<seccomp_notif> {
    let data = seccomp_data { nr: 0, arch: 0, instruction_pointer: 0, args: [0; 6] };
    let mut call = seccomp_notif { id: 0, pid: 0, flags: 0, data };
    // SAFETY: the request's number holds the size of `call`, which is all that the kernel writes.
    check(unsafe { libc::ioctl(listener.as_raw_fd(), SECCOMP_IOCTL_NOTIF_RECV, &mut call) })?;
    Ok(call)
}

/// Whether the call is still held, and so its process's number still its own.
pub(super) fn is_held(listener: BorrowedFd, id: u64) -> bool {
    // SAFETY: the kernel reads `id`.
    unsafe { libc::ioctl(listener.as_raw_fd(), SECCOMP_IOCTL_NOTIF_ID_VALID, &id) == 0 }
}

pub(super) fn go_on(listener: BorrowedFd, id: u64) -> io::Result<()> {
    let flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
    let answer = seccomp_notif_resp { id, val: 0, error: 0, flags };
    // SAFETY: the kernel reads `answer`.
    check(unsafe { libc::ioctl(listener.as_raw_fd(), SECCOMP_IOCTL_NOTIF_SEND, &answer) }).map(drop)
}

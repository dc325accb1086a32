//! cap_enter(2) and cap_rights_limit(2).

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd};

use crate::sandbox::posix::check;

/// Leaves `fd`, and whatever is opened through it, only these `CAP_` rights.
pub(crate) fn limit(fd: BorrowedFd, rights: &[u64]) -> io::Result<()> {
    const END: u64 = 0;
    let mut set = MaybeUninit::<libc::cap_rights_t>::uninit();
    // SAFETY: the first call fills in the set, and each list of 64-bit rights ends with a zero.
    check(unsafe {
        libc::__cap_rights_init(libc::CAP_RIGHTS_VERSION, set.as_mut_ptr(), END);
        for right in rights {
            libc::__cap_rights_set(set.as_mut_ptr(), *right, END);
        }
        libc::cap_rights_limit(fd.as_raw_fd(), set.as_ptr())
    })
    .map(drop)
}

/// From here on no path, address or other process can be named, except through a descriptor.
pub(crate) fn enter() -> io::Result<()> {
    // SAFETY: it takes no argument.
    check(unsafe { libc::cap_enter() }).map(drop)
}

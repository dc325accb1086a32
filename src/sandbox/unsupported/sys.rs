//! The calls that have no safe wrapper.
#![allow(unsafe_code)]

use std::ffi::c_uint;
use std::io;

use crate::sandbox::posix::check;

/// # Safety
///
/// Nothing may use or close a descriptor of that range afterwards.
pub(crate) unsafe fn close_range(first: c_uint, last: c_uint) -> io::Result<()> {
    let names = std::fs::read_dir("/dev/fd")?.flatten().map(|entry| entry.file_name());
    let open: Vec<c_uint> = names.filter_map(|name| name.to_str()?.parse().ok()).collect();
    for fd in open.into_iter().filter(|fd| (first..=last).contains(fd)) {
        // SAFETY: the caller answers for its owner. The listing's own is closed already, and fails.
        unsafe { libc::close(fd.cast_signed()) };
    }
    Ok(())
}

/// For root: changes the real, effective and saved ids.
pub(super) fn become_user(id: u32) -> io::Result<()> {
    // SAFETY: it reads one id.
    check(unsafe { libc::setgroups(1, &id) })?;
    // SAFETY: it takes no pointer.
    check(unsafe { libc::setgid(id) })?;
    // SAFETY: it takes no pointer.
    check(unsafe { libc::setuid(id) }).map(drop)
}

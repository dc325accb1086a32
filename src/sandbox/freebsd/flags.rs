//! The file flags that an owner may set, such as `uchg`. They stop even root's rename.

use std::ffi::OsStr;
use std::io;
use std::os::fd::AsFd;

use cap_std::fs::Dir;
use rustix::fs::{Mode, OFlags, fstat, openat};

use super::sys;

const LOCKS: u32 = (libc::UF_IMMUTABLE | libc::UF_APPEND | libc::UF_NOUNLINK) as u32;

/// Clears them on `name` and on its folder. If that fails, so does the rename, and says why.
pub(crate) fn unlock(folder: &Dir, name: &OsStr) {
    for name in [OsStr::new("."), name] {
        let _ = unlock_one(folder, name);
    }
}

/// Through one descriptor, as a file that took the name meanwhile could lose its `sappnd`.
fn unlock_one(folder: &Dir, name: &OsStr) -> io::Result<()> {
    let any_kind = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let file = openat(folder, name, any_kind, Mode::empty())?;
    match fstat(&file)?.st_flags {
        flags if flags & LOCKS == 0 => Ok(()),
        flags => sys::set_file_flags(file.as_fd(), flags & !LOCKS),
    }
}

//! What the kernel does for hosting: a tenant's view, uid and dataset, and the append-only flag.

mod view;
pub(crate) mod volume;

use std::fs::File;
use std::io;
use std::os::fd::AsFd;

pub(crate) use super::cleanup::remove_abandoned;
pub(crate) use crate::sandbox::descendants::Descendants;
pub(crate) use crate::sandbox::posix::is_root;
pub(crate) use view::TenantView;

use super::sys;
use crate::sandbox::{SandboxError, Step};

/// Gives up root for good, for a uid and the gid of the same number.
pub(crate) fn become_user(id: u32) -> Result<(), SandboxError> {
    sys::become_user(id, id).step(format_args!("become uid {id}"))
}

/// Sets or clears `sappnd`. Only root may change it, and clear it only below securelevel 1.
pub(crate) fn set_append_flag(file: &File, wanted: bool) -> io::Result<()> {
    const APPEND: u32 = libc::SF_APPEND as u32;
    let flags = rustix::fs::fstat(file)?.st_flags;
    if (flags & APPEND != 0) != wanted {
        sys::set_file_flags(file.as_fd(), flags ^ APPEND)?;
    }
    Ok(())
}

/// Only root has tenants here, and no mode stops it.
pub(crate) fn override_own_modes() -> io::Result<()> {
    Ok(())
}

/// They are not measured here.
pub(crate) fn memory_and_cpu(_: Vec<rustix::process::Pid>) -> Option<(u64, f64)> {
    None
}

//! What the kernel does for hosting: a tenant's view, uid and dataset, and the flag on its pile.

mod view;
pub(crate) mod volume;

use std::fs::File;
use std::io;
use std::os::fd::AsFd;

pub(crate) use super::identity::is_root;
pub(crate) use super::sweep::remove_abandoned;
pub(crate) use view::View;

use super::{identity, sys};
use crate::sandbox::{SandboxError, Step};

/// Gives up root for good, for a uid and the gid of the same number.
pub(crate) fn become_user(id: u32) -> Result<(), SandboxError> {
    identity::become_user(id, id).step(format_args!("become uid {id}"))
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

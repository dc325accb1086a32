//! What the kernel does for hosting: a tenant's view, its uid, and the flag on its pile.

mod view;

use std::fs::File;
use std::io;

use rustix::fs::{IFlags, ioctl_getflags, ioctl_setflags};
use rustix::process::{DumpableBehavior, Gid, Uid, set_dumpable_behavior};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};

pub(crate) use view::View;

#[derive(Debug, thiserror::Error)]
#[error(
    "hosting requires full isolation, and this host can't {step}: {cause}. \
     `playground doctor` says how to get it"
)]
pub(crate) struct TenancyError {
    step: &'static str,
    cause: io::Error,
}

fn step<T>(step: &'static str, run: impl FnOnce() -> io::Result<T>) -> Result<T, TenancyError> {
    run().map_err(|cause| TenancyError { step, cause })
}

/// Gives up root for good, for a uid and the gid of the same number.
///
/// The kernel changes only the calling thread, so call this before a second one starts.
pub(crate) fn become_user(id: u32) -> Result<(), TenancyError> {
    let (uid, gid) = (Uid::from_raw(id), Gid::from_raw(id));
    step("switch to a uid of 1879048192 or above", || {
        set_thread_groups(&[])?;
        set_thread_res_gid(gid, gid, gid)?;
        set_thread_res_uid(uid, uid, uid)?;
        // The switch hands /proc/self to root, and the launcher must write its uid_map there.
        Ok(set_dumpable_behavior(DumpableBehavior::Dumpable)?)
    })
}

/// Sets or clears `chattr +a`. Only real root may change it.
pub(crate) fn set_append_flag(file: &File, wanted: bool) -> io::Result<()> {
    // A filesystem that has no flags has this one clear.
    let mut flags = ioctl_getflags(file).unwrap_or(IFlags::empty());
    if flags.contains(IFlags::APPEND) != wanted {
        flags.set(IFlags::APPEND, wanted);
        ioctl_setflags(file, flags)?;
    }
    Ok(())
}

//! What the kernel does for hosting: a tenant's view, uid and cgroup, and the append-only flag.

mod cgroups;
mod view;

use std::fs::File;
use std::io;

use rustix::fs::{IFlags, ioctl_getflags, ioctl_setflags};
use rustix::param::{clock_ticks_per_second, page_size};
use rustix::process::{DumpableBehavior, Pid, getegid, geteuid, set_dumpable_behavior};

pub(crate) use crate::sandbox::descendants::Descendants;
pub(crate) use crate::sandbox::posix::is_root;
pub(crate) use cgroups::remove_abandoned;
pub(crate) use view::TenantView;

use super::identity;
use super::limits::own_share;
use crate::sandbox::posix::processes;
use crate::sandbox::{SandboxError, Step, User};

/// Gives up root for good, for a uid and the gid of the same number. Call it before the second
/// thread.
pub(crate) fn become_user(id: u32) -> Result<(), SandboxError> {
    identity::become_user(User { uid: id, gid: id, from_root: true }, None)
        .step(format_args!("become uid {id}, which a container must map"))?;
    // The switch hands /proc/self to root, and a launcher must write its uid_map there.
    set_dumpable_behavior(DumpableBehavior::Dumpable).step("take back /proc/self")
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

/// Lets an ordinary user read and write its own files whatever their modes, as root can, without
/// changing a mode. Call it before the second thread.
pub(crate) fn override_own_modes() -> io::Result<()> {
    let (uid, gid) = (geteuid().as_raw(), getegid().as_raw());
    if is_root() {
        Ok(())
    } else {
        identity::enter_own_namespace(User { uid, gid, from_root: false })
    }
}

/// The bytes of memory and the processor seconds of these processes and all below them.
pub(crate) fn memory_and_cpu(tops: Vec<Pid>) -> Option<(u64, f64)> {
    let all = processes::trees(tops);
    // Resident sizes count playground's own file once for each of its processes.
    let resident = |pages| pages * page_size() as u64;
    let bytes = all.iter().map(|it| own_share(it.pid).unwrap_or(resident(it.resident_pages))).sum();
    let ticks: u64 = all.iter().map(|it| it.cpu_ticks).sum();
    Some((bytes, ticks as f64 / clock_ticks_per_second() as f64))
}

//! Cgroups for tenants' processes. A provider gives up root before its launcher starts, so it first
//! moves into a cgroup that the tenant's uid owns, beneath which the launcher sets the limits.

use std::fs;
use std::io;
use std::os::unix::fs::chown;
use std::path::{Path, PathBuf};

use rustix::process::{Pid, getpid};

use super::super::limits::cgroup::{Controller, OwnCgroup};
use crate::sandbox::posix::processes;

const PREFIX: &str = "playground-tenant-";
/// A v2 cgroup that holds the gateway can hand out no controller. A service manager that delegates
/// one starts the gateway in a leaf of this name, and tenants go beside that.
const GATEWAY_LEAF: &str = "playground-gateway";

/// Where this fails, the launcher holds the limits by supervision instead.
pub(super) fn enter_own(uid: Option<u32>) {
    remove_abandoned();
    for (controller, parent) in parents() {
        if let Err(error) = enter(controller, &parent, uid) {
            tracing::debug!("no {} cgroup for the tenant: {error}", controller.name());
        }
    }
}

#[expect(clippy::disallowed_methods, reason = "cgroups are files")]
fn enter(controller: Controller, parent: &OwnCgroup, uid: Option<u32>) -> io::Result<()> {
    if parent.is_v2 {
        fs::write(parent.path.join("cgroup.subtree_control"), format!("+{}", controller.name()))?;
    }
    let group = parent.path.join(format!("{PREFIX}{}", getpid()));
    if !group.exists() {
        fs::create_dir(&group)?;
    }
    // Not the files that set this cgroup's own limits.
    let files = ["cgroup.procs", "cgroup.subtree_control"];
    for name in [""].iter().chain(files.iter().filter(|_| parent.is_v2)) {
        chown(group.join(name), uid, uid)?;
    }
    fs::write(group.join(if parent.is_v2 { "cgroup.procs" } else { "tasks" }), "0")
}

#[expect(clippy::disallowed_methods, reason = "cgroups are files")]
fn parents() -> Vec<(Controller, OwnCgroup)> {
    let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let membership = membership.replace(&format!("/{GATEWAY_LEAF}\n"), "/\n");
    Controller::ALL.into_iter().filter_map(|it| Some((it, it.own(&membership)?))).collect()
}

/// Removes the cgroups of tenants' processes that have ended, and counts them. A process can't
/// remove the one that it is in.
pub(crate) fn remove_abandoned() -> usize {
    let entries = parents().into_iter().flat_map(|(_, own)| subgroups(&own.path));
    entries.filter(|group| is_abandoned(group) && remove(group, 2).is_ok()).count()
}

fn is_abandoned(group: &Path) -> bool {
    let name = group.file_name().and_then(|name| name.to_str());
    let owner = name.and_then(|name| name.strip_prefix(PREFIX)?.parse::<u32>().ok());
    let owner = owner.and_then(|pid| Pid::from_raw(pid.try_into().ok()?));
    owner.is_some_and(|pid| processes::stat(pid).is_none_or(|stat| stat.is_dead))
}

/// The kernel refuses a cgroup that still holds a process.
#[expect(clippy::disallowed_methods, reason = "cgroups are files")]
fn remove(group: &Path, depth: u8) -> io::Result<()> {
    if depth > 0 {
        subgroups(group).iter().try_for_each(|child| remove(child, depth - 1))?;
    }
    fs::remove_dir(group)
}

#[expect(clippy::disallowed_methods, reason = "cgroups are files")]
fn subgroups(group: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(group).into_iter().flatten().flatten();
    entries.filter(|it| it.file_type().is_ok_and(|it| it.is_dir())).map(|it| it.path()).collect()
}

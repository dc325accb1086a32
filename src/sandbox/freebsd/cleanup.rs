//! Removes views, with their jails and limits.

use std::io;

use rustix::process::Pid;

use super::mounts;
use super::plan::jail::all_limits;
use super::plan::names::{self, Creator};
use super::sys::jail::{Jail, remove_limits};
use crate::sandbox::posix::processes;

/// Removes what processes that have gone left behind, and counts the views.
///
/// The caller must have no view yet: one that bears its number is from an earlier process.
pub(crate) fn remove_abandoned() -> usize {
    let is_alive = |Creator(number): Creator| {
        let pid = i32::try_from(number).ok().and_then(Pid::from_raw);
        number != std::process::id() && pid.and_then(processes::stat).is_some_and(|it| !it.is_dead)
    };
    let table = mounts::table().unwrap_or_default();
    let abandoned = names::abandoned(table.iter().map(|it| it.at.as_path()), is_alive);
    // All jails first: a session must not outlive the mounts that hold its rules.
    abandoned.iter().for_each(|creator| remove_jails(|name| creator.made_jail(name)));
    abandoned.into_iter().filter(|creator| remove_all_of(*creator).unwrap_or(false)).count()
}

/// Says whether there was a view.
pub(super) fn remove_all_of(creator: Creator) -> io::Result<bool> {
    remove_jails(|name| creator.made_jail(name));
    // It fails if there is none.
    let _ = remove_limits(&all_limits(creator));
    mounts::remove(&creator.view())
}

/// By name, as a jail's number may by now be somebody else's.
pub(super) fn remove_jails(is_ours: impl Fn(&str) -> bool) {
    for (jail, _) in Jail::all().filter(|(_, name)| is_ours(name)) {
        // It fails if the jail's reaper was quicker.
        let _ = jail.remove();
    }
}

//! Removes views, with their jails and limits.

use std::io;

use rustix::process::Pid;

use super::plan::jail::all_limits;
use super::plan::names::{self, Maker};
use super::sys::jail::{Jail, remove_limits};
use super::{mounts, processes};

/// Removes what processes that have gone left behind, and counts the views.
///
/// The caller must have no view yet: one that bears its number is from an earlier process.
pub(crate) fn remove_abandoned() -> usize {
    let is_alive = |Maker(number): Maker| {
        let pid = i32::try_from(number).ok().and_then(Pid::from_raw);
        number != std::process::id() && pid.and_then(processes::stat).is_some_and(|it| !it.is_dead)
    };
    let table = mounts::table().unwrap_or_default();
    let abandoned = names::abandoned(table.iter().map(|it| it.at.as_path()), is_alive);
    // All jails first: a session must not outlive the mounts that hold its rules.
    abandoned.iter().for_each(|maker| remove_jails(|name| maker.made_jail(name)));
    abandoned.into_iter().filter(|maker| remove_all_of(*maker).unwrap_or(false)).count()
}

/// Says whether there was a view.
pub(super) fn remove_all_of(maker: Maker) -> io::Result<bool> {
    remove_jails(|name| maker.made_jail(name));
    // It fails if there is none.
    let _ = remove_limits(&all_limits(maker));
    mounts::remove(&maker.view())
}

/// By name, as a jail's number may by now be somebody else's.
pub(super) fn remove_jails(is_ours: impl Fn(&str) -> bool) {
    for (jail, _) in Jail::all().filter(|(_, name)| is_ours(name)) {
        // It fails if the jail's reaper was quicker.
        let _ = jail.remove();
    }
}

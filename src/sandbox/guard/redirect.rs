//! Files that would make the host's git read hooks and configuration from somewhere else.
//!
//! A mount can protect only what exists, and these usually don't.

use std::io::{self, ErrorKind};
use std::path::Path;

use super::scan::open_parent;
use super::unlocked::{TO_RENAME, Unlocked, is_ours};
use crate::git::layout::{self, ControlFile};
use crate::root::BypassPolicy;
use crate::sandbox::{Moment, Plan};

/// `moment` is absent at the first scan, when what is there may well be the user's.
pub(super) fn is_planted(
    plan: &Plan,
    path: &Path,
    in_protected_repository: bool,
    moment: Option<Moment>,
) -> bool {
    if !plan.sessions_can_write() {
        return false;
    }
    if path.ends_with(ControlFile::Commondir.name()) {
        let is_own = || open_parent(plan, path).is_ok_and(|it| layout::has_own_commondir(&it.0));
        return layout::is_stray_commondir(path) || (moment.is_some() && !is_own());
    }
    // Between commands it is the user's own `git sparse-checkout` that makes this file.
    ControlFile::of(path) == Some(ControlFile::WorktreeConfig)
        && in_protected_repository
        && moment == Some(Moment::AfterCommand)
}

/// Gives the new name. It is random, so that no folder can be put in its way beforehand.
///
/// `None` if the file has gone, or is where no session could have put it.
pub(super) fn move_aside(plan: &Plan, path: &Path) -> io::Result<Option<String>> {
    let (parent, name) = match open_parent(plan, path) {
        Ok(opened) => opened,
        // It was open a moment ago, so a session has locked it.
        Err(error) if error.kind() == ErrorKind::PermissionDenied => return Err(error),
        Err(_) => return Ok(None),
    };
    let unique = getrandom::u32().map_err(io::Error::other)?;
    let aside = format!("{}.moved-aside-{unique:08x}", name.display());
    let mut unlocked = Unlocked::default();
    unlocked.add(plan, &parent, TO_RENAME);
    #[cfg(target_os = "freebsd")]
    crate::sandbox::system::flags::unlock(parent.dir(), name);
    match parent.dir().rename(name, parent.dir(), &aside) {
        Ok(()) => Ok(Some(aside)),
        Err(error) if is_no_sessions_doing(&error) => Ok(None),
        Err(error) if error.raw_os_error() == Some(libc::EACCES) && !is_ours(&parent) => Ok(None),
        Err(error) => Err(error),
    }
}

pub(super) fn has_gone(plan: &Plan, path: &Path) -> bool {
    let found = open_parent(plan, path).and_then(|(parent, name)| parent.metadata(name));
    found.is_err_and(|error| error.kind() != ErrorKind::PermissionDenied)
}

/// One that is busy has our own mount on it, from before its folder was renamed.
fn is_no_sessions_doing(error: &io::Error) -> bool {
    use ErrorKind::{NotFound, ReadOnlyFilesystem, ResourceBusy};
    matches!(error.kind(), NotFound | ReadOnlyFilesystem | ResourceBusy)
}

//! Files that would make the host's git read hooks and configuration from somewhere else.

use std::path::Path;

use super::scan::open_parent;
use crate::git::layout::{self, ControlFile};
use crate::sandbox::Plan;

/// `is_suspect`: it is new in one of the user's repositories, and a session may have made it.
pub(super) fn is_planted(plan: &Plan, path: &Path, is_first_scan: bool, is_suspect: bool) -> bool {
    if !plan.sessions_can_write() {
        return false;
    }
    if path.ends_with(ControlFile::Commondir.name()) {
        let is_own = || open_parent(plan, path).is_ok_and(|it| layout::has_own_commondir(&it.0));
        return layout::is_stray_commondir(path) || (!is_first_scan && !is_own());
    }
    // The user's own `git sparse-checkout` makes this file too.
    ControlFile::of(path) == Some(ControlFile::WorktreeConfig) && is_suspect
}

/// Whether this is the `commondir` of a linked worktree's record, with nothing in it yet.
pub(super) fn is_empty_in_a_record(plan: &Plan, path: &Path) -> bool {
    let found = || open_parent(plan, path).and_then(|(parent, name)| parent.metadata(name));
    ControlFile::of(path) == Some(ControlFile::Commondir)
        && !layout::is_stray_commondir(path)
        && found().is_ok_and(|it| it.is_file() && it.len() == 0)
}

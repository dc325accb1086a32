//! Files that would make the host's git read hooks and configuration from somewhere else.
//!
//! A mount can protect only what exists, and these usually don't.

use std::io::Read;
use std::path::Path;

use super::survey::open_parent;
use crate::confine::{Moment, Plan};

pub(super) fn is_planted(
    plan: &Plan,
    path: &Path,
    in_protected_repository: bool,
    moment: Moment,
) -> bool {
    if path.ends_with("commondir") {
        return !is_a_worktrees_own(plan, path);
    }
    // Between commands it is the user's own `git sparse-checkout` that makes this file.
    path.ends_with("config.worktree") && in_protected_repository && moment == Moment::AfterCommand
}

/// `git worktree add` writes one that leads to the repository which holds it.
fn is_a_worktrees_own(plan: &Plan, path: &Path) -> bool {
    let contents = || {
        let (parent, name) = open_parent(plan, path)?;
        let mut contents = Vec::new();
        parent.open_file(name).ok()?.0.take(16).read_to_end(&mut contents).ok()?;
        Some(contents)
    };
    path.ancestors().nth(2).is_some_and(|folder| folder.ends_with("worktrees"))
        && contents().is_some_and(|it| it == b"../..\n")
}

/// Gives the new name. It is random, so that no folder can be put in its way beforehand.
pub(super) fn move_aside(plan: &Plan, path: &Path) -> Option<String> {
    let (parent, name) = open_parent(plan, path)?;
    let aside = format!("{}.moved-aside-{:08x}", name.display(), getrandom::u32().ok()?);
    parent.dir().rename(name, parent.dir(), &aside).ok()?;
    Some(aside)
}

//! Finds the repositories in which a draft may have commits, though it touched none of their files.

use super::layers::{MAX_DEPTH, Sides};
use crate::git::repository::Repository;
use crate::root::{Kind, Root};

/// Adds to `known` the repository of a git folder that the draft has written in, and those of the
/// submodules and linked worktrees in it, as far as they lie in the roots.
pub(super) fn add_those_in(git_folder: &Sides, root: &Root, known: &mut Vec<Repository>) {
    let mut pending = vec![(git_folder.clone(), 0)];
    while let Some((sides, depth)) = pending.pop() {
        let (Some(real), Some(upper)) = (&sides.real, &sides.upper) else { continue };
        let is_git_folder = real.metadata("HEAD".as_ref()).is_ok();
        if is_git_folder && known.iter().all(|it| it.own.path() != real.path()) {
            let is_seen = |it: &Repository| {
                root.contains(&it.work_tree) && root.hiding(&it.work_tree, true).is_none()
            };
            known.extend(Repository::kept_in(real).filter(is_seen));
        }
        // By the real folder's names, which the agent can't multiply.
        for (name, kind) in real.entries().into_iter().flatten().flatten() {
            let may_hold_one = !is_git_folder || name == "modules" || name == "worktrees";
            if may_hold_one
                && kind == Kind::Folder
                && depth < MAX_DEPTH
                && upper.metadata(&name).is_ok()
            {
                pending.extend(sides.enter(&name).map(|inner| (inner, depth + 1)));
            }
        }
    }
}

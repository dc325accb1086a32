//! One path at which applying a draft would change the real folder.

use std::path::{Path, PathBuf};

use super::entry::{Entry, is_folder};
use crate::policy::{Rule, RuleKind};

pub(super) struct Change {
    /// Absolute.
    pub(super) path: PathBuf,
    pub(super) real: Option<Entry>,
    pub(super) draft: Option<Entry>,
    /// What each side did, if both changed it.
    pub(super) conflict: Option<&'static str>,
    pub(super) rule: Option<Rule>,
    /// The topmost of it and its folders that git ignores.
    pub(super) ignored_under: Option<PathBuf>,
    /// It is committed on this branch, which the user hasn't checked out, and crosses only there.
    pub(super) branch: Option<String>,
    /// For a folder: other changes below it account for it, or something stays in it.
    pub(super) has_more_below: bool,
    /// The draft hides the real folder's entries here.
    pub(super) is_covering: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Verb {
    Added,
    Changed,
    Removed,
}

impl Change {
    pub(super) fn verb(&self) -> Verb {
        match (&self.real, &self.draft) {
            (None, _) => Verb::Added,
            (_, None) => Verb::Removed,
            _ => Verb::Changed,
        }
    }

    pub(super) fn makes_folder(&self) -> bool {
        is_folder(self.draft.as_ref()) && !is_folder(self.real.as_ref())
    }

    pub(super) fn removes_folder(&self) -> bool {
        is_folder(self.real.as_ref()) && !is_folder(self.draft.as_ref())
    }

    /// Whether a folder is all that either side has here.
    pub(super) fn is_only_folder(&self) -> bool {
        [&self.real, &self.draft].into_iter().flatten().all(|it| is_folder(Some(it)))
    }

    /// A folder that comes or goes with its files is not listed itself.
    pub(super) fn is_listed(&self) -> bool {
        let is_implied =
            self.is_only_folder() && self.has_more_below && self.verb() != Verb::Changed;
        !is_implied || self.conflict.is_some()
    }

    pub(super) fn has_rule(&self, kind: RuleKind) -> bool {
        self.rule.as_ref().is_some_and(|rule| rule.kind == kind)
    }
}

/// Of sorted `changes`, the positions of those that lie below `folder`.
pub(super) fn below(changes: &[Change], folder: &Path) -> std::ops::Range<usize> {
    let start = changes.partition_point(|it| it.path.as_path() <= folder);
    start..start + changes[start..].partition_point(|it| it.path.starts_with(folder))
}

pub(super) fn position(changes: &[Change], path: &Path) -> Option<usize> {
    changes.binary_search_by(|it| it.path.as_path().cmp(path)).ok()
}

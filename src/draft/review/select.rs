//! Which of a draft's changes cross.

use std::path::{Path, PathBuf};

use super::change::{Change, below};
use super::commits::RefUpdate;
use crate::policy::RuleKind;

#[derive(Default)]
pub(crate) struct Options {
    /// With none, everything, and the commits too. Relative ones start at the first root.
    pub(crate) paths: Vec<PathBuf>,
    pub(crate) protected: bool,
    pub(crate) ignored: bool,
    pub(crate) on_conflict: OnConflict,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum OnConflict {
    #[default]
    Stop,
    Skip,
    Overwrite,
}

impl Options {
    pub(super) fn names(&self, path: &Path) -> bool {
        self.paths.is_empty() || self.paths.iter().any(|named| path.starts_with(named))
    }

    /// Whether it is named, and not folded away as ignored. A protected path never is.
    pub(super) fn shows(&self, change: &Change) -> bool {
        let is_folded = change.ignored_under.is_some() && !change.has_rule(RuleKind::Protect);
        self.names(&change.path) && (self.ignored || !is_folded)
    }

    /// Whether the flags let it cross, but for a conflict.
    pub(super) fn permits(&self, change: &Change) -> bool {
        self.names(&change.path)
            && (self.ignored || change.ignored_under.is_none())
            && (self.protected || !change.has_rule(RuleKind::Protect))
    }

    pub(super) fn permits_ref(&self, update: &RefUpdate) -> bool {
        self.protected || update.protected.is_empty()
    }

    /// For each of `changes`, whether it is to be written.
    pub(super) fn select(&self, changes: &[Change]) -> Vec<bool> {
        let is_settled =
            |it: &Change| it.conflict.is_none() || self.on_conflict == OnConflict::Overwrite;
        let mut chosen: Vec<_> = changes
            .iter()
            .map(|it| self.permits(it) && it.branch.is_none() && is_settled(it))
            .collect();
        // Inner folders first. A folder comes with the first of its files, and goes with the last.
        for (at, change) in changes.iter().enumerate().rev() {
            if change.makes_folder() || change.removes_folder() {
                let inner = &chosen[below(changes, &change.path)];
                let (any, all) = (inner.contains(&true), !inner.contains(&false));
                let for_itself = chosen[at] && !(change.has_more_below && change.is_only_folder());
                chosen[at] = match change.makes_folder() {
                    true => any || for_itself,
                    false => all && (for_itself || (chosen[at] && any)),
                };
            }
        }
        chosen
    }
}

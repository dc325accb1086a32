//! The paths that have been given a mount, by which the host's replacement of a file is told from a
//! new file.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::scan::{MAX_MATCHES, RuleMatch, has_gone};
use crate::policy::Rule;
use crate::sandbox::{Plan, SandboxError, Step};

/// Vim saves by renaming the file away and making a new one, and `git checkout` by removing it first.
/// A file that is back within this time has been replaced. After it, the name is free.
const REPLACEMENT_TIME: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Covered {
    paths: BTreeMap<PathBuf, CoveredPath>,
    /// To know a file again after its folder has been renamed.
    by_inode: HashMap<u64, PathBuf>,
}

struct CoveredPath {
    rule: Rule,
    inode: u64,
    parent_inode: u64,
    /// When it was found to have gone, and whether anything ran in a session then.
    removed: Option<(Instant, bool)>,
}

impl Covered {
    /// Whether this is such a path, or such a file under its old name in a renamed folder.
    pub(super) fn has(&self, found: &RuleMatch, is_live: bool) -> bool {
        let current = |path: &Path| {
            let is_recent = |(at, was_live): (Instant, bool)| {
                // No replacement is taken to span the start of a command.
                at.elapsed() < REPLACEMENT_TIME && (was_live || !is_live)
            };
            self.paths.get(path).filter(|it| it.removed.is_none_or(is_recent))
        };
        // A session can rename a folder that isn't pinned, and make the same path in a new one.
        let is_replaced =
            current(&found.path).is_some_and(|it| it.parent_inode == found.parent_inode);
        let before =
            self.by_inode.get(&found.inode).filter(|it| it.file_name() == found.path.file_name());
        is_replaced || before.and_then(|it| current(it)).is_some_and(|it| it.rule == found.rule)
    }

    pub(super) fn has_path(&self, path: &Path) -> bool {
        self.paths.get(path).is_some_and(|it| it.removed.is_none())
    }

    pub(super) fn has_file(&self, found: &RuleMatch) -> bool {
        self.paths
            .get(&found.path)
            .is_some_and(|it| it.removed.is_none() && it.inode == found.inode)
    }

    /// Fails if these would be too many, and then leaves only those that have had a mount before.
    /// The `deferred` count too, or a flood that a command starts in the middle of would be mounted.
    pub(super) fn make_room(
        &self,
        matches: &mut Vec<RuleMatch>,
        deferred: usize,
    ) -> Result<(), SandboxError> {
        let new = matches.iter().filter(|it| !self.paths.contains_key(&it.path)).count();
        if new + deferred == 0 || self.paths.len() + new + deferred <= MAX_MATCHES {
            return Ok(());
        }
        matches.retain(|it| self.paths.contains_key(&it.path));
        let cause = format!("they name over {MAX_MATCHES} paths; name their folders instead");
        Err(cause).step("hold the policy's file rules in the shell")
    }

    pub(super) fn add(&mut self, found: &RuleMatch) {
        let RuleMatch { inode, parent_inode, .. } = *found;
        let entry = CoveredPath { rule: found.rule.clone(), inode, parent_inode, removed: None };
        if let Some(old) = self.paths.insert(found.path.clone(), entry)
            && self.by_inode.get(&old.inode) == Some(&found.path)
        {
            self.by_inode.remove(&old.inode);
        }
        self.by_inode.insert(found.inode, found.path.clone());
    }

    /// Finds out what has gone at and below `removed`.
    pub(super) fn note_removals(&mut self, plan: &Plan, removed: &[PathBuf], is_live: bool) {
        for top in removed {
            let below = self.paths.range_mut(top.clone()..).take_while(|it| it.0.starts_with(top));
            for (_, entry) in
                below.filter(|(path, it)| it.removed.is_none() && has_gone(plan, path))
            {
                entry.removed = Some((Instant::now(), is_live));
            }
        }
        if self.paths.len() > MAX_MATCHES / 2 && !removed.is_empty() {
            self.paths
                .retain(|_, it| it.removed.is_none_or(|(at, _)| at.elapsed() < REPLACEMENT_TIME));
            self.by_inode.retain(|_, path| self.paths.contains_key(path));
        }
    }
}

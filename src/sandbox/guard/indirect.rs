//! Finds what needs a mount although no pattern names it: the paths that the user's protected files
//! lead to, and the records of worktrees that sessions can't see.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::scan::{RuleMatch, open_folder};
use crate::git::layout::{ControlFile, DOT_GIT};
use crate::git::worktree::{GITDIR, is_out_of_sight};
use crate::policy::RuleKind;
use crate::sandbox::system::{SharedMounts, cover};
use crate::sandbox::{Plan, SandboxError, Step};

#[derive(Default)]
pub(super) struct Indirect {
    /// The user's, which the bound on covered paths bounds too.
    work_trees: BTreeSet<PathBuf>,
    /// Git folders that have just got their `commondir`, which git writes after both links.
    records: Vec<PathBuf>,
}

impl Indirect {
    /// Call it with every match.
    pub(super) fn note(&mut self, found: &RuleMatch) {
        if ControlFile::of(&found.path) == Some(ControlFile::Commondir) {
            self.records.extend(found.path.parent().map(Path::to_owned));
        }
    }

    /// What to cover besides `covering`. It exists before its rule does, so it is the user's.
    pub(super) fn led_to_by(&mut self, plan: &Plan, covering: &[RuleMatch]) -> Vec<RuleMatch> {
        let mut protected =
            covering.iter().filter(|it| it.rule.kind == RuleKind::Protect).peekable();
        if protected.peek().is_none() {
            return Vec::new();
        }
        let git_folders =
            protected.filter_map(|it| it.path.ancestors().find(|it| it.ends_with(DOT_GIT)));
        let tops = git_folders.filter_map(Path::parent).chain(plan.root.paths());
        self.work_trees.extend(tops.map(Path::to_owned));
        let mut ruled = Vec::new();
        self.work_trees.retain(|top| {
            open_folder(plan, top).map(|top| ruled.extend(plan.root.refresh_indirect(&top))).is_ok()
        });
        let matches =
            ruled.into_iter().map(|path| RuleMatch::at(plan, &path, plan.root.rule(&path, true)?));
        matches.flatten().collect()
    }

    /// Git prunes a record whose `gitdir` names a missing file, and one that names the same as
    /// another. So in sessions it names itself. The rest of the record stays writable, or `git gc`
    /// could not lock its refs.
    pub(super) fn keep_records(
        &mut self,
        plan: &Plan,
        mounts: &SharedMounts,
    ) -> Result<(), SandboxError> {
        for record in std::mem::take(&mut self.records) {
            if open_folder(plan, &record).is_ok_and(|it| is_out_of_sight(&plan.root, &it)) {
                let gitdir = record.join(GITDIR);
                cover::with_contents(plan, mounts, &gitdir, gitdir.as_os_str().as_bytes())
                    .step(format_args!("keep git from pruning {record:?}"))?;
            }
        }
        Ok(())
    }
}

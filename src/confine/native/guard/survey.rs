//! Finds the paths that a rule names: all at first, and then those that have appeared since.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};

use cap_std::fs::MetadataExt;

use super::MAX_RULED_PATHS;
use super::unlocked::{TO_LOOK, Unlocked};
use crate::confine::system::Watcher;
use crate::confine::{ConfineError, Plan, Step};
use crate::policy::{Rule, RuleKind};
use crate::root::{Flow, Folder, Kind};

#[derive(Clone)]
pub(crate) struct Ruled {
    pub(crate) path: PathBuf,
    pub(crate) rule: Rule,
    pub(super) inode: u64,
}

/// Sees each ruled path as it is met, however many there are, and says whether it is still there.
type Judge<'a> = &'a mut dyn FnMut(&Ruled) -> bool;

pub(super) struct Survey {
    watcher: Watcher,
    /// Ordered, so that a folder is covered before what it holds.
    found: BTreeMap<PathBuf, Ruled>,
    unlocked: Unlocked,
}

impl Survey {
    pub(super) fn new() -> Self {
        Self { watcher: Watcher::default(), found: BTreeMap::new(), unlocked: Unlocked::default() }
    }

    /// Makes the next call of [`Self::changes`] give every ruled path.
    pub(super) fn forget(&mut self) {
        self.watcher.forget();
    }

    pub(super) fn events(&self) -> Option<BorrowedFd<'_>> {
        self.watcher.events()
    }

    /// Also gives the folders on the way to them that had to be unlocked.
    pub(super) fn changes(
        &mut self,
        plan: &Plan,
        judge: Judge,
    ) -> Result<(Vec<Ruled>, Unlocked), ConfineError> {
        if !plan.has_rules() {
            return Ok(Default::default());
        }
        match self.watcher.new_paths(|name| plan.could_rule(name)) {
            Some(paths) => paths.iter().for_each(|path| self.examine_path(plan, judge, path)),
            None => self.scan_all(plan, judge),
        }
        let (found, unlocked) =
            (std::mem::take(&mut self.found), std::mem::take(&mut self.unlocked));
        if found.len() > MAX_RULED_PATHS {
            self.forget();
            let cause =
                format!("they name over {MAX_RULED_PATHS} paths; name their folders instead");
            return Err(cause).step("hold the policy's file rules in the shell");
        }
        Ok((found.into_values().collect(), unlocked))
    }

    fn scan_all(&mut self, plan: &Plan, judge: Judge) {
        self.watcher.start();
        for tree in plan.trees() {
            self.unlocked.add(tree, TO_LOOK);
            self.watcher.watch(tree, OsStr::new("."), tree.path());
            self.scan(plan, judge, tree);
        }
    }

    /// A path that has gone again is no matter: if it was renamed, there is an event for that.
    fn examine_path(&mut self, plan: &Plan, judge: Judge, path: &Path) {
        let unlock = |folder: &Folder| self.unlocked.add(folder, TO_LOOK);
        let Some((parent, name)) = open_parent_with(plan, path, unlock) else { return };
        let Ok(metadata) = parent.metadata(name) else { return };
        let kind = Kind::of(&metadata);
        if self.examine(plan, judge, &parent, name, path, kind) == Flow::Continue
            && kind == Kind::Folder
        {
            match parent.open_folder(name) {
                Ok(folder) => self.scan(plan, judge, &folder),
                Err(error) if error.kind() == std::io::ErrorKind::NotFound => {}
                Err(_) => self.mask_unseen(plan, path),
            }
        }
    }

    fn scan(&mut self, plan: &Plan, judge: Judge, folder: &Folder) {
        plan.root.walk(folder).show_hidden().run_serial(|found| match found {
            Ok(entry) => {
                self.examine(plan, judge, entry.parent, entry.name, entry.path, entry.kind)
            }
            Err(skipped) => {
                self.mask_unseen(plan, skipped.path);
                Flow::Continue
            }
        });
    }

    fn examine(
        &mut self,
        plan: &Plan,
        judge: Judge,
        parent: &Folder,
        name: &OsStr,
        path: &Path,
        kind: Kind,
    ) -> Flow {
        if plan.could_rule(name)
            && let Some(rule) = own_rule(plan, parent, path, kind)
            && let Ok(metadata) = parent.metadata(name)
        {
            let is_hidden = rule.kind == RuleKind::Hide;
            let ruled = Ruled { path: path.to_owned(), rule, inode: metadata.ino() };
            if judge(&ruled) {
                self.keep(ruled);
            }
            if is_hidden {
                return Flow::Prune;
            }
        }
        if kind == Kind::Folder {
            self.unlocked.add_child(parent, name);
            self.watcher.watch(parent, name, path);
        }
        Flow::Continue
    }

    /// A folder that can't be looked into might hold a hidden file.
    fn mask_unseen(&mut self, plan: &Plan, path: &Path) {
        if plan.policy.files.rules.has(RuleKind::Hide) {
            let rule = Rule { kind: RuleKind::Hide, pattern: "(too deep, or unreadable)".into() };
            self.keep(Ruled { path: path.to_owned(), rule, inode: 0 });
        }
    }

    /// One past the bound is enough to know that there are too many.
    fn keep(&mut self, ruled: Ruled) {
        if self.found.len() <= MAX_RULED_PATHS {
            self.found.insert(ruled.path.clone(), ruled);
        }
    }
}

/// The rule on a path, unless the mount on a folder above already holds it.
fn own_rule(plan: &Plan, parent: &Folder, path: &Path, kind: Kind) -> Option<Rule> {
    let rule = plan.root.rule(path, kind.matches_as_folder())?;
    let parent_is_covered = plan.trees().all(|tree| tree.path() != parent.path());
    let inherited = plan.root.rule(parent.path(), true).filter(|_| parent_is_covered);
    inherited
        .is_none_or(|it| rule.kind == RuleKind::Hide && it.kind != RuleKind::Hide)
        .then_some(rule)
}

pub(super) fn open_parent<'p>(plan: &Plan, path: &'p Path) -> Option<(Folder, &'p OsStr)> {
    open_parent_with(plan, path, |_| ())
}

/// Goes one name at a time, as a path may be longer than the kernel takes whole.
fn open_parent_with<'p>(
    plan: &Plan,
    path: &'p Path,
    mut on_the_way: impl FnMut(&Folder),
) -> Option<(Folder, &'p OsStr)> {
    let mut folder = plan.trees().find(|tree| path.starts_with(tree.path()))?.clone();
    on_the_way(&folder);
    for name in path.parent()?.strip_prefix(folder.path()).ok()? {
        folder = folder.open_folder(name).ok()?;
        on_the_way(&folder);
    }
    Some((folder, path.file_name()?))
}

//! Finds the paths that a rule names: all at first, and then those that have appeared since.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};

use cap_std::fs::MetadataExt;

use super::unlocked::{TO_LIST, Unlocked, is_locked_by_another};
use crate::policy::{Rule, RuleKind};
use crate::root::{Flow, Folder, Kind};
use crate::sandbox::system::Watcher;
use crate::sandbox::{Plan, SandboxError, Step};

/// Linux allows a namespace 100,000 mounts, and each path may need a few pins.
pub(super) const MAX_MATCHES: usize = 20_000;

#[derive(Clone)]
pub(super) struct RuleMatch {
    pub(super) path: PathBuf,
    pub(super) rule: Rule,
    pub(super) inode: u64,
}

/// Sees each ruled path as it is met, however many there are, and says whether it is still there.
type Visitor<'a> = &'a mut dyn FnMut(&RuleMatch) -> bool;

pub(super) struct Scanner {
    watcher: Watcher,
    /// Ordered, so that a folder is covered before what it holds.
    found: BTreeMap<PathBuf, RuleMatch>,
    unlocked: Unlocked,
}

impl Scanner {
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
        visit: Visitor,
    ) -> Result<(Vec<RuleMatch>, Unlocked), SandboxError> {
        if !plan.has_rules() {
            return Ok(Default::default());
        }
        match self.watcher.new_paths(|name| plan.could_rule(name)) {
            Some(paths) => paths.iter().for_each(|path| self.examine_path(plan, visit, path)),
            None => self.scan_all(plan, visit),
        }
        let (found, unlocked) =
            (std::mem::take(&mut self.found), std::mem::take(&mut self.unlocked));
        if found.len() > MAX_MATCHES {
            self.forget();
            let cause = format!("they name over {MAX_MATCHES} paths; name their folders instead");
            return Err(cause).step("hold the policy's file rules in the shell");
        }
        Ok((found.into_values().collect(), unlocked))
    }

    fn scan_all(&mut self, plan: &Plan, visit: Visitor) {
        self.watcher.start();
        for tree in plan.trees() {
            self.unlocked.add(plan, tree, TO_LIST);
            self.watch(plan, tree, OsStr::new("."), tree.path());
            self.scan(plan, visit, tree);
        }
    }

    /// A path that has gone again is no matter: if it was renamed, there is an event for that.
    fn examine_path(&mut self, plan: &Plan, visit: Visitor, path: &Path) {
        let unlock = |folder: &Folder| self.unlocked.add(plan, folder, TO_LIST);
        let found = open_parent_with(plan, path, unlock)
            .and_then(|(parent, name)| Ok((Kind::of(&parent.metadata(name)?), parent, name)));
        let Ok((kind, parent, name)) = found.inspect_err(|it| self.missed(plan, path, it)) else {
            return;
        };
        if self.examine(plan, visit, &parent, name, path, kind) == Flow::Continue
            && kind == Kind::Folder
        {
            match parent.open_folder(name) {
                Ok(folder) => self.scan(plan, visit, &folder),
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => self.mask_unseen(plan, path, &error),
            }
        }
    }

    fn scan(&mut self, plan: &Plan, visit: Visitor, folder: &Folder) {
        plan.root.walk(folder).show_hidden().run_serial(|found| match found {
            Ok(entry) => {
                self.examine(plan, visit, entry.parent, entry.name, entry.path, entry.kind)
            }
            Err(skipped) => {
                self.mask_unseen(plan, skipped.path, &skipped.error);
                Flow::Continue
            }
        });
    }

    fn examine(
        &mut self,
        plan: &Plan,
        visit: Visitor,
        parent: &Folder,
        name: &OsStr,
        path: &Path,
        kind: Kind,
    ) -> Flow {
        if plan.could_rule(name)
            && let Some(rule) = own_rule(plan, parent, path, kind)
            && let Ok(metadata) =
                parent.metadata(name).inspect_err(|it| self.missed(plan, path, it))
        {
            let is_hidden = rule.kind == RuleKind::Hide;
            let ruled = RuleMatch { path: path.to_owned(), rule, inode: metadata.ino() };
            if visit(&ruled) {
                self.keep(ruled);
            }
            if is_hidden {
                return Flow::Prune;
            }
        }
        if kind == Kind::Folder {
            self.unlocked.add_child(plan, parent, name);
            self.watch(plan, parent, name, path);
        }
        Flow::Continue
    }

    fn watch(&mut self, plan: &Plan, parent: &Folder, name: &OsStr, path: &Path) {
        if let Err(error) = self.watcher.watch(parent, name, path) {
            self.missed(plan, path, &error);
        }
    }

    /// A process that keeps locking a folder can outrun [`Unlocked`]. No event will name what was
    /// missed, so each check is a scan until one gets through. The last one meets no process.
    fn missed(&mut self, plan: &Plan, path: &Path, error: &io::Error) {
        if error.kind() == ErrorKind::PermissionDenied && !is_kept_by_another(plan, path) {
            self.forget();
        }
    }

    /// A folder that can't be looked into might hold a hidden file.
    fn mask_unseen(&mut self, plan: &Plan, path: &Path, error: &io::Error) {
        self.missed(plan, path, error);
        if plan.policy.files.rules.has(RuleKind::Hide) {
            let rule = Rule { kind: RuleKind::Hide, pattern: "(too deep, or unreadable)".into() };
            self.keep(RuleMatch { path: path.to_owned(), rule, inode: 0 });
        }
    }

    /// One past the bound is enough to know that there are too many.
    fn keep(&mut self, ruled: RuleMatch) {
        if self.found.len() <= MAX_MATCHES {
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

/// Whether another user's folder, at `path` or above it, is what can't be looked into.
fn is_kept_by_another(plan: &Plan, path: &Path) -> bool {
    let mut is_kept = false;
    let _ = open_folder_with(plan, path, |folder| is_kept |= is_locked_by_another(folder));
    is_kept
}

pub(super) fn open_parent<'p>(plan: &Plan, path: &'p Path) -> io::Result<(Folder, &'p OsStr)> {
    open_parent_with(plan, path, |_| ())
}

fn open_parent_with<'p>(
    plan: &Plan,
    path: &'p Path,
    on_the_way: impl FnMut(&Folder),
) -> io::Result<(Folder, &'p OsStr)> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::NotFound)?;
    Ok((open_folder_with(plan, parent, on_the_way)?, name))
}

/// Goes one name at a time, as a path may be longer than the kernel takes whole.
fn open_folder_with(
    plan: &Plan,
    path: &Path,
    mut on_the_way: impl FnMut(&Folder),
) -> io::Result<Folder> {
    let within = |tree: &Folder| Some((tree.clone(), path.strip_prefix(tree.path()).ok()?));
    let (mut folder, names) = plan.trees().find_map(within).ok_or(ErrorKind::NotFound)?;
    on_the_way(&folder);
    for name in names {
        folder = folder.open_folder(name)?;
        on_the_way(&folder);
    }
    Ok(folder)
}

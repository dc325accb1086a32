//! The differences between a checkpoint ("then") and the roots ("now"), less what is left alone.
//!
//! A diff and a restore both follow this walk, so that one shows what the other does.

use std::io;
use std::path::{Path, PathBuf};

use super::omission::NotSaved;
use super::selection::{Relation, Selection};
use super::store::tree::{self, ModeAndOwner, Node, Tree, TreeEntry};
use super::store::{CheckpointRecord, Objects};
use super::{CheckpointError, Checkpoints, Omissions, Reason};
use crate::git::layout::DOT_GIT;
use crate::policy::RuleKind;
use crate::root::{PathError, beneath};

/// `None` stands for nothing at that path. A folder and a non-folder are two separate steps.
pub(super) enum DiffStep<'a> {
    Enter(Change<ModeAndOwner>),
    Leave(Change<ModeAndOwner>),
    /// A file or a link.
    Leaf(Change<&'a Node>),
    Skip(Reason),
    /// The folder's tree can't be read.
    Damaged,
}

#[derive(Clone, Copy)]
pub(super) struct Change<T> {
    pub(super) then: Option<T>,
    pub(super) now: Option<T>,
}

pub(super) type Visit<'v> = dyn FnMut(&Path, DiffStep) -> Result<(), CheckpointError> + 'v;

pub(super) struct Comparison<'a> {
    pub(super) checkpoints: &'a Checkpoints,
    pub(super) objects: &'a Objects,
    pub(super) then: &'a [Tree],
    pub(super) now: &'a [Tree],
    pub(super) selection: &'a Selection,
    /// The paths that were spelled out, which decides about `.git`.
    pub(super) named: &'a Selection,
    pub(super) skips_protected: bool,
    /// Whatever is there now stays, unless it is named.
    pub(super) only_missing: bool,
    /// The state before an attempt at the same restore that didn't end.
    pub(super) before_attempt: Option<&'a CheckpointRecord>,
}

impl Comparison<'_> {
    /// Fails, as for any missing path, if one that was asked for is on neither side.
    pub(super) fn require(&self, asked: &[PathBuf]) -> Result<(), CheckpointError> {
        for (path, asked) in self.named.paths().iter().zip(asked) {
            if !self.holds(self.then, path)? && !self.holds(self.now, path)? {
                return Err(PathError::io(asked, io::ErrorKind::NotFound).into());
            }
        }
        Ok(())
    }

    pub(super) fn run(&self, visit: &mut Visit) -> Result<(), CheckpointError> {
        for (path, (then, now)) in self.checkpoints.tree_paths().zip(self.then.iter().zip(self.now))
        {
            if ![*then, *now].contains(&Tree::ABSENT) {
                self.folder(path, Change { then: Some(*then), now: Some(*now) }, visit)?;
            } else if self.selection.relation(path) != Relation::Unrelated {
                visit(path, DiffStep::Skip(Reason::RootMissing))?;
            }
        }
        Ok(())
    }

    fn folder(
        &self,
        path: &Path,
        trees: Change<Tree>,
        visit: &mut Visit,
    ) -> Result<(), CheckpointError> {
        if trees.then.map(|it| it.digest) == trees.now.map(|it| it.digest) {
            return Ok(());
        }
        let load = |side: Option<Tree>| {
            side.map_or(Ok(Some(Vec::new())), |it| tree::load(self.objects, it.object))
        };
        let (Some(then), Some(now)) = (load(trees.then)?, load(trees.now)?) else {
            return visit(path, DiffStep::Damaged);
        };
        // What is new goes first. That frees its space, and its name where case is ignored.
        let new = now.iter().filter(|it| tree::find(&then, &it.name).is_none());
        for TreeEntry { name, .. } in new.chain(&then) {
            let change = Change { then: tree::find(&then, name), now: tree::find(&now, name) };
            if !self.is_same(change) {
                self.entry(&path.join(name), change, visit)?;
            }
        }
        Ok(())
    }

    fn entry(
        &self,
        path: &Path,
        change: Change<&Node>,
        visit: &mut Visit,
    ) -> Result<(), CheckpointError> {
        let relation = self.selection.relation(path);
        if relation == Relation::Unrelated
            || [change.then, change.now].into_iter().flatten().any(|it| self.is_hidden(path, it))
        {
            return Ok(());
        }
        if let Some(reason) = self.reason_to_skip(path, change)? {
            return visit(path, DiffStep::Skip(reason));
        }
        let (then, now) = (Parts::of(change.then), Parts::of(change.now));
        let mut access = Change { then: then.access, now: now.access };
        let trees = Change { then: then.tree, now: now.tree };
        if relation == Relation::Ancestor {
            if now.leaf.is_some() {
                return visit(path, DiffStep::Skip(Reason::NotAFolder));
            }
            // Such a folder is made if it must be, and otherwise stays as it is.
            access.then = access.now.or(access.then);
        } else if access.then.is_none() && access.now.is_none() {
            return visit(path, DiffStep::Leaf(change));
        }

        if now.leaf.is_some() {
            visit(path, DiffStep::Leaf(Change { then: None, now: now.leaf }))?;
        }
        if access.then.is_some() || access.now.is_some() {
            visit(path, DiffStep::Enter(access))?;
            self.folder(path, trees, visit)?;
            visit(path, DiffStep::Leave(access))?;
        }
        if then.leaf.is_some() && relation == Relation::Selected {
            visit(path, DiffStep::Leaf(Change { then: then.leaf, now: None }))?;
        }
        Ok(())
    }

    fn is_same(&self, change: Change<&Node>) -> bool {
        let same_access = |a, b| self.checkpoints.is_same_access(a, b);
        match (change.then, change.now) {
            (Some(Node::File(a)), Some(Node::File(b))) => {
                a.content == b.content && same_access(a.access, b.access)
            }
            (Some(Node::Folder(a, x)), Some(Node::Folder(b, y))) => {
                x.digest == y.digest && same_access(*a, *b)
            }
            (Some(Node::Link(a, x)), Some(Node::Link(b, y))) => x == y && same_access(*a, *b),
            (then, now) => then == now,
        }
    }

    /// The checkpoint may be from a policy that hid more, or less, than this one.
    fn is_hidden(&self, path: &Path, node: &Node) -> bool {
        *node == Node::LeftOut(NotSaved::Hidden)
            || self.checkpoints.root.hiding(path, node.matches_as_folder()).is_some()
    }

    fn reason_to_skip(&self, path: &Path, change: Change<&Node>) -> io::Result<Option<Reason>> {
        for node in [change.now, change.then].into_iter().flatten() {
            let is_dir = node.matches_as_folder();
            if let Node::LeftOut(why) = node {
                return Ok(Some(Reason::NotSaved(*why)));
            } else if self.checkpoints.excludes(path, is_dir) {
                return Ok(Some(Reason::NotSaved(NotSaved::Excluded)));
            } else if self.skips_protected
                && let Some(rule) = self.checkpoints.root.rule(path, is_dir)
            {
                return Ok(Some(Reason::Rule(rule)));
            }
        }
        if self.only_missing
            && change.now.is_some()
            && !self.named.names(path)
            && ![change.then, change.now].iter().all(|it| matches!(it, Some(Node::Folder(..))))
        {
            return Ok(Some(Reason::Newer));
        }
        if change.now.is_none() || !path.ends_with(DOT_GIT) || self.named.names(path) {
            return Ok(None);
        }
        // An existing `.git` is left alone, to keep later commits. The exception is one that a killed
        // restore had begun to write, which has none. If it has a protected `config`, which no restore
        // writes, it was moved back whole and is real.
        let config = path.join("config");
        let is_moved = || {
            let is_protected = self.checkpoints.root.rule(&config, false).is_some();
            io::Result::Ok(is_protected && self.holds(self.now, &config)?)
        };
        let is_half_restored = match self.before_attempt {
            Some(before) => {
                change.then.is_some() && !self.holds(&before.trees, path)? && !is_moved()?
            }
            None => false,
        };
        Ok((!is_half_restored).then_some(Reason::Git))
    }

    /// Whether `trees` have something visible at `path`, or can't say that they don't.
    fn holds(&self, trees: &[Tree], path: &Path) -> io::Result<bool> {
        let mut roots = self.checkpoints.tree_paths().zip(trees);
        let Some((names, mut tree)) =
            roots.find_map(|(top, tree)| Some((beneath(path, top)?, *tree)))
        else {
            return Ok(false);
        };
        let mut names = names.iter().peekable();
        while let Some(name) = names.next() {
            let Some(entries) = tree::load(self.objects, tree.object)? else {
                return Ok(true);
            };
            match tree::find(&entries, name) {
                None | Some(Node::LeftOut(NotSaved::Hidden)) => return Ok(false),
                Some(node) if names.peek().is_none() => {
                    let rule = self.checkpoints.root.rule(path, node.matches_as_folder());
                    return Ok(rule.is_none_or(|rule| rule.kind != RuleKind::Hide));
                }
                Some(Node::Folder(_, inner)) => tree = *inner,
                Some(node) => return Ok(matches!(node, Node::LeftOut(_))),
            }
        }
        Ok(true)
    }
}

/// One side of a change: a folder's access and tree, or a leaf, or nothing.
#[derive(Default)]
struct Parts<'a> {
    access: Option<ModeAndOwner>,
    tree: Option<Tree>,
    leaf: Option<&'a Node>,
}

impl<'a> Parts<'a> {
    fn of(node: Option<&'a Node>) -> Self {
        match node {
            Some(Node::Folder(access, tree)) => {
                Self { access: Some(*access), tree: Some(*tree), leaf: None }
            }
            leaf => Self { leaf, ..Self::default() },
        }
    }
}

/// The paths whose objects can't be read back.
#[derive(Default)]
pub(super) struct Damage(Omissions);

impl Damage {
    pub(super) fn add(&mut self, path: &Path) {
        self.0.add(path, Reason::NotSaved(NotSaved::Unreadable));
    }

    pub(super) fn into_result(self) -> Result<(), CheckpointError> {
        let Omissions { listed, count } = self.0;
        let paths = listed.into_iter().take(20).map(|(path, _)| path).collect();
        if count == 0 { Ok(()) } else { Err(CheckpointError::Damaged { paths, count }) }
    }
}

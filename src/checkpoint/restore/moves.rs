//! Moving back the folders that took protected files with them, as a repository does.
//!
//! A restore neither writes nor removes a protected file, so it can't undo such a move a file at a
//! time. It uses the rename of `move_file`, with every check of that, and so can do nothing to a
//! protected file that the agent couldn't do itself.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};

use rustix::io::Errno;

use crate::checkpoint::Checkpoints;
use crate::checkpoint::selection::{Relation, Selection};
use crate::checkpoint::store::tree::{self, File, ModeAndOwner, Node, Tree, TreeEntry};
use crate::checkpoint::store::{Id, Objects};
use crate::files::Progress;
use crate::policy::RuleKind;
use crate::root::{Lookup, beneath, escape};

/// How many missing protected files are looked for, and how many moves are undone.
const MAX_SOUGHT: usize = 20_000;
const MAX_MOVES: usize = 100;
/// Each move that is made starts the search again, and so repeats every one that was refused.
const MAX_ATTEMPTS: usize = 2000;

/// What a rename keeps of a file, and a copy or a look-alike doesn't.
type Identity = (OsString, u64, u64, Id);

/// From where it is now, to where it was.
pub(crate) type Move = (PathBuf, PathBuf);

pub(super) struct Moves<'a> {
    pub(super) checkpoints: &'a Checkpoints,
    pub(super) objects: &'a Objects,
    pub(super) selection: &'a Selection,
    /// One for all moves, so that an agent that holds a folder's lock delays them only once.
    pub(super) progress: &'a Progress<'a>,
    pub(super) then: &'a [Tree],
    /// The saved present, which is kept in step with the moves.
    pub(super) now: &'a mut [Tree],
}

impl Moves<'_> {
    /// Gives the moves that were made. One that is refused is left to the rest of the restore.
    pub(super) fn undo(&mut self) -> io::Result<Vec<Move>> {
        let (mut made, mut attempts) = (Vec::new(), 0);
        // One move can free the name that another needs.
        'search: while made.len() < MAX_MOVES {
            for (from, to) in self.candidates()? {
                if !self.is_selected(&from) || !self.is_selected(&to) {
                    continue;
                }
                attempts += 1;
                if attempts > MAX_ATTEMPTS {
                    break 'search;
                }
                let is_moved = self.try_move(&from, &to)?;
                if self.progress.is_stopped() {
                    return Err(Errno::CANCELED.into());
                }
                if is_moved {
                    made.push((from, to));
                    continue 'search;
                }
            }
            break;
        }
        Ok(made)
    }

    /// The pairs of folders that would bring a protected file back, outermost first.
    fn candidates(&self) -> io::Result<BTreeSet<Move>> {
        let root = &self.checkpoints.root;
        let mut missing = BTreeMap::new();
        self.each_file_only_in(self.then, self.now, &mut |path, identity| {
            let is_protected =
                root.rule(path, false).is_some_and(|it| it.kind == RuleKind::Protect);
            if is_protected && missing.len() < MAX_SOUGHT {
                missing.insert(identity, path.to_owned());
            }
        })?;
        let mut candidates = BTreeSet::new();
        if missing.is_empty() {
            return Ok(candidates);
        }
        self.each_file_only_in(self.now, self.then, &mut |path, identity| {
            let Some(was) = missing.remove(&identity) else { return };
            for (from, to) in path.ancestors().zip(was.ancestors()).skip(1) {
                candidates.insert((from.to_owned(), to.to_owned()));
                if from.file_name() != to.file_name() {
                    break;
                }
            }
        })?;
        Ok(candidates)
    }

    fn is_selected(&self, path: &Path) -> bool {
        self.selection.relation(path) == Relation::Selected
            && !path.ancestors().any(|it| self.checkpoints.excludes(it, true))
    }

    fn try_move(&mut self, from: &Path, to: &Path) -> io::Result<bool> {
        let Checkpoints { files, root, .. } = self.checkpoints;
        // A link on the way would be followed, and the folder land somewhere else.
        let is_direct = |path: &Path| {
            let found = root.resolve_from(Path::new(""), &typed(path), Lookup::Target);
            found.is_ok_and(|(place, below)| {
                below.iter().fold(place.path().to_owned(), |path, name| path.join(name)) == path
            })
        };
        if to.starts_with(from) || !is_direct(to) {
            return Ok(false);
        }
        let (Some(node @ Node::Folder(..)), None, Some(parent)) =
            (self.find(self.now, from)?, self.find(self.now, to)?, to.parent())
        else {
            return Ok(false);
        };
        // A folder that was there before has only been given a part of the other, unless what it
        // had before is elsewhere now. Moving it whole would take its hidden files along.
        if self.find(self.then, from)?.is_some() && !self.has_left(from)? {
            return Ok(false);
        }
        let progress = self.progress;
        if self.find(self.now, parent)?.is_none() && root.paths().all(|it| it != parent) {
            if files.create_directory(&typed(parent), progress).is_err() {
                return Ok(false);
            }
            self.note_new_folders(parent)?;
        }
        if files.rename(&typed(from), &typed(to), progress).is_err() {
            return Ok(false);
        }
        self.set(from, None)?;
        self.set(to, Some(node))?;
        Ok(true)
    }

    /// Whether no file that was below `folder` is still there.
    fn has_left(&self, folder: &Path) -> io::Result<bool> {
        let tree_in = |trees| match self.find(trees, folder)? {
            Some(Node::Folder(_, tree)) => io::Result::Ok(Some(tree)),
            _ => Ok(None),
        };
        let Some(then) = tree_in(self.then)? else { return Ok(true) };
        let (mut all, mut gone) = (0, 0);
        self.walk(folder, then, None, &mut |_, _| all += 1)?;
        self.walk(folder, then, tree_in(self.now)?, &mut |_, _| gone += 1)?;
        Ok(all > 0 && all == gone)
    }

    fn note_new_folders(&mut self, folder: &Path) -> io::Result<()> {
        let root = &self.checkpoints.root;
        let is_inside = |it: &&Path| it.parent().is_some_and(|it| root.contains(it));
        for path in folder.ancestors().take_while(is_inside).collect::<Vec<_>>().into_iter().rev() {
            if self.find(self.now, path)?.is_none() {
                let place = root.resolve(&typed(path), Lookup::Entry).map_err(io::Error::other)?;
                let access = ModeAndOwner::of(place.existing().map_err(io::Error::other)?);
                self.set(path, Some(Node::Folder(access, tree::store(self.objects, &[])?)))?;
            }
        }
        Ok(())
    }

    fn each_file_only_in(
        &self,
        these: &[Tree],
        others: &[Tree],
        visit: &mut dyn FnMut(&Path, Identity),
    ) -> io::Result<()> {
        let mut roots = self.checkpoints.tree_paths().zip(these.iter().zip(others));
        roots.try_for_each(|(top, (this, other))| self.walk(top, *this, Some(*other), visit))
    }

    fn walk(
        &self,
        path: &Path,
        this: Tree,
        other: Option<Tree>,
        visit: &mut dyn FnMut(&Path, Identity),
    ) -> io::Result<()> {
        if other.is_some_and(|other| other.object == this.object) {
            return Ok(());
        }
        let others = other.map(|it| self.entries(it)).transpose()?.unwrap_or_default();
        for TreeEntry { name, node } in self.entries(this)? {
            let identity =
                |it: &File| (name.clone(), it.stamp.inode, it.stamp.modified, it.content);
            match (node, tree::find(&others, &name)) {
                (Node::File(a), Some(Node::File(b))) if identity(&a) == identity(b) => {}
                (Node::File(file), _) => visit(&path.join(&name), identity(&file)),
                (Node::Folder(_, a), Some(Node::Folder(_, b))) => {
                    self.walk(&path.join(&name), a, Some(*b), visit)?;
                }
                (Node::Folder(_, tree), _) => self.walk(&path.join(&name), tree, None, visit)?,
                _ => {}
            }
        }
        Ok(())
    }

    /// The position of the tree that holds `path`, and the names that lead to it.
    fn locate<'p>(&self, path: &'p Path) -> Option<(usize, Vec<&'p OsStr>)> {
        let mut roots = self.checkpoints.tree_paths().enumerate();
        roots.find_map(|(at, top)| Some((at, beneath(path, top)?.iter().collect())))
    }

    fn find(&self, trees: &[Tree], path: &Path) -> io::Result<Option<Node>> {
        let Some((at, names)) = self.locate(path) else { return Ok(None) };
        let (mut tree, mut node) = (trees.get(at).copied(), None);
        for name in names {
            let Some(above) = tree else { return Ok(None) };
            node = tree::find(&self.entries(above)?, name).cloned();
            tree = if let Some(Node::Folder(_, tree)) = node { Some(tree) } else { None };
        }
        Ok(node)
    }

    fn set(&mut self, path: &Path, node: Option<Node>) -> io::Result<()> {
        let (at, names) = self.locate(path).ok_or(io::ErrorKind::NotFound)?;
        self.now[at] = self.with(self.now[at], &names, node)?;
        self.objects.flush()
    }

    /// `tree`, with `node` at the end of `names`.
    fn with(&self, tree: Tree, names: &[&OsStr], node: Option<Node>) -> io::Result<Tree> {
        let (name, below) = names.split_first().ok_or(io::ErrorKind::InvalidInput)?;
        let mut entries = self.entries(tree)?;
        let node = match tree::find(&entries, name) {
            _ if below.is_empty() => node,
            Some(Node::Folder(access, inner)) => {
                Some(Node::Folder(*access, self.with(*inner, below, node)?))
            }
            _ => return Ok(tree),
        };
        entries.retain(|entry| entry.name != *name);
        entries.extend(node.map(|node| TreeEntry { name: name.into(), node }));
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        tree::store(self.objects, &entries)
    }

    fn entries(&self, tree: Tree) -> io::Result<Vec<TreeEntry>> {
        Ok(tree::load(self.objects, tree.object)?.unwrap_or_default())
    }
}

/// A true path, as the file tools take it.
fn typed(path: &Path) -> PathBuf {
    escape(path).into_owned().into()
}

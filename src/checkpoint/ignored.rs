//! Which differences git ignores, by the ignore files that the checkpoint holds. So a line that was
//! added to one since then hides nothing.

use std::collections::BTreeMap;
use std::path::Path;

use super::Checkpoints;
use super::store::Objects;
use super::store::tree::{self, Node, Tree};
use crate::git::ignore::{self, IgnoreRules, MAX_FILE_BYTES};
use crate::root::beneath;

const MAX_FOLDED: usize = 10_000;

/// What a diff only counts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Folding {
    Nothing,
    /// What was ignored at the checkpoint.
    Ignored,
    /// Also what a new folder's own `.gitignore` names, as in `.pytest_cache`. It saves a model's
    /// attention, and is not for a review.
    IgnoredAndNewCaches,
}

/// For each ignored file, or folder with a trailing slash, how many paths were added, changed and
/// removed.
#[derive(Default)]
pub(crate) struct Folded {
    pub(crate) counts: BTreeMap<String, [u64; 3]>,
    /// Differences in the places that found no room in `counts`.
    pub(crate) more: u64,
}

impl Folded {
    pub(super) fn add(&mut self, place: String, column: usize) {
        if self.counts.len() < MAX_FOLDED || self.counts.contains_key(&place) {
            self.counts.entry(place).or_default()[column] += 1;
        } else {
            self.more += 1;
        }
    }

    pub(crate) fn total(&self) -> u64 {
        self.counts.values().flatten().sum::<u64>() + self.more
    }

    /// Such as `target/ (120 added, 3 changed)`.
    pub(crate) fn lines(&self) -> impl Iterator<Item = String> {
        self.counts.iter().map(|(place, counts)| {
            format!("{} ({})", crate::files::shown(place), crate::files::summary::tally(*counts))
        })
    }
}

impl Checkpoints {
    pub(super) fn ignore_rules<'a>(
        &'a self,
        objects: &'a Objects,
        trees: &'a [Tree],
        folding: Folding,
    ) -> Option<IgnoreRules<'a>> {
        let read = move |path: &Path| match self.saved_node(objects, trees, path) {
            Some(Node::File(file)) if file.stamp.size <= MAX_FILE_BYTES => {
                objects.get(file.content).ok()?
            }
            None if folding == Folding::IgnoredAndNewCaches
                && path.ends_with(".gitignore")
                && self.saved_node(objects, trees, path.parent()?).is_none()
                && self.tree_paths().all(|top| Some(top) != path.parent()) =>
            {
                ignore::contents(&self.root, path)
            }
            _ => None,
        };
        (folding != Folding::Nothing).then(|| IgnoreRules::new(&self.root, read))
    }

    fn saved_node(&self, objects: &Objects, trees: &[Tree], path: &Path) -> Option<Node> {
        let mut roots = self.tree_paths().zip(trees);
        let (names, mut tree) = roots.find_map(|(top, tree)| Some((beneath(path, top)?, *tree)))?;
        let find =
            |tree: Tree, name| tree::find(&tree::load(objects, tree.object).ok()??, name).cloned();
        for name in names.parent()? {
            let Node::Folder(_, inner) = find(tree, name)? else { return None };
            tree = inner;
        }
        find(tree, names.file_name()?)
    }
}

//! Which of a draft's paths git ignores. Only the real folder's rules count, as they were before any
//! `apply`, so that no line which the agent adds can hide a file from the review.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use super::journal::History;
use super::layers::{Layers, Sides};
use crate::git::files::GitFiles;
use crate::git::ignore::{self, IgnoreRules};
use crate::git::index::Index;
use crate::git::repository::Repository;
use crate::root::Root;

pub(super) const IGNORE_FILE: &str = ".gitignore";

pub(super) struct Ignored<'a> {
    rules: IgnoreRules<'a>,
    layers: &'a Layers,
    /// Outer ones come first.
    repositories: Vec<Tracked>,
}

/// The indexes are read only if a question needs them.
struct Tracked {
    repository: Repository,
    by_user: OnceCell<Vec<Index>>,
    in_draft: OnceCell<Vec<Index>>,
    is_sparse_in_draft: OnceCell<bool>,
}

impl<'a> Ignored<'a> {
    pub(super) fn new(root: &'a Root, layers: &'a Layers, history: &'a History) -> Self {
        let read = move |file: &Path| {
            if file.ends_with(IGNORE_FILE) {
                let earlier = history.ignore_rules.get(file).map(|text| text.clone().into_bytes());
                return earlier.or_else(|| ignore::contents(root, file));
            }
            let top = file.ancestors().nth(3).filter(|_| file.ends_with(".git/info/exclude"))?;
            let repository = match layers.roots().any(|it| it.real.path() == top) {
                true => Repository::around(top),
                false => Repository::of(&layers.folder(top).ok()?.real?),
            };
            Some(repository?.ignore_rules_for(top))
        };
        Self { rules: IgnoreRules::new(root, read), layers, repositories: Vec::new() }
    }

    pub(super) fn add(&mut self, repository: Repository) {
        let (by_user, in_draft, is_sparse_in_draft) = Default::default();
        self.repositories.push(Tracked { repository, by_user, in_draft, is_sparse_in_draft });
    }

    pub(super) fn into_repositories(self) -> Vec<Repository> {
        self.repositories.into_iter().map(|it| it.repository).collect()
    }

    /// The topmost of `path` and its folders that is ignored. What either side tracks never is.
    pub(super) fn under(&mut self, path: &Path, is_dir: bool) -> Option<PathBuf> {
        let top = self.rules.outermost(path, is_dir)?;
        let is_in_drafts_index = |(tracked, relative): (&Tracked, &Path)| {
            self.drafts_index(tracked).iter().any(|index| index.has(relative))
        };
        let is_tracked =
            self.user_tracks(path) || self.nearest(path).is_some_and(is_in_drafts_index);
        (!is_tracked).then(|| top.to_owned())
    }

    pub(super) fn user_tracks(&self, path: &Path) -> bool {
        self.nearest(path).is_some_and(|(Tracked { repository, by_user, .. }, relative)| {
            let read = || Index::read(&Sides::only(&repository.own), repository.format());
            by_user.get_or_init(read).iter().any(|index| index.has(relative))
        })
    }

    /// Whether `path` is missing in the draft only because its checkout is sparse.
    pub(super) fn is_left_out_of_draft(&self, path: &Path) -> bool {
        self.nearest(path).is_some_and(|(tracked, relative)| {
            let is_sparse = || {
                let own = self.layers.folder(tracked.repository.own.path()).unwrap_or_default();
                own.folder("info".as_ref())
                    .is_some_and(|it| it.names().contains(&"sparse-checkout".into()))
            };
            *tracked.is_sparse_in_draft.get_or_init(is_sparse)
                && self.drafts_index(tracked).iter().any(|index| index.leaves_out(relative))
        })
    }

    /// Empty unless the draft has written one.
    fn drafts_index<'t>(&self, tracked: &'t Tracked) -> &'t [Index] {
        tracked.in_draft.get_or_init(|| {
            let own = self.layers.folder(tracked.repository.own.path()).unwrap_or_default();
            Index::read(&Sides { real: None, ..own }, tracked.repository.format())
        })
    }

    fn nearest<'p>(&self, path: &'p Path) -> Option<(&Tracked, &'p Path)> {
        let mut innermost_first = self.repositories.iter().rev();
        innermost_first.find_map(|it| {
            let relative = path.strip_prefix(&it.repository.work_tree).ok()?;
            (!relative.as_os_str().is_empty()).then_some((it, relative))
        })
    }
}

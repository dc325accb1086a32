//! Ignore files, read through descriptors and matched by ripgrep's matcher.

use std::ffi::OsString;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::layout::DOT_GIT;
use crate::root::{Entry, Filter, Folder, Kind, Lookup, Root, beneath};

/// A later file overrides an earlier one.
const FILES: [&str; 3] = [".git/info/exclude", ".gitignore", ".ignore"];
pub(crate) const MAX_FILE_BYTES: u64 = 256 * 1024;

/// The ignore files of a folder and its ancestors, innermost first.
#[derive(Clone, Default)]
struct Ignores(Option<Arc<Level>>);

struct Level {
    folder: PathBuf,
    patterns: Gitignore,
    /// It has the line `*` and no exception, as tools write into a cache or a virtual environment.
    ignores_all: bool,
    outer: Ignores,
}

type ReadFile<'a> = dyn Fn(&Path) -> Option<Vec<u8>> + Send + Sync + 'a;

/// Tells of single paths whether they are ignored. Quickest if neighbours are asked about in turn.
pub(crate) struct IgnoreRules<'a> {
    root: &'a Root,
    read: Box<ReadFile<'a>>,
    /// The folders on the way to the last path, outermost first.
    entered: Vec<Arc<Level>>,
}

impl<'a> IgnoreRules<'a> {
    /// By the ignore files as they are now.
    pub(crate) fn present(root: &'a Root) -> Self {
        Self::new(root, |path| contents(root, path))
    }

    /// By the ignore files that `read` gives, for their absolute paths.
    pub(crate) fn new(
        root: &'a Root,
        read: impl Fn(&Path) -> Option<Vec<u8>> + Send + Sync + 'a,
    ) -> Self {
        Self { root, read: Box::new(read), entered: Vec::new() }
    }

    /// The outermost of the true `path` and its folders that is ignored. A `.git` folder is.
    pub(crate) fn outermost<'p>(&mut self, path: &'p Path, is_dir: bool) -> Option<&'p Path> {
        let way: Vec<_> = path.ancestors().take_while(|it| self.root.contains(it)).collect();
        let mut outer = Ignores::default();
        for (depth, step) in way.into_iter().rev().enumerate() {
            if !is_dir && step == path {
                return outer.names(step, false).then_some(step);
            } else if depth > 0 && (step.ends_with(DOT_GIT) || outer.names(step, true)) {
                return Some(step);
            }
            if self.entered.get(depth).is_none_or(|level| level.folder != step) {
                self.entered.truncate(depth);
                let files = FILES.iter().filter_map(|file| (self.read)(&step.join(file)));
                self.entered.push(outer.level(step, files));
            }
            if depth > 0 && self.entered[depth].ignores_all {
                return Some(step);
            }
            outer = Ignores(Some(Arc::clone(&self.entered[depth])));
        }
        None
    }
}

/// For a walk below `start`: leaves out `.git`, and what `.gitignore` and `.ignore` files name.
pub(crate) fn filter(root: &Root, start: &Folder) -> Arc<dyn Filter> {
    let ancestors = start.path().ancestors().skip(1);
    let inside: Vec<_> = ancestors.take_while(|it| root.contains(it)).collect();
    let read = |outer: Ignores, folder| outer.read(root, folder, FILES.iter().copied());
    Arc::new(inside.into_iter().rev().fold(Ignores::default(), read))
}

impl Filter for Ignores {
    fn enter(
        &self,
        root: &Root,
        folder: &Folder,
        all_names: Option<&[(OsString, Kind)]>,
    ) -> Option<Arc<dyn Filter>> {
        let may_exist = |file: &&str| {
            let first = file.split('/').next().unwrap_or(file);
            all_names.is_none_or(|names| names.iter().any(|(name, _)| name == first))
        };
        let files = FILES.iter().copied().filter(may_exist);
        let is_entered = self.0.as_ref().is_some_and(|it| it.folder == folder.path());
        if is_entered || files.clone().next().is_none() {
            return None;
        }
        Some(Arc::new(self.read(root, folder.path(), files)))
    }

    fn skips(&self, entry: &Entry) -> bool {
        entry.name == DOT_GIT || self.names(entry.path, entry.kind == Kind::Folder)
    }
}

impl Ignores {
    fn names(&self, path: &Path, is_dir: bool) -> bool {
        let levels = std::iter::successors(self.0.as_deref(), |level| level.outer.0.as_deref());
        let mut verdicts = levels.filter_map(|level| {
            let relative = beneath(path, &level.folder)?;
            let verdict = level.patterns.matched(relative, is_dir);
            (!verdict.is_none()).then(|| verdict.is_ignore())
        });
        verdicts.next().unwrap_or(false)
    }

    fn read<'f>(&self, root: &Root, folder: &Path, files: impl Iterator<Item = &'f str>) -> Self {
        Self(Some(self.level(folder, files.filter_map(|file| contents(root, &folder.join(file))))))
    }

    /// As with git, a file that can't be read, or a line that makes no sense, ignores nothing.
    fn level(&self, folder: &Path, files: impl Iterator<Item = Vec<u8>>) -> Arc<Level> {
        let (mut builder, mut has_star) = (GitignoreBuilder::new("."), false);
        for bytes in files {
            for line in encoding_rs::UTF_8.decode(&bytes).0.lines() {
                has_star |= line == "*";
                _ = builder.add_line(None, line);
            }
        }
        let patterns = builder.build().unwrap_or_else(|_| Gitignore::empty());
        let ignores_all = has_star && patterns.num_whitelists() == 0;
        Arc::new(Level { folder: folder.to_owned(), patterns, ignores_all, outer: self.clone() })
    }
}

/// An ignore file as it is now.
pub(crate) fn contents(root: &Root, path: &Path) -> Option<Vec<u8>> {
    let (file, _) = root.resolve(path, Lookup::Exact).ok()?.open_file().ok()?;
    let mut bytes = Vec::new();
    file.take(MAX_FILE_BYTES).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

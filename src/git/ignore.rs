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
const MAX_FILE_BYTES: u64 = 256 * 1024;

/// The ignore files of a folder and its ancestors, innermost first.
#[derive(Clone, Default)]
struct Ignores(Option<Arc<Level>>);

struct Level {
    folder: PathBuf,
    patterns: Gitignore,
    outer: Ignores,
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
        let levels = std::iter::successors(self.0.as_deref(), |level| level.outer.0.as_deref());
        let mut verdicts = levels.filter_map(|level| {
            let relative = beneath(entry.path, &level.folder)?;
            let verdict = level.patterns.matched(relative, entry.kind == Kind::Folder);
            (!verdict.is_none()).then(|| verdict.is_ignore())
        });
        entry.name == DOT_GIT || verdicts.next().unwrap_or(false)
    }
}

impl Ignores {
    /// As with git, a file that can't be read, or a line that makes no sense, ignores nothing.
    fn read<'f>(&self, root: &Root, folder: &Path, files: impl Iterator<Item = &'f str>) -> Self {
        let mut builder = GitignoreBuilder::new(".");
        for bytes in files.filter_map(|file| contents(root, &folder.join(file))) {
            for line in encoding_rs::UTF_8.decode(&bytes).0.lines() {
                _ = builder.add_line(None, line);
            }
        }
        Self(Some(Arc::new(Level {
            folder: folder.to_owned(),
            patterns: builder.build().unwrap_or_else(|_| Gitignore::empty()),
            outer: self.clone(),
        })))
    }
}

fn contents(root: &Root, path: &Path) -> Option<Vec<u8>> {
    let (file, _) = root.resolve(path, Lookup::Exact).ok()?.open_file().ok()?;
    let mut bytes = Vec::new();
    file.take(MAX_FILE_BYTES).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

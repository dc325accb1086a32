//! Ignore files, read through descriptors and matched by ripgrep's matcher.

use std::ffi::OsString;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::Entry;
use crate::root::{Folder, Kind, Lookup, Root, beneath};

/// A later file overrides an earlier one.
const FILES: [&str; 3] = [".git/info/exclude", ".gitignore", ".ignore"];
const MAX_FILE_BYTES: u64 = 256 * 1024;

/// The ignore files of a folder and its ancestors, innermost first.
#[derive(Clone, Default)]
pub(super) struct Ignores(Option<Arc<Level>>);

struct Level {
    folder: PathBuf,
    patterns: Gitignore,
    outer: Ignores,
}

impl Ignores {
    /// What the folders between a root and `start` say.
    pub(super) fn above(root: &Root, start: &Folder) -> Self {
        let ancestors = start.path().ancestors().skip(1);
        let inside: Vec<_> = ancestors.take_while(|it| root.contains(it)).collect();
        inside
            .iter()
            .rev()
            .fold(Self::default(), |outer, folder| outer.read(root, folder, FILES.iter().copied()))
    }

    /// Adds `folder`'s own files. Knowing `all_names` in it saves looking for absent ones.
    pub(super) fn enter(
        &self,
        root: &Root,
        folder: &Folder,
        all_names: Option<&[(OsString, Kind)]>,
    ) -> Self {
        let may_exist = |file: &&str| {
            let first = file.split('/').next().unwrap_or(file);
            all_names.is_none_or(|names| names.iter().any(|(name, _)| name == first))
        };
        let files = FILES.iter().copied().filter(may_exist);
        match all_names {
            Some(_) if files.clone().next().is_none() => self.clone(),
            _ => self.read(root, folder.path(), files),
        }
    }

    pub(super) fn is_for(&self, folder: &Folder) -> bool {
        self.0.as_ref().is_some_and(|it| it.folder == folder.path())
    }

    pub(super) fn ignore(&self, entry: &Entry) -> bool {
        let levels = std::iter::successors(self.0.as_deref(), |level| level.outer.0.as_deref());
        let mut verdicts = levels.filter_map(|level| {
            let relative = beneath(entry.path, &level.folder)?;
            let verdict = level.patterns.matched(relative, entry.kind == Kind::Folder);
            (!verdict.is_none()).then(|| verdict.is_ignore())
        });
        entry.name == ".git" || verdicts.next().unwrap_or(false)
    }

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

//! The granted directories, and what holds inside them.

use std::path::{Path, PathBuf};

use serde::Serialize;

use super::Folder;
use crate::policy::{Policy, Rule, Rules};

/// The directories that an agent was granted, and the rules that hold inside them.
///
/// Made by [`Root::open`].
#[derive(Debug)]
pub struct Root {
    /// Never empty. Relative paths start at the first.
    pub(super) dirs: Vec<Folder>,
    pub(super) aliases: Vec<Alias>,
    pub(super) home: Option<PathBuf>,
    pub(super) rules: Rules,
    pub(super) literals: Vec<Literal>,
    read_only: bool,
}

/// A rule on one host path and all below it, which comes from the set-up and not from a pattern.
#[derive(Debug)]
pub(crate) struct Literal {
    pub(crate) path: PathBuf,
    pub(crate) rule: Rule,
}

/// The spelling under which a root was granted, where that leads through a symlink.
#[derive(Debug)]
pub(crate) struct Alias {
    pub(crate) given: PathBuf,
    pub(crate) canonical: PathBuf,
}

/// Where an agent works, as clients and operators are told it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Context {
    /// The first granted directory, at which relative paths start.
    pub playground_root: String,
    /// Always equal to `playground_root`, for clients that know it by this name.
    sandbox_root: String,
}

impl Root {
    pub(crate) fn new(
        first: Folder,
        others: Vec<Folder>,
        aliases: Vec<Alias>,
        home: Option<PathBuf>,
        policy: &Policy,
    ) -> Self {
        let mut dirs = vec![first];
        for dir in others {
            if dirs.iter().all(|known| known.path() != dir.path()) {
                dirs.push(dir);
            }
        }
        Self {
            dirs,
            aliases,
            home,
            rules: policy.files.rules.clone(),
            literals: Vec::new(),
            read_only: policy.files.read_only,
        }
    }

    /// The canonical path of the first granted directory.
    pub fn playground_root(&self) -> &Path {
        self.granted().next().unwrap_or(self.dirs[0].path())
    }

    /// The serialisable description of this root.
    pub fn context(&self) -> Context {
        let playground_root = self.playground_root().to_string_lossy().into_owned();
        Context { sandbox_root: playground_root.clone(), playground_root }
    }

    /// The granted directories, in the order given, without repeats.
    pub(crate) fn dirs(&self) -> &[Folder] {
        &self.dirs
    }

    /// Their true paths.
    pub(crate) fn paths(&self) -> impl Iterator<Item = &Path> + Clone {
        self.dirs.iter().map(Folder::path)
    }

    /// The paths by which the state knows this list of roots.
    pub(crate) fn granted(&self) -> impl Iterator<Item = &Path> + Clone {
        self.paths()
    }

    /// The granted directories that lie in no other.
    pub(crate) fn outermost(&self) -> impl Iterator<Item = &Folder> {
        self.dirs.iter().filter(|dir| !dir.path().parent().is_some_and(|it| self.contains(it)))
    }

    /// Their other spellings, through symlinks.
    pub(crate) fn aliases(&self) -> impl Iterator<Item = &Path> {
        self.aliases.iter().map(|alias| alias.given.as_path())
    }

    pub(crate) fn is_read_only(&self) -> bool {
        self.read_only
    }

    /// Whether a canonical path is a granted directory or lies under one.
    pub(crate) fn contains(&self, path: &Path) -> bool {
        self.dirs.iter().any(|dir| path.starts_with(dir.path()))
    }

    /// A true path as an agent would type it: relative if it lies under the first root.
    pub(crate) fn shorten<'p>(&self, path: &'p Path) -> &'p Path {
        match beneath(path, self.playground_root()) {
            Some(relative) if !relative.as_os_str().is_empty() => relative,
            _ => path,
        }
    }
}

/// `path` relative to `base`, if it is `base` or lies under it.
///
/// Both are true paths, with no `.`, `..` or doubled slash, so their bytes can be compared. A walk
/// asks this of every entry, and `Path::strip_prefix` parses both paths each time.
pub(crate) fn beneath<'p>(path: &'p Path, base: &Path) -> Option<&'p Path> {
    use std::os::unix::ffi::OsStrExt;

    let base = base.as_os_str().as_bytes();
    let relative = match path.as_os_str().as_bytes().strip_prefix(base)? {
        [b'/', relative @ ..] => relative,
        rest if rest.is_empty() || base == b"/" => rest,
        _ => return None,
    };
    Some(Path::new(std::ffi::OsStr::from_bytes(relative)))
}

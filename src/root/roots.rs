//! The granted directories, and what holds inside them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::RwLock;
use serde::Serialize;

use super::ambient::is_replaced;
use super::{Folder, PathError};
use crate::policy::{Policy, Rule, Rules};

/// The directories that an agent was granted, and the rules that hold inside them.
///
/// Made by [`Root::open`].
#[derive(Debug)]
pub struct Root {
    /// Every root, in the order given, whether or not it could be opened. Relative paths start at the
    /// first. Never empty.
    granted: Vec<PathBuf>,
    /// Whether this process still has the roots at their paths, and so can tell that one was replaced.
    pub(super) checks_paths: bool,
    /// The roots that are open.
    pub(super) dirs: Vec<Folder>,
    pub(super) aliases: Vec<Alias>,
    pub(super) home: Option<PathBuf>,
    pub(super) rules: Rules,
    pub(super) literals: Vec<Literal>,
    /// What the protected files of each root and work tree lead to.
    pub(super) indirect: RwLock<BTreeMap<PathBuf, Vec<Literal>>>,
    pub(super) git: Option<GitRules>,
    read_only: bool,
    /// The folders are a draft's overlays. It changes only what an error is explained by.
    pub(crate) is_draft: bool,
    /// A tenant's key, and the same roots with that file hidden.
    pub(super) secret: Option<(PathBuf, Arc<Self>)>,
    /// The paths are a sandbox's, and so say nothing of what the host has at them.
    pub(crate) is_layered: bool,
    /// Paths in the roots that count as outside, since sessions have something else there.
    pub(crate) mounted_over: Vec<PathBuf>,
}

// Callers may rely on these, which the lock would take away. It guards whole values only, so a panic
// leaves none half changed.
impl std::panic::UnwindSafe for Root {}
impl std::panic::RefUnwindSafe for Root {}

/// What only the `git` module knows, which lies above this one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct GitRules {
    /// The paths that the configuration of this work tree names.
    pub(crate) named: fn(&Root, &Path) -> Vec<Literal>,
    /// The rule on a path that git in the shell may write, and a file tool may not.
    pub(crate) for_git_alone: fn(&Root, &Path) -> Option<Rule>,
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
        let rules = match !policy.files.rules.is_empty() && dirs.iter().any(Folder::ignores_case) {
            true => policy.files.rules.ignoring_case(),
            false => policy.files.rules.clone(),
        };
        Self {
            granted: dirs.iter().map(|dir| dir.path().to_owned()).collect(),
            checks_paths: false,
            dirs,
            aliases,
            home,
            rules,
            literals: Vec::new(),
            indirect: RwLock::default(),
            git: None,
            read_only: policy.files.read_only,
            is_draft: false,
            secret: None,
            is_layered: false,
            mounted_over: Vec::new(),
        }
    }

    /// Puts `granted` first among the roots. Those of them that aren't open are missing.
    pub(crate) fn with_granted<'p>(mut self, granted: impl Iterator<Item = &'p Path>) -> Self {
        let open = std::mem::take(&mut self.granted);
        for path in granted.map(Path::to_owned).chain(open) {
            if !self.granted.contains(&path) {
                self.granted.push(path);
            }
        }
        self
    }

    /// The canonical path of the first granted directory.
    pub fn playground_root(&self) -> &Path {
        &self.granted[0]
    }

    /// The serialisable description of this root.
    pub fn context(&self) -> Context {
        let playground_root = self.playground_root().to_string_lossy().into_owned();
        Context { sandbox_root: playground_root.clone(), playground_root }
    }

    /// The granted directories that are open, in the order given, without repeats.
    pub(crate) fn dirs(&self) -> &[Folder] {
        &self.dirs
    }

    /// Their true paths.
    pub(crate) fn paths(&self) -> impl Iterator<Item = &Path> + Clone {
        self.dirs.iter().map(Folder::path)
    }

    /// Every root, missing ones too. The state knows a list of roots by these.
    pub(crate) fn granted(&self) -> impl Iterator<Item = &Path> + Clone {
        self.granted.iter().map(PathBuf::as_path)
    }

    /// The open folder of the root at `granted`. `asked` is for the error.
    pub(crate) fn open_dir(&self, granted: &Path, asked: &Path) -> Result<&Folder, PathError> {
        match self.dirs.iter().find(|dir| dir.path() == granted) {
            None => {
                Err(PathError::RootMissing { path: asked.to_owned(), root: granted.to_owned() })
            }
            Some(dir) if self.checks_paths && is_replaced(dir) => {
                Err(PathError::RootReplaced { path: granted.to_owned() })
            }
            Some(dir) => Ok(dir),
        }
    }

    /// Where a shell starts. If the first root is missing, a relative path must not land in another.
    pub(crate) fn start_directory(&self) -> &Path {
        let first = self.playground_root();
        if self.paths().any(|it| it == first) { first } else { Path::new("/") }
    }

    /// Fails if a root was removed or replaced. One that lies in another is reached through that.
    pub(crate) fn require_current(&self) -> Result<(), PathError> {
        self.outermost().try_for_each(|dir| self.open_dir(dir.path(), dir.path()).map(drop))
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

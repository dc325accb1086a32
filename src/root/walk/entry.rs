//! A walk's settings, and what it hands to its visitor.

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::Path;
use std::sync::Arc;

use cap_std::fs::Metadata;

use crate::policy::Rule;
use crate::root::{Folder, Kind, ReadOnly, Root, beneath};

/// A walk of all that lies below one folder. A folder is visited before its contents; there is no
/// other order.
pub(crate) struct Walk<'a> {
    pub(super) root: &'a Root,
    pub(super) start: &'a Folder,
    pub(super) show_hidden: bool,
    pub(super) filter: Option<Arc<dyn Filter>>,
}

/// Leaves entries out of a walk, by rules to which each folder can add.
pub(crate) trait Filter: Send + Sync {
    /// The filter for what lies in `folder`, if that isn't this one. A large folder is entered more
    /// than once. For a small one, `all_names` saves looking for files that aren't there.
    fn enter(
        &self,
        root: &Root,
        folder: &Folder,
        all_names: Option<&[(OsString, Kind)]>,
    ) -> Option<Arc<dyn Filter>>;

    fn skips(&self, entry: &Entry) -> bool;
}

/// What a walk does after a visit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flow {
    Continue,
    /// Don't enter this folder.
    Prune,
    /// End the walk. Other threads may each finish one more visit.
    Stop,
}

/// One name that a walk found.
pub(crate) struct Entry<'a> {
    pub(crate) parent: &'a Folder,
    pub(crate) name: &'a OsStr,
    /// The true, absolute path.
    pub(crate) path: &'a Path,
    pub(crate) kind: Kind,
    pub(super) walk: &'a Walk<'a>,
}

/// A folder whose contents a walk couldn't read, or that lies too deep.
/// One that vanished meanwhile is not reported.
pub(crate) struct Skipped<'a> {
    pub(crate) path: &'a Path,
    pub(crate) error: io::Error,
}

impl Entry<'_> {
    /// The path from the folder at which the walk started.
    pub(crate) fn relative(&self) -> &Path {
        beneath(self.path, self.walk.start.path()).unwrap_or(self.path)
    }

    /// The rule that governs this entry. It is worked out on each call.
    pub(crate) fn rule(&self) -> Option<Rule> {
        self.walk.root.rule_for(self.path, self.kind)
    }

    pub(crate) fn metadata(&self) -> io::Result<Metadata> {
        self.parent.metadata(self.name)
    }

    pub(crate) fn open_file(&self) -> io::Result<(ReadOnly, Metadata)> {
        self.parent.open_file(self.name)
    }
}

//! The part of the roots that an operation is about.

use std::path::{Component, Path, PathBuf};

use super::error::{CheckpointError, MAX_PATHS};
use super::store::CheckpointRecord;
use crate::policy::RuleKind;
use crate::root::{MAX_PATH_BYTES, PathError, Root, beneath, unescape};

/// Absolute paths, each with all below it. No path at all selects everything.
#[derive(Clone, Default)]
pub(super) struct Selection {
    paths: Vec<PathBuf>,
    /// The paths are sorted, and each stands for itself alone, even a folder.
    is_exact: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Relation {
    Selected,
    /// A folder on the way to a selected path.
    Ancestor,
    Unrelated,
}

impl Selection {
    pub(super) fn of(scope: Option<&Path>) -> Self {
        Self { paths: scope.map(Path::to_owned).into_iter().collect(), is_exact: false }
    }

    pub(super) fn exactly(mut paths: Vec<PathBuf>) -> Self {
        paths.sort_unstable();
        Self { paths, is_exact: true }
    }

    /// All that `record` knows about.
    pub(super) fn saved_by(record: &CheckpointRecord) -> Self {
        match &record.exactly[..] {
            [] => Self::of(record.scope.as_deref()),
            paths => {
                Self::exactly(paths.iter().map(|it| unescape(it).into_owned().into()).collect())
            }
        }
    }

    /// Reads `asked` as names in a checkpoint: a link that is on the way today is not followed.
    pub(super) fn parse(root: &Root, asked: &[PathBuf]) -> Result<Self, CheckpointError> {
        if asked.len() > MAX_PATHS {
            return Err(CheckpointError::TooManyPaths);
        }
        root.require_current()?;
        let paths = asked.iter().map(|asked| anchor(root, asked));
        Ok(Self { paths: paths.collect::<Result<_, _>>()?, is_exact: false })
    }

    /// The part of this selection that `record` knows about.
    pub(super) fn known_to(
        &self,
        root: &Root,
        record: &CheckpointRecord,
    ) -> Result<Self, CheckpointError> {
        let mut saved = Self::saved_by(record);
        if !saved.is_exact {
            return self.within(root, record.scope.as_deref());
        }
        saved.paths.retain(|path| self.relation(path) == Relation::Selected);
        Ok(saved)
    }

    /// The part of this selection that a checkpoint of `scope` knows about.
    fn within(&self, root: &Root, scope: Option<&Path>) -> Result<Self, CheckpointError> {
        let Some(scope) = scope else {
            return Ok(self.clone());
        };
        let is_unrelated = |path: &&PathBuf| !path.starts_with(scope) && !scope.starts_with(path);
        if let Some(path) = self.paths.iter().find(is_unrelated) {
            let [path, scope] = [path, scope].map(|it| root.shorten(it).to_owned());
            return Err(CheckpointError::OutOfScope { path, scope });
        }
        Ok(match self.relation(scope) {
            Relation::Selected => Self::of(Some(scope)),
            Relation::Ancestor | Relation::Unrelated => self.clone(),
        })
    }

    pub(super) fn paths(&self) -> &[PathBuf] {
        &self.paths
    }

    pub(super) fn relation(&self, path: &Path) -> Relation {
        let is_selected = match self.is_exact {
            true => self.first_from(path) == Some(path),
            false => self.covers_all_below(path),
        };
        if is_selected {
            Relation::Selected
        } else if self.names(path) {
            Relation::Ancestor
        } else {
            Relation::Unrelated
        }
    }

    /// Whether `path` itself, or something below it, is spelled out.
    pub(super) fn names(&self, path: &Path) -> bool {
        match self.is_exact {
            true => self.first_from(path).is_some_and(|it| beneath(it, path).is_some()),
            false => self.paths.iter().any(|it| beneath(it, path).is_some()),
        }
    }

    pub(super) fn covers_all_below(&self, folder: &Path) -> bool {
        let is_above = |it: &PathBuf| beneath(folder, it).is_some();
        !self.is_exact && (self.paths.is_empty() || self.paths.iter().any(is_above))
    }

    /// Among sorted paths, what lies below one comes right after it.
    fn first_from(&self, path: &Path) -> Option<&Path> {
        let position = self.paths.partition_point(|it| it.as_path() < path);
        self.paths.get(position).map(PathBuf::as_path)
    }
}

fn anchor(root: &Root, asked: &Path) -> Result<PathBuf, PathError> {
    if asked.as_os_str().len() > MAX_PATH_BYTES {
        return Err(PathError::io(Path::new("paths"), rustix::io::Errno::NAMETOOLONG));
    }
    if asked.as_os_str().is_empty() {
        return Err(PathError::io(asked, rustix::io::Errno::NOENT));
    }
    let outside = || PathError::OutsidePlayground { path: asked.to_owned() };
    let unescaped = unescape(asked);
    let (mut parts, mut start) = (Path::new(&unescaped).components(), PathBuf::new());
    let mut path = if asked.is_absolute() || asked.starts_with("~") {
        // Only the start is resolved, up to a root in any of its spellings.
        let found = parts.by_ref().find_map(|part| {
            start.push(part);
            root.validate_path(&start, "").ok()
        });
        found.ok_or_else(outside)?
    } else {
        root.open_dir(root.playground_root(), asked)?.path().to_owned()
    };
    for part in parts {
        match part {
            Component::Normal(name) => path.push(name),
            Component::ParentDir => _ = path.pop(),
            _ => {}
        }
    }
    match root.rule(&path, false) {
        _ if !root.contains(&path) => Err(outside()),
        Some(rule) if rule.kind == RuleKind::Hide => Err(PathError::ruled(asked, &rule)),
        _ => Ok(path),
    }
}

//! The part of the roots that an operation is about.

use std::path::{Component, Path, PathBuf};

use super::error::{CheckpointError, MAX_PATHS};
use crate::policy::RuleKind;
use crate::root::{MAX_PATH_BYTES, PathError, Root, beneath, unescape};

/// Absolute paths, each with all below it. No path at all selects everything.
#[derive(Clone, Default)]
pub(super) struct Selection(Vec<PathBuf>);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Relation {
    Selected,
    /// A folder on the way to a selected path.
    Ancestor,
    Unrelated,
}

impl Selection {
    pub(super) fn of(scope: Option<&Path>) -> Self {
        Self(scope.map(Path::to_owned).into_iter().collect())
    }

    /// Reads `asked` as names in a checkpoint: a link that is on the way today is not followed.
    pub(super) fn parse(root: &Root, asked: &[PathBuf]) -> Result<Self, CheckpointError> {
        if asked.len() > MAX_PATHS {
            return Err(CheckpointError::TooManyPaths);
        }
        root.require_current()?;
        let paths = asked.iter().map(|asked| anchor(root, asked));
        Ok(Self(paths.collect::<Result<_, _>>()?))
    }

    /// The part of this selection that a checkpoint of `scope` knows about.
    pub(super) fn within(
        &self,
        root: &Root,
        scope: Option<&Path>,
    ) -> Result<Self, CheckpointError> {
        let Some(scope) = scope else {
            return Ok(self.clone());
        };
        let is_unrelated = |path: &&PathBuf| !path.starts_with(scope) && !scope.starts_with(path);
        if let Some(path) = self.0.iter().find(is_unrelated) {
            let [path, scope] = [path, scope].map(|it| root.shorten(it).to_owned());
            return Err(CheckpointError::OutOfScope { path, scope });
        }
        Ok(match self.relation(scope) {
            Relation::Selected => Self::of(Some(scope)),
            Relation::Ancestor | Relation::Unrelated => self.clone(),
        })
    }

    pub(super) fn paths(&self) -> &[PathBuf] {
        &self.0
    }

    pub(super) fn relation(&self, path: &Path) -> Relation {
        if self.0.is_empty() || self.0.iter().any(|it| beneath(path, it).is_some()) {
            Relation::Selected
        } else if self.names(path) {
            Relation::Ancestor
        } else {
            Relation::Unrelated
        }
    }

    /// Whether `path` itself, or something below it, is spelled out.
    pub(super) fn names(&self, path: &Path) -> bool {
        self.0.iter().any(|it| beneath(it, path).is_some())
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

//! Why a path was refused.

use std::io;
use std::path::{Path, PathBuf};

use crate::policy::{Rule, RuleKind};

/// Why a path can't be used. Each variant holds the path as it was asked for.
///
/// The first three display alike, so that an agent can't tell them apart. The variant itself is
/// the true reason, for the operator.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are described with their variants")]
pub enum PathError {
    /// The path, or a symlink on it, leads out of every root.
    #[error("{}", not_found(path))]
    #[non_exhaustive]
    OutsidePlayground { path: PathBuf },
    /// Something on the path is hidden by `pattern`.
    #[error("{}", not_found(path))]
    #[non_exhaustive]
    Hidden { path: PathBuf, pattern: String },
    /// Something on the path doesn't exist.
    #[error("{}", not_found(path))]
    #[non_exhaustive]
    Missing { path: PathBuf },
    /// `pattern` forbids changing the path.
    #[error(
        "{} is protected by the policy (files.protect: {pattern}). It can be read, but not created, changed, moved or removed. The operator can lift that with files.unprotect",
        path.display()
    )]
    #[non_exhaustive]
    Protected { path: PathBuf, pattern: String },
    /// `pattern` allows only appending to the path.
    #[error(
        "{} is append-only by the policy (files.append_only: {pattern}). Only append_file can change it",
        path.display()
    )]
    #[non_exhaustive]
    AppendOnly { path: PathBuf, pattern: String },
    /// The policy allows no changes at all.
    #[error("{} can't be changed: the policy is read-only (files.read_only)", path.display())]
    #[non_exhaustive]
    ReadOnly { path: PathBuf },
    /// The granted directory `root`, in which the path lies, couldn't be opened at the start.
    #[error(
        "{}. The playground root {} was missing when the server started. Bring it back, and restart the server",
        not_found(path),
        root.display()
    )]
    #[non_exhaustive]
    RootMissing { path: PathBuf, root: PathBuf },
    /// The granted directory `path` is no longer the one that was opened.
    #[error(
        "The playground root {} was removed or replaced after the server started. Restart the server to use the new folder",
        path.display()
    )]
    #[non_exhaustive]
    RootReplaced { path: PathBuf },
    /// The path is malformed, or the system refused it, for this `cause`.
    #[error("{cause}: {}", path.display())]
    #[non_exhaustive]
    Io { path: PathBuf, cause: io::Error },
}

fn not_found(path: &Path) -> String {
    format!("No such file or directory: {}", path.display())
}

impl PathError {
    pub(crate) fn io(path: &Path, cause: impl Into<io::Error>) -> Self {
        let (path, cause) = (path.to_owned(), cause.into());
        match cause.kind() {
            io::ErrorKind::NotFound => Self::Missing { path },
            _ => Self::Io { path, cause },
        }
    }

    pub(crate) fn ruled(path: &Path, rule: &Rule) -> Self {
        let (path, pattern) = (path.to_owned(), rule.pattern.to_string());
        match rule.kind {
            RuleKind::Hide => Self::Hidden { path, pattern },
            RuleKind::Protect => Self::Protected { path, pattern },
            RuleKind::AppendOnly => Self::AppendOnly { path, pattern },
        }
    }

    /// The path as it was asked for.
    pub fn path(&self) -> &Path {
        match self {
            Self::OutsidePlayground { path }
            | Self::Hidden { path, .. }
            | Self::Missing { path }
            | Self::Protected { path, .. }
            | Self::AppendOnly { path, .. }
            | Self::ReadOnly { path }
            | Self::RootMissing { path, .. }
            | Self::RootReplaced { path }
            | Self::Io { path, .. } => path,
        }
    }

    /// The true reason for the audit log, if this is a refusal and not an ordinary failure.
    pub(crate) fn refusal(&self) -> Option<&'static str> {
        match self {
            Self::OutsidePlayground { .. } => Some("outside_playground"),
            Self::Hidden { .. } => Some("hidden"),
            Self::Protected { .. } => Some("protected"),
            Self::AppendOnly { .. } => Some("append_only"),
            Self::ReadOnly { .. } => Some("read_only"),
            Self::Missing { .. }
            | Self::RootMissing { .. }
            | Self::RootReplaced { .. }
            | Self::Io { .. } => None,
        }
    }

    /// The policy's pattern that decided, if one did.
    pub(crate) fn pattern(&self) -> Option<&str> {
        match self {
            Self::Hidden { pattern, .. }
            | Self::Protected { pattern, .. }
            | Self::AppendOnly { pattern, .. } => Some(pattern),
            _ => None,
        }
    }
}

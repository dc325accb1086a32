//! Why a file operation failed.

use std::io;
use std::path::{Path, PathBuf};

use rustix::io::Errno;

use super::edit_error::EditError;
use super::progress::Cancelled;
use super::text::size;
use crate::audit::{Event, Log};
use crate::policy::{Rule, RuleKind};
use crate::root::{PathError, Readable, listed};

/// But for `SourceStays`, the files that the operation would have written are as they were.
#[derive(Debug, thiserror::Error)]
pub(crate) enum FileError {
    #[error(transparent)]
    Path(#[from] PathError),
    #[error("The call was cancelled")]
    Cancelled,
    #[error("{} is a binary file ({}). read_media_file gives its bytes", path.display(), size(*bytes))]
    Binary { path: PathBuf, bytes: u64 },
    #[error("{} was not edited. {cause}", path.display())]
    Edit { path: PathBuf, cause: EditError },
    #[error("{} was changed by another program during the call. Read it and try again", .0.display())]
    ChangedMeanwhile(PathBuf),
    #[error("{} is read-only (mode {mode:03o}). Make it writable first, with chmod", path.display())]
    ReadOnlyFile { path: PathBuf, mode: u32 },
    #[error("{} belongs to another user or group, and would lose its owner if replaced: {cause}", path.display())]
    ForeignOwner { path: PathBuf, cause: io::Error },
    #[error("{} is outside the allowed directories, so file tools can only read it. Use exec, or copy_file it into one", .0.display())]
    OnlyReadable(PathBuf),
    #[error("Destination already exists: {}", .0.display())]
    Exists(PathBuf),
    #[error("{} is, or holds, a playground root, and has to stay", .0.display())]
    IsRoot(PathBuf),
    #[error("{} can't be moved into itself", .0.display())]
    IntoItself(PathBuf),
    #[error("All was copied to {}, on another filesystem, but {} also stays where it was: {cause}. Compare the two before you delete either", to.display(), listed(stays))]
    SourceStays { to: PathBuf, stays: PathBuf, cause: String },
    #[error("{} is not empty. Pass recursive: true to delete it with its contents", .0.display())]
    NotEmpty(PathBuf),
    #[error("{} can't be {action}: {}", path.display(), beneath(rule))]
    RuleBeneath { path: PathBuf, action: &'static str, rule: Rule },
    #[error("The link {} can't take or leave a place where the policy has rules for what lies below", .0.display())]
    LinkOverRules(PathBuf),
    #[error("Invalid {what}: {cause}")]
    Pattern { what: &'static str, cause: String },
    #[error("The file would be {}, and the policy allows {} (limits.file_size)", self::size(*size), self::size(*limit))]
    FileSize { size: u64, limit: u64 },
    #[error(
        "Out of disk quota: {} of {} is in use (limits.disk). Delete something to make room",
        size(*used),
        size(*limit)
    )]
    Quota { used: u64, limit: u64 },
}

/// A hidden file's pattern would give its name away.
fn beneath(rule: &Rule) -> String {
    match rule.kind {
        RuleKind::Hide => "the policy has a rule for something below it".into(),
        // Git's files are protected from the file tools whoever made them: no restore could put them back.
        _ if rule.pattern.contains("/.git/") => format!(
            "the policy has a rule for something below it ({rule}). \
             If the shell made that repository, `rm` and `mv` work on it there"
        ),
        _ => format!("the policy has a rule for something below it ({rule})"),
    }
}

impl From<Cancelled> for FileError {
    fn from(_: Cancelled) -> Self {
        Self::Cancelled
    }
}

impl FileError {
    /// For the failures of a lock, an [`super::OldFile`], or a name that was there a moment ago.
    pub(super) fn contended(place: &Readable, cause: io::Error) -> Self {
        match Errno::from_io_error(&cause) {
            Some(Errno::CANCELED) => Self::Cancelled,
            Some(Errno::EXIST | Errno::NOENT | Errno::AGAIN) => {
                Self::ChangedMeanwhile(place.asked().to_owned())
            }
            _ => place.error(cause).into(),
        }
    }

    /// Logs the true reason, if it was the policy or the roots' boundary that refused.
    pub(crate) fn record(&self, audit: &Log) {
        let (reason, path, rule) = match self {
            Self::Path(error) => match error.refusal() {
                Some(reason) => (reason, error.path(), error.pattern()),
                None => return,
            },
            Self::RuleBeneath { path, rule, .. } => ("rule_beneath", &**path, Some(&*rule.pattern)),
            Self::OnlyReadable(path) => ("outside_playground", &**path, None),
            Self::LinkOverRules(path) => ("rule_beneath", &**path, None),
            Self::FileSize { .. } => ("limit", Path::new("file size"), Some("limits.file_size")),
            Self::Quota { .. } => ("limit", Path::new("disk use"), Some("limits.disk")),
            _ => return,
        };
        audit.record(Event::Refusal { reason, subject: &path.to_string_lossy(), rule });
    }
}

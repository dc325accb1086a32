//! The text of one policy, and where it came from.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use super::{Location, PolicyError, Problem, SHIPPED};

pub(super) struct Source {
    pub(super) name: String,
    pub(super) text: Cow<'static, str>,
    pub(super) file: Option<SourcePaths>,
}

/// The absolute paths of a policy file.
pub(super) struct SourcePaths {
    /// As it was named. Whoever can redirect a link on it chooses the policy.
    pub(super) spelled: PathBuf,
    /// What its own relative paths start from.
    pub(super) canonical: PathBuf,
}

impl Source {
    pub(super) fn shipped(name: &str) -> Option<Self> {
        let (name, text) = SHIPPED.into_iter().find(|(known, _)| *known == name)?;
        Some(Self { name: name.to_owned(), text: text.into(), file: None })
    }

    pub(super) fn is_shipped_as(&self, name: &str) -> bool {
        self.file.is_none() && self.name == name
    }

    pub(super) fn inline(text: &str) -> Self {
        Self { name: "policy".to_owned(), text: text.to_owned().into(), file: None }
    }

    /// A policy read from `file`. Bytes that aren't text are refused: a pattern with a
    /// replacement character in it would hide nothing.
    pub(super) fn file(file: SourcePaths, bytes: &[u8]) -> Result<Self, PolicyError> {
        let name = file.canonical.display().to_string();
        let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
        let source = Self { name, text: text.into_owned().into(), file: Some(file) };
        let suspect = if malformed { '\u{FFFD}' } else { '\0' };
        match source.text.find(suspect) {
            Some(offset) => Err(source.location(offset).error(Problem::Encoding)),
            None => Ok(source),
        }
    }

    /// The line that holds the byte at `offset`.
    pub(super) fn location(&self, offset: usize) -> Location {
        let before = &self.text.as_bytes()[..offset.min(self.text.len())];
        Location {
            file: self.name.as_str().into(),
            line: Some(1 + memchr::memchr_iter(b'\n', before).count()),
        }
    }
}

/// What resolving needs from the host: the home folder for `~`, and the files of `extends`.
pub(super) trait Loader {
    fn home(&self) -> Option<&Path>;
    /// Reads the policy file at the absolute `path`, which `named_at` refers to.
    fn read(&self, path: &Path, named_at: Location) -> Result<Source, PolicyError>;
}

/// For policies that must stand without files.
pub(super) struct NoFiles;

impl Loader for NoFiles {
    fn home(&self) -> Option<&Path> {
        None
    }

    fn read(&self, path: &Path, named_at: Location) -> Result<Source, PolicyError> {
        Err(named_at.error(Problem::Unreadable {
            name: path.display().to_string(),
            cause: std::io::ErrorKind::Unsupported.into(),
        }))
    }
}

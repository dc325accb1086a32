//! The result of resolving a path for reading.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cap_std::fs::Metadata;
use rustix::io::Errno;

use super::folder::require_file;
use super::{Folder, Kind, Opener, PathError, ReadOnly};

/// One name in an open folder, which need not exist yet. It is not hidden, and lies in the roots
/// unless a session has found it.
#[derive(Debug)]
pub(crate) struct Readable {
    pub(super) parent: Folder,
    /// A single component, or `.` for a root itself.
    pub(super) name: OsString,
    pub(super) path: PathBuf,
    pub(super) asked: PathBuf,
    pub(super) metadata: Option<Metadata>,
    /// The path ended in a slash, so only a folder may be here.
    pub(super) folder_only: bool,
}

impl Readable {
    /// The true `path`, which `opener` has found in `parent` for the path that was `asked`.
    pub(crate) fn found_by(
        opener: &Arc<dyn Opener>,
        parent: OwnedFd,
        path: PathBuf,
        asked: &Path,
    ) -> Option<Self> {
        let parent = Folder::opened_by(opener, parent, path.parent()?.to_owned());
        let (name, asked) = (path.file_name()?.to_owned(), asked.to_owned());
        let metadata = Some(parent.metadata(&name).ok()?);
        Some(Self { parent, name, path, asked, metadata, folder_only: false })
    }

    pub(crate) fn parent(&self) -> &Folder {
        &self.parent
    }

    pub(crate) fn name(&self) -> &OsStr {
        &self.name
    }

    /// The absolute path, free of symlinks but for the last name. For rules and display only.
    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// The path as it was asked for, which is the only one that an error may show.
    pub(crate) fn asked(&self) -> &Path {
        &self.asked
    }

    /// What the name stood for when it was resolved, if anything.
    pub(crate) fn metadata(&self) -> Option<&Metadata> {
        self.metadata.as_ref()
    }

    pub(crate) fn kind(&self) -> Option<Kind> {
        self.metadata().map(Kind::of)
    }

    pub(crate) fn existing(&self) -> Result<&Metadata, PathError> {
        self.metadata().ok_or_else(|| self.error(Errno::NOENT))
    }

    /// Fails unless a regular file is here, or can be put here.
    pub(crate) fn require_file_or_nothing(&self) -> Result<(), PathError> {
        match self.metadata() {
            Some(metadata) => require_file(metadata).map_err(|error| self.error(error)),
            None if self.folder_only => Err(self.error(Errno::ISDIR)),
            None => Ok(()),
        }
    }

    pub(crate) fn open_file(&self) -> Result<(ReadOnly, Metadata), PathError> {
        // Merely opening a device can have effects.
        require_file(self.existing()?).map_err(|error| self.error(error))?;
        let opened = self.parent.open_file(&self.name);
        opened.map_err(|error| self.error(error))
    }

    pub(crate) fn open_folder(&self) -> Result<Folder, PathError> {
        if self.name == "." {
            return Ok(self.parent.clone());
        }
        if !self.existing()?.is_dir() {
            return Err(self.error(Errno::NOTDIR));
        }
        let opened = self.parent.open_folder(&self.name);
        opened.map_err(|error| self.error(error))
    }

    pub(crate) fn error(&self, source: impl Into<io::Error>) -> PathError {
        PathError::io(&self.asked, source)
    }
}

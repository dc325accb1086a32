//! The result of resolving a path for reading.

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};

use cap_std::fs::Metadata;
use rustix::io::Errno;

use super::folder::require_file;
use super::{Folder, Kind, PathError, ReadOnly};

/// One name in an open folder, which need not exist yet. It is neither outside nor hidden.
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

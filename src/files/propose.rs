//! What a tool would have made of a protected file, as a change to put to the user. Nothing here
//! writes.

use std::path::{Path, PathBuf};

use cap_std::fs::MetadataExt;

use super::edit::apply;
use super::{Edit, FileError, Files, Progress};
use crate::approval::{Change, Content, MAX_BYTES};
use crate::root::{Lookup, Readable};

pub(crate) enum Proposal {
    Write(Vec<u8>),
    Append(Vec<u8>),
    Edit(Vec<Edit>),
    CopyOf(PathBuf),
}

impl Files {
    /// Whether `files.protect`, and no other rule, keeps `path` from being written.
    pub(crate) fn may_be_asked_for(&self, path: &Path) -> bool {
        self.protected(path).is_some()
    }

    /// The file, or the first folder on the way to it that is missing; and the file's true path.
    fn protected(&self, asked: &Path) -> Option<(Readable, PathBuf)> {
        let (place, below) = self.root.resolve_from(Path::new(""), asked, Lookup::Target).ok()?;
        // A protected folder can't be made beforehand, so it comes with its first file.
        let mut path = place.path().to_owned();
        path.extend(&below);
        self.root.is_only_protected(&path).then_some((place, path))
    }

    /// `None` if it may not be asked for.
    pub(crate) fn propose(
        &self,
        asked: &Path,
        proposal: &Proposal,
        progress: &Progress,
    ) -> Result<Option<Change>, FileError> {
        let Some((place, path)) = self.protected(asked) else { return Ok(None) };
        if place.path() == path {
            place.require_file_or_nothing()?;
        }
        let before = Content::read(place.parent(), place.name()).map_err(|it| place.error(it))?;
        let old = before.as_ref().map_or(&[][..], Content::bytes);
        let mut executable = matches!(before, Some(Content::File { executable: true, .. }));
        let bytes = match proposal {
            // The queue refuses it, for its size.
            _ if old.len() > MAX_BYTES => Vec::new(),
            Proposal::Write(bytes) => bytes.clone(),
            Proposal::Append(bytes) => [old, bytes].concat(),
            Proposal::Edit(edits) => {
                place.existing()?;
                let edited = apply(old, edits, &mut String::new(), progress);
                progress.check()?;
                edited.map_err(|cause| FileError::Edit { path: asked.to_owned(), cause })?
            }
            Proposal::CopyOf(_) if before.is_some() => return Err(FileError::Exists(asked.into())),
            Proposal::CopyOf(source) => {
                let source = self.resolve(source, Lookup::Target, progress)?;
                executable = source.open_file()?.1.mode() & 0o100 != 0;
                let copy = Content::read(source.parent(), source.name());
                match copy.map_err(|it| source.error(it))? {
                    Some(Content::File { bytes, .. }) => bytes,
                    _ => return Err(FileError::ChangedMeanwhile(source.asked().to_owned())),
                }
            }
        };
        self.admit_size(old.len() as u64, bytes.len() as u64, progress)?;
        Ok(Some(Change { path, before, after: Content::File { bytes, executable } }))
    }
}

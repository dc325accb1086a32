//! Reading beyond the roots: a session's /tmp and HOME, the policy's paths and the package stores.

use std::path::Path;

use super::{FileError, Files, Progress};
use crate::root::{Lookup, PathError, Readable};

impl Files {
    /// Resolves a path for a tool that only reads it.
    pub(super) fn resolve(
        &self,
        path: &Path,
        lookup: Lookup,
        progress: &Progress,
    ) -> Result<Readable, FileError> {
        let error = match self.root.resolve(path, lookup) {
            Ok(place) => return Ok(place),
            Err(error) => error,
        };
        // What no session has fails just as it would without a shell.
        self.find_in_a_session(&error, progress)?.ok_or(error.into())
    }

    /// For a tool that has failed to change a path: "No such file" is untrue of one that can be read.
    pub(crate) fn explain_unwritable(&self, error: FileError, progress: &Progress) -> FileError {
        let FileError::Path(cause @ PathError::OutsidePlayground { path }) = &error else {
            return error;
        };
        match self.find_in_a_session(cause, progress) {
            Ok(Some(_)) => FileError::OnlyReadable(path.clone()),
            Ok(None) => error,
            Err(cancelled) => cancelled,
        }
    }

    fn find_in_a_session(
        &self,
        error: &PathError,
        progress: &Progress,
    ) -> Result<Option<Readable>, FileError> {
        let path = error.path();
        // To the roots, `~` is the user's home. A session has one of its own.
        let applies = match error {
            PathError::OutsidePlayground { .. } => path.is_absolute() || path.starts_with("~"),
            PathError::Missing { .. } | PathError::Hidden { .. } => path.starts_with("~"),
            _ => false,
        };
        let Some(sessions) = self.sessions.as_ref().filter(|_| applies) else { return Ok(None) };
        progress.require_waiting()?;
        Ok(sessions.find(path))
    }
}

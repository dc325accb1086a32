//! Moving a file, link or folder, without moving anything out from under its rule or into one.

use std::io;
use std::path::Path;

use super::delete::{each_beneath, removable};
use super::move_by_copy::move_by_copy;
use super::staged::{lock, sync_parent};
use super::text::shown;
use super::{FileError, Files, Progress};
use crate::root::{Kind, Readable};
use crate::sandbox::rename::rename_new;

impl Files {
    pub(crate) fn rename(
        &self,
        source: &Path,
        destination: &Path,
        progress: &Progress,
    ) -> Result<String, FileError> {
        let (from, kind) = removable(&self.root, source)?;
        let to = self.free_name(destination, kind)?;
        match kind {
            Kind::Folder => self.permit_moving_contents(&from, &to, progress)?,
            // Through a link named `.git`, an unprotected folder would supply the hooks.
            Kind::Symlink if self.root.pins(from.path()) || self.root.pins(to.path()) => {
                return Err(FileError::LinkOverRules(source.to_owned()));
            }
            _ => {}
        }
        let lock = lock(&from, progress)?;
        match rename_new(from.parent_dir(), from.name(), to.parent_dir(), to.name()) {
            Ok(()) => {}
            Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {
                drop(lock);
                move_by_copy(&self.root, &from, &to, progress)?;
            }
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                return Err(FileError::Exists(destination.to_owned()));
            }
            Err(error) => return Err(from.error(error).into()),
        }
        if self.sync {
            sync_parent(&to)?;
            sync_parent(&from)?;
        }
        Ok(format!("Successfully moved {} to {}", shown(source), shown(destination)))
    }

    fn permit_moving_contents(
        &self,
        from: &Readable,
        to: &Readable,
        progress: &Progress,
    ) -> Result<(), FileError> {
        if to.path().starts_with(from.path()) {
            return Err(FileError::IntoItself(from.asked().to_owned()));
        }
        if self.root.same_rules_beneath(from.path(), to.path()) {
            return Ok(());
        }
        each_beneath(&self.root, from, &from.open_folder()?, "moved", progress, |entry| {
            let moved = to.path().join(entry.relative());
            match (entry.rule(), self.root.rule_for(&moved, entry.kind)) {
                (Some(before), Some(after)) if before.kind == after.kind => None,
                (before, after) => before.or(after),
            }
        })
    }
}

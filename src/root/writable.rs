//! Permission to change a name, as a type. This file alone makes one: after checking the policy,
//! or for the user, through `bypass.rs`.

use std::ffi::OsStr;
use std::io;
use std::ops::Deref;
use std::path::Path;

use cap_std::fs::{Dir, File, Metadata, OpenOptions};

use super::{Folder, Kind, Lookup, PathError, Readable, Root};

/// A name that the policy allows to be made, replaced or removed.
#[derive(Debug)]
pub(crate) struct Writable(Readable);

/// A file that the policy allows to grow, and perhaps no more than that.
pub(crate) struct Appendable {
    file: Writable,
    is_append_only: bool,
}

impl Root {
    /// Resolves a path at which a `kind` of thing is to be made, changed or removed.
    pub(crate) fn resolve_for_writing(
        &self,
        path: &Path,
        lookup: Lookup,
        kind: Kind,
    ) -> Result<Writable, PathError> {
        self.writable(self.resolve(path, lookup)?, kind)
    }

    pub(crate) fn resolve_for_appending(&self, path: &Path) -> Result<Appendable, PathError> {
        let place = self.resolve(path, Lookup::Target)?;
        self.refresh_indirect_above(place.path());
        let is_append_only = match self.permit_change(&place, Kind::File) {
            Err(PathError::AppendOnly { .. }) => true,
            permitted => permitted.map(|()| false)?,
        };
        Ok(Appendable { file: Writable(place), is_append_only })
    }

    pub(crate) fn writable(&self, place: Readable, kind: Kind) -> Result<Writable, PathError> {
        self.refresh_indirect_above(place.path());
        self.permit_change(&place, kind).map(|()| Writable(place))
    }

    /// For one name in a folder that is open already. Errors show `asked`, as the name may be hidden.
    pub(crate) fn writable_in(
        &self,
        parent: &Folder,
        name: &OsStr,
        kind: Kind,
        asked: &Path,
    ) -> Result<Writable, PathError> {
        let place = Writable::unchecked(parent, name, asked);
        self.permit_change(&place, kind).map(|()| place)
    }

    /// Fails unless the policy lets a `kind` of thing at `place` be made, changed or removed.
    /// What lies below a folder is not looked at.
    pub(crate) fn permit_change(&self, place: &Readable, kind: Kind) -> Result<(), PathError> {
        if self.is_read_only() {
            let path = place.asked().to_owned();
            return Err(PathError::ReadOnly { path });
        }
        let for_git_alone = || (self.git?.for_git_alone)(self, place.path());
        match self.rule_for(place.path(), kind).or_else(for_git_alone) {
            Some(rule) => Err(PathError::ruled(place.asked(), &rule)),
            None => Ok(()),
        }
    }
}

impl Writable {
    pub(super) fn unchecked(parent: &Folder, name: &OsStr, asked: &Path) -> Self {
        Self(Readable {
            parent: parent.clone(),
            name: name.to_owned(),
            path: parent.path().join(name),
            asked: asked.to_owned(),
            metadata: parent.metadata(name).ok(),
            folder_only: false,
        })
    }

    /// The folder that holds the name. A replacement is made here under a temporary name, and renamed.
    pub(crate) fn parent_dir(&self) -> &Dir {
        self.parent().handle()
    }

    /// Opens the regular file here, with a descriptor that can take a lease or change its mode.
    pub(crate) fn open_with(&self, options: &mut OpenOptions) -> io::Result<(File, Metadata)> {
        self.parent().open_file_with(self.name(), options)
    }

    /// Opens the folder here, with a descriptor that can change its mode or owner.
    pub(crate) fn open_as_folder(&self) -> io::Result<File> {
        self.parent().open_folder(self.name())?.reopen()
    }

    /// Removes a file, a link or an empty folder.
    pub(crate) fn remove(&self, kind: Kind) -> io::Result<()> {
        match kind {
            Kind::Folder => self.parent_dir().remove_dir(self.name()),
            _ => self.parent_dir().remove_file(self.name()),
        }
    }
}

impl Appendable {
    /// Opens the file with `O_APPEND`.
    pub(crate) fn open(&self) -> io::Result<(File, Metadata)> {
        self.file.open_with(OpenOptions::new().append(true))
    }

    /// `None` for an append-only file that exists. One that doesn't may be created.
    pub(crate) fn writable(&self) -> Option<&Writable> {
        (!self.is_append_only || self.metadata().is_none()).then_some(&self.file)
    }
}

impl Deref for Writable {
    type Target = Readable;

    fn deref(&self) -> &Readable {
        &self.0
    }
}

impl Deref for Appendable {
    type Target = Readable;

    fn deref(&self) -> &Readable {
        &self.file
    }
}

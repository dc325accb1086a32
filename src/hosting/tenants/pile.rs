//! Piles: files that only grow, and outlive their tenant.

use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use super::{Doing, Hosting, HostingError, if_present, lock, replace};
use crate::hosting::database::TenantName;
use crate::sandbox::hosting::set_append_flag;

pub(crate) struct Pile {
    path: PathBuf,
    mode: u32,
}

impl Hosting {
    pub(crate) fn pile(&self, name: &TenantName) -> Pile {
        Pile { path: self.path().join("piles").join(format!("{name}.pile")), mode: 0o600 }
    }

    /// Open to every uid: only a mount into a tenant's view leads to it.
    pub(crate) fn shared_pile(&self) -> Pile {
        Pile { path: self.path().join("shared.pile"), mode: 0o666 }
    }
}

impl Pile {
    pub(crate) fn existing(&self) -> Option<PathBuf> {
        self.path.exists().then(|| self.path.clone())
    }

    /// Makes the pile from its seed unless it is there, gives it to `uid`, and sets the kernel's
    /// append flag where we may. Gives its path.
    pub(crate) fn prepare(
        self,
        seed: Option<&Path>,
        uid: Option<u32>,
    ) -> Result<PathBuf, HostingError> {
        self.create(seed)?;
        let file = File::open(&self.path).doing("open", &self.path)?;
        let owner = file.metadata().doing("inspect", &self.path)?.uid();
        if uid.is_some_and(|uid| uid != owner) {
            set_append_flag(&file, false)
                .and_then(|()| fchown(&file, uid, uid))
                .doing("give the tenant's uid to", &self.path)?;
        }
        // Without the flag, sessions get the pile read-only: it is never less than append-only.
        if let Err(error) = set_append_flag(&file, true) {
            tracing::debug!("no append flag on {}: {error}", self.path.display());
        }
        Ok(self.path)
    }

    /// Makes the pile from its seed, unless it is there.
    pub(crate) fn create(&self, seed: Option<&Path>) -> Result<(), HostingError> {
        if self.path.exists() {
            return Ok(());
        }
        let Some(path) = seed else { return self.adopt(io::empty(), 0) };
        let seed = whole(path).doing("read the pile_seed", path)?;
        let length = seed.limit();
        self.adopt(seed, length)
    }

    /// Makes the pile from `length` bytes of `contents`, unless it is there.
    pub(crate) fn adopt(&self, contents: impl Read, length: u64) -> Result<(), HostingError> {
        let _lock = self.path.parent().map(lock).transpose()?;
        if self.path.exists() { Ok(()) } else { self.write(contents, length) }
    }

    /// Replaces our copy of a pile that has grown elsewhere.
    pub(crate) fn fill(&self, contents: impl Read, length: u64) -> Result<(), HostingError> {
        self.release()?;
        self.write(contents, length)
    }

    fn write(&self, contents: impl Read, length: u64) -> Result<(), HostingError> {
        replace(&self.path, |file| {
            if io::copy(&mut contents.take(length), file)? < length {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            file.set_permissions(Permissions::from_mode(self.mode))
        })
    }

    /// The pile as long as it is now, if there is one.
    pub(crate) fn open(&self) -> Result<Option<io::Take<File>>, HostingError> {
        if_present(whole(&self.path)).doing("read", &self.path)
    }

    /// Clears the append flag of a pile that no tenant reaches, so that the operator can move it.
    pub(crate) fn release(&self) -> Result<(), HostingError> {
        let cleared = File::open(&self.path).and_then(|file| set_append_flag(&file, false));
        if_present(cleared).map(drop).doing("clear the append flag of", &self.path)
    }

    pub(crate) fn purge(&self) -> Result<(), HostingError> {
        self.release()?;
        if_present(fs::remove_file(&self.path)).map(drop).doing("remove", &self.path)
    }
}

fn whole(path: &Path) -> io::Result<io::Take<File>> {
    // Opening a FIFO would wait for ever.
    let found = fs::metadata(path)?;
    if !found.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    Ok(File::open(path)?.take(found.len()))
}

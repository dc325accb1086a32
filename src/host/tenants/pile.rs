//! Piles: files that only grow, and outlive their tenant.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use super::{Doing, Hosting, HostingError, if_present, lock, replace};
use crate::confine::hosting::set_append_flag;
use crate::tenant::TenantName;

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
    pub(crate) fn existing(self) -> Option<PathBuf> {
        self.path.exists().then_some(self.path)
    }

    /// Makes the pile from its seed unless it is there, gives it to `uid`, and sets the kernel's
    /// append flag where we may. Gives its path.
    pub(crate) fn prepare(
        self,
        seed: Option<&Path>,
        uid: Option<u32>,
    ) -> Result<PathBuf, HostingError> {
        if !self.path.exists() {
            self.create(seed)?;
        }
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

    fn create(&self, seed: Option<&Path>) -> Result<(), HostingError> {
        let seed =
            seed.map(|seed| File::open(seed).doing("read the pile_seed", seed)).transpose()?;
        let _lock = self.path.parent().map(lock).transpose()?;
        if self.path.exists() {
            return Ok(());
        }
        replace(&self.path, |file| {
            if let Some(mut seed) = seed {
                io::copy(&mut seed, file)?;
            }
            file.set_permissions(Permissions::from_mode(self.mode))
        })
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

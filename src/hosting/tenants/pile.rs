//! Piles: append-only files that outlive their tenant, each with a private key beside it.

use std::fs::{File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use super::database::DatabaseError;
use super::error::{HostingError, IoContext};
use super::hosting_dir::HostingDir;
use super::name::TenantName;
use super::state_path::{StatePath, open_file};
use crate::hosting::ambient;
use crate::sandbox::hosting::set_append_flag;

pub(crate) struct Pile {
    pub(super) path: StatePath,
    /// Locked while the pile is made.
    parent: StatePath,
    mode: u32,
}

impl Pile {
    pub(super) fn of_tenant(hosting: &HostingDir, name: &TenantName) -> Self {
        let parent = hosting.piles.clone();
        Self { path: parent.join(format!("{name}.pile")), parent, mode: 0o600 }
    }

    /// Writable by every uid: a tenant reaches it only if it is mounted into the tenant's view.
    pub(crate) fn shared(hosting: &HostingDir) -> Self {
        let parent = hosting.path.clone();
        Self { path: parent.join("shared.pile"), parent, mode: 0o666 }
    }

    pub(crate) fn existing(&self) -> Option<PathBuf> {
        self.path.exists().then(|| self.path.absolute.clone())
    }

    /// Makes the pile from its seed unless it is there, gives it to `uid`, and sets the kernel's
    /// append-only flag if we have the privilege. Gives its path.
    pub(crate) fn prepare(
        self,
        seed: Option<&Path>,
        uid: Option<u32>,
    ) -> Result<PathBuf, HostingError> {
        self.create(seed)?;
        let (file, path) = (self.path.attempt("open", open_file)?, self.path.absolute);
        let owner = file.metadata().context("inspect", &path)?.uid();
        if uid.is_some_and(|uid| uid != owner) {
            // The kernel refuses `chown` on an append-only file.
            set_append_flag(&file, false)
                .and_then(|()| fchown(&file, uid, uid))
                .context("give the tenant's uid to", &path)?;
        }
        // Without the flag, sessions get the pile read-only, so it still can't be rewritten.
        if let Err(error) = set_append_flag(&file, true) {
            tracing::debug!("no append flag on {}: {error}", path.display());
        }
        Ok(path)
    }

    /// Makes the pile from its seed, unless it is there.
    pub(crate) fn create(&self, seed: Option<&Path>) -> Result<(), HostingError> {
        if self.path.exists() {
            return Ok(());
        }
        let Some(path) = seed else { return self.create_from(io::empty(), 0) };
        let seed = ambient::open_regular_file(path).context("read the pile_seed", path)?;
        let length = seed.limit();
        self.create_from(seed, length)
    }

    /// Makes the pile from `length` bytes of `contents`, unless it is there.
    pub(crate) fn create_from(&self, contents: impl Read, length: u64) -> Result<(), HostingError> {
        let _lock = self.parent.lock()?;
        if self.path.exists() { Ok(()) } else { self.write(contents, length) }
    }

    /// Replaces our copy of a pile that has grown on a remote host.
    pub(crate) fn replace(&self, contents: impl Read, length: u64) -> Result<(), HostingError> {
        self.release()?;
        self.write(contents, length)
    }

    fn write(&self, contents: impl Read, length: u64) -> Result<(), HostingError> {
        self.path.replace(|file| {
            if io::copy(&mut contents.take(length), file)? < length {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            file.set_permissions(Permissions::from_mode(self.mode))
        })
    }

    /// The pile up to its present length, if there is one.
    pub(crate) fn open(&self) -> Result<Option<io::Take<File>>, HostingError> {
        self.path.if_present("read", |dir, path| {
            let length = dir.metadata(path)?.len();
            Ok(open_file(dir, path)?.take(length))
        })
    }

    /// Clears the append-only flag of a pile that no tenant reaches, so that it can be moved.
    pub(crate) fn release(&self) -> Result<(), HostingError> {
        let cleared = self.path.if_present("clear the append flag of", |dir, path| {
            set_append_flag(&open_file(dir, path)?, false)
        });
        cleared.map(drop)
    }

    pub(crate) fn purge(&self) -> Result<(), HostingError> {
        self.release()?;
        self.key().remove_file()?;
        self.path.remove_file().map(drop)
    }

    pub(super) fn key(&self) -> StatePath {
        self.parent.join(self.path.absolute.with_extension("key").file_name().unwrap_or_default())
    }

    /// The tenant's private key: 32 random bytes in hex, made when it is first needed.
    pub(crate) fn read_key(&self) -> Result<String, HostingError> {
        let file = self.key();
        if !file.exists() {
            let mut bytes = [0; 32];
            getrandom::fill(&mut bytes).map_err(DatabaseError::Random)?;
            self.adopt_key(&bytes.map(|byte| format!("{byte:02x}")).concat())?;
        }
        file.attempt("read", |dir, path| dir.read_to_string(path))
    }

    /// Does nothing if there is a key.
    pub(crate) fn adopt_key(&self, key: &str) -> Result<(), HostingError> {
        let (_lock, file) = (self.parent.lock()?, self.key());
        if file.exists() { Ok(()) } else { file.replace(|file| file.write_all(key.as_bytes())) }
    }

    /// Makes the key unless it is there, and gives it to `uid`. Gives its path.
    pub(crate) fn prepare_key(&self, uid: Option<u32>) -> Result<PathBuf, HostingError> {
        self.read_key()?;
        let file = self.key();
        file.attempt("give the tenant's uid to", |dir, it| fchown(open_file(dir, it)?, uid, uid))?;
        Ok(file.absolute)
    }
}

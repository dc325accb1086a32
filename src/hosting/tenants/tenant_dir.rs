//! One tenant's directory.
//!
//! ```text
//! record.json    how the tenant is run
//! root/          `/playground`, owned by the tenant
//! state/         its provider's state: HOME, checkpoints, audit log
//! log            its provider's or worker's stderr
//! provider.sock
//! KIND.lock      held by its running processes
//! KIND.json, ended.json    what they started with, and how the last one ended
//! policy.toml, credentials.json    on a remote host: what the controller has sent
//! ```

use std::io;
use std::os::unix::fs::fchown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;

use super::error::HostingError;
use super::hosting_dir::{HostingDir, random_id};
use super::name::TenantName;
use super::pile::Pile;
use super::state_path::{DirLock, StatePath, open_file};
use crate::hosting::ambient;
use crate::state::remove_tree;

const SOCKET: &str = "provider.sock";
const ROOT: &str = "root";
pub(super) const PROVIDER_STATE: &str = "state";

/// It need not exist.
#[derive(Clone, Debug)]
pub(crate) struct TenantDir {
    pub(crate) name: TenantName,
    pub(crate) hosting: HostingDir,
    pub(super) path: StatePath,
}

impl TenantDir {
    pub(crate) fn new(hosting: &HostingDir, name: &TenantName) -> Self {
        let path = hosting.tenants.join(name.as_str());
        Self { name: name.clone(), hosting: hosting.clone(), path }
    }

    pub(crate) fn root(&self) -> PathBuf {
        self.path.absolute.join(ROOT)
    }

    pub(crate) fn provider_state(&self) -> PathBuf {
        self.path.absolute.join(PROVIDER_STATE)
    }

    pub(crate) fn pile(&self) -> Pile {
        Pile::of_tenant(&self.hosting, &self.name)
    }

    pub(crate) fn exists(&self) -> bool {
        self.path.exists()
    }

    pub(crate) fn has_owned_dirs(&self) -> bool {
        [ROOT, PROVIDER_STATE].iter().any(|name| self.path.join(name).exists())
    }

    /// Makes the two directories that the tenant's processes own.
    pub(crate) fn create_owned_dirs(&self, uid: Option<u32>) -> Result<(), HostingError> {
        for owned in [ROOT, PROVIDER_STATE].map(|name| self.path.join(name)) {
            owned.create_dir()?;
            if uid.is_some() {
                let action = "give the tenant's uid, which a container must map, to";
                owned.attempt(action, |dir, path| fchown(open_file(dir, path)?, uid, uid))?;
            }
        }
        Ok(())
    }

    /// Waits until no other process is starting this tenant's provider or changing its record.
    pub(crate) fn lock(&self) -> Result<DirLock, HostingError> {
        self.path.lock()
    }

    /// The caller is the one provider of this tenant, so a socket that is there is stale.
    pub(crate) fn listen(&self) -> Result<UnixListener, HostingError> {
        self.remove_socket()?;
        self.path.attempt("listen in", |dir, path| {
            ambient::listen(dir.open_dir(path)?, &self.path.absolute, SOCKET)
        })
    }

    /// `None` if the provider is down or stopping.
    pub(crate) fn connect(&self) -> Result<Option<UnixStream>, HostingError> {
        let stream = self.path.if_present("reach the provider in", |dir, path| {
            match ambient::connect(dir.open_dir(path)?, &self.path.absolute, SOCKET) {
                Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => Ok(None),
                other => other.map(Some),
            }
        });
        Ok(stream?.flatten())
    }

    /// Says whether there was one.
    pub(crate) fn remove_socket(&self) -> Result<bool, HostingError> {
        self.path.join(SOCKET).remove_file()
    }

    pub(crate) fn remove(&self, _: &DirLock) -> Result<(), HostingError> {
        let path = self.path.absolute.clone();
        remove_tree(&path).map_err(|cause| HostingError::Io { action: "remove", path, cause })?;
        if self.hosting.tenant_names()?.is_empty() {
            Pile::shared(&self.hosting).release()?;
        }
        Ok(())
    }

    /// Frees the name for a new tenant: moves the directory and its pile to `forgotten/`, and gives
    /// their new path. They are not deleted, since the controller may have forgotten this tenant
    /// only because it was restored from an old back-up.
    pub(crate) fn set_aside(&self, _: &DirLock) -> Result<PathBuf, HostingError> {
        // The pile goes first: if we are killed between the two moves, the directory is still in
        // the way, and the next attempt finishes the job.
        let pile = self.pile();
        for (kept, name) in [(pile.key(), "self.key"), (pile.path, "self.pile")] {
            if kept.exists() {
                kept.move_to(&self.path.join(name))?;
            }
        }
        let forgotten = self.hosting.path.join("forgotten");
        forgotten.create_dir()?;
        let target = forgotten.join(format!("{}-{}", self.name, random_id()?));
        self.path.move_to(&target)?;
        Ok(target.absolute)
    }
}

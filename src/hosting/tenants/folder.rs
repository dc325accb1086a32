//! One tenant's folder.
//!
//! ```text
//! record.json    how the tenant is run
//! root/          `/playground`, the tenant's own
//! state/         its provider's state: HOME, checkpoints, audit log
//! log            its provider's or worker's stderr
//! provider.sock
//! ROLE.lock
//! policy.toml, credentials.json    what a near side has sent, if this is a far one
//! ```

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::chown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{Doing, HostingError, Lock, Program, if_present, lock, make_private, private_file};
use crate::hosting::database::TenantName;
use crate::sandbox::paths::short_path;

const SOCKET: &str = "provider.sock";
/// The tenant chose how many files there are. A removal that is cut short can be run again.
const REMOVAL_TIME: Duration = Duration::from_hours(1);

#[derive(Clone, Debug)]
pub(crate) struct Folder {
    name: TenantName,
    pub(super) path: PathBuf,
}

/// An agent chose the depth and the modes; `rm` and `chmod` cope with any, and follow no link.
pub(crate) fn remove_tree(path: &Path) -> Result<(), HostingError> {
    let run = |program, options: &[&str]| {
        Program::new(program).args(options).args([path]).output(None, REMOVAL_TIME).map(drop)
    };
    let remove = || run("rm", &["-rf"]);
    remove().or_else(|_| run("chmod", &["-R", "u+rwX"]).and_then(|()| remove()))
}

impl Folder {
    pub(super) fn new(name: TenantName, path: PathBuf) -> Self {
        Self { name, path }
    }

    pub(crate) fn name(&self) -> &TenantName {
        &self.name
    }

    pub(crate) fn root(&self) -> PathBuf {
        self.path.join("root")
    }

    pub(crate) fn provider_state(&self) -> PathBuf {
        self.path.join("state")
    }

    pub(crate) fn exists(&self) -> bool {
        self.path.exists()
    }

    pub(crate) fn has_own_folders(&self) -> bool {
        self.root().exists() || self.provider_state().exists()
    }

    /// Makes the two folders that the tenant's processes own.
    pub(crate) fn make_own_folders(&self, uid: Option<u32>) -> Result<(), HostingError> {
        for path in [self.root(), self.provider_state()] {
            make_private(&path)?;
            chown(&path, uid, uid)
                .doing("give the tenant's uid, which a container must map, to", &path)?;
        }
        Ok(())
    }

    pub(crate) fn remove(&self, _: &Lock) -> Result<(), HostingError> {
        remove_tree(&self.path)
    }

    /// Waits until no other supervisor is starting this tenant's provider.
    pub(crate) fn lock(&self) -> Result<Lock, HostingError> {
        lock(&self.path)
    }

    /// Starts an empty log, and keeps the last one as `log.old`.
    pub(crate) fn new_log(&self) -> Result<File, HostingError> {
        let path = self.path.join("log");
        if_present(fs::rename(&path, path.with_extension("old")))
            .and_then(|_| private_file().append(true).open(&path))
            .doing("create", &path)
    }

    /// The caller is the one provider of this tenant, so a socket that is there is stale.
    pub(crate) fn listen(&self) -> Result<UnixListener, HostingError> {
        self.remove_socket()?;
        self.at_socket(UnixListener::bind).doing("listen in", &self.path)
    }

    /// Nothing, if the provider is down or stopping.
    pub(crate) fn connect(&self) -> Result<Option<UnixStream>, HostingError> {
        match if_present(self.at_socket(UnixStream::connect)) {
            Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => Ok(None),
            other => other.doing("reach the provider in", &self.path),
        }
    }

    /// Says whether there was one.
    pub(crate) fn remove_socket(&self) -> Result<bool, HostingError> {
        let path = self.path.join(SOCKET);
        Ok(if_present(fs::remove_file(&path)).doing("remove", &path)?.is_some())
    }

    /// A socket's address holds about 100 bytes, so it is spelled through a descriptor.
    fn at_socket<T>(&self, open: impl FnOnce(PathBuf) -> io::Result<T>) -> io::Result<T> {
        let folder = File::open(&self.path)?;
        open(short_path(&self.path, &folder).join(SOCKET))
    }
}

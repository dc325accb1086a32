//! One tenant's folder.
//!
//! ```text
//! record.json    how the tenant is run
//! root/          `/playground`, the tenant's own
//! state/         its provider's state: HOME, checkpoints, audit log
//! log            its provider's or worker's stderr
//! provider.sock
//! ROLE.lock
//! ```

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::chown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::{
    Doing, HostingError, Lock, if_present, lock, make_private, private_file, replace, sync_parent,
};
use crate::confine::hosting::is_root;
use crate::tenant::TenantName;

const RECORD_VERSION: u32 = 1;
const SOCKET: &str = "provider.sock";

/// Where a tenant's provider runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(crate) enum BackendKind {
    /// On this host, in namespaces of its own
    Local,
}

/// All that the supervisor takes on trust about a tenant.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Record {
    pub(crate) backend: BackendKind,
    /// A shipped policy's name, or an absolute path. Without one, the gateway's applies.
    pub(crate) policy: Option<String>,
    /// Without one, the tenant runs as the operator.
    pub(crate) uid: Option<u32>,
    pub(crate) stage: Stage,
}

/// Recorded before `destroy` touches anything, so that one that is cut short can be finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Stage {
    Serving,
    Destroying,
    Purging,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    rest: T,
}

#[derive(Clone, Debug)]
pub(crate) struct Folder {
    name: TenantName,
    pub(super) path: PathBuf,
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

    fn record_path(&self) -> PathBuf {
        self.path.join("record.json")
    }

    pub(crate) fn exists(&self) -> bool {
        self.path.exists()
    }

    pub(crate) fn record(&self) -> Result<Option<Record>, HostingError> {
        let path = self.record_path();
        let Some(json) = if_present(fs::read(&path)).doing("read", &path)? else {
            return Ok(None);
        };
        let head: Versioned<IgnoredAny> = serde_json::from_slice(&json).doing("read", &path)?;
        if head.version != RECORD_VERSION {
            return Err(HostingError::TooNew { path, found: head.version });
        }
        let record: Record = serde_json::from_slice(&json).doing("read", &path)?;
        // Or a tenant would run as root, in a state directory that changed hands.
        if record.uid.is_some() != is_root() {
            return Err(HostingError::ChangedHands(self.name.clone()));
        }
        Ok(Some(record))
    }

    pub(crate) fn write_record(&self, record: &Record, _: &Lock) -> Result<(), HostingError> {
        make_private(&self.path)?;
        let stored = Versioned { version: RECORD_VERSION, rest: record };
        replace(&self.record_path(), |file| Ok(serde_json::to_writer_pretty(file, &stored)?))?;
        sync_parent(&self.path).doing("write", &self.path)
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

    /// Removes it all. The tenant chose the depth and the modes; `rm` and `chmod` cope with any,
    /// and follow no link.
    pub(crate) fn remove(&self, _: &Lock) -> Result<(), HostingError> {
        let remove = || run_on(&self.path, "rm", &["-rf"]);
        remove().or_else(|_| run_on(&self.path, "chmod", &["-R", "u+rwX"]).and_then(|()| remove()))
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
    fn at_socket<T>(&self, open: impl FnOnce(String) -> io::Result<T>) -> io::Result<T> {
        let folder = File::open(&self.path)?;
        open(format!("/proc/self/fd/{}/{SOCKET}", folder.as_raw_fd()))
    }
}

fn run_on(path: &Path, program: &str, options: &[&str]) -> Result<(), HostingError> {
    let output = Command::new(program).args(options).arg(path).output();
    let output = output.doing("run", Path::new(program))?;
    if output.status.success() {
        return Ok(());
    }
    let complaints = String::from_utf8_lossy(&output.stderr);
    let first = complaints.lines().next().unwrap_or(program);
    Err(io::Error::other(first.escape_debug().to_string())).doing("remove", path)
}

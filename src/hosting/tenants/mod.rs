//! The part of the state directory that hosting keeps.
//!
//! ```text
//! hosting/
//!   tenants.db       the tenant store
//!   tenants/NAME/    one `Folder` a tenant
//!   piles/NAME.pile  apart from the folder, which it outlives
//!   forgotten/       on a far side: folders that have made way for a new tenant of their name
//!   shared.pile
//!   last-uid
//!   site
//! ```
//!
//! All of it is closed to other users. The gateway holds the database by descriptor, and can open
//! nothing here.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

mod error;
mod folder;
mod forgotten;
mod pile;
mod presence;
mod program;
mod record;

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rusqlite::Connection;
use rustix::process::geteuid;

pub(crate) use crate::child::{one_line, shell_status};
use error::Doing;
pub(crate) use error::HostingError;
pub(crate) use folder::{Folder, remove_tree};
pub(crate) use presence::{Presence, Role};
pub(crate) use program::Program;
pub(crate) use record::{BackendKind, LimaVm, Record, Remote, SshHost, Stage};

use crate::hosting::database::{Store, StoreError, TenantName};
use crate::sandbox::hosting::is_root;

/// Tenants' uids start at a random place in the 2^27 from here. Accounts, `/etc/subuid` and
/// systemd's container ranges end below it.
const FIRST_UID: u32 = 0x7000_0000;
/// The uid and gid that a gateway started as root takes. Every tenant's is above it.
pub(crate) const GATEWAY_UID: u32 = FIRST_UID;

#[derive(Clone, Debug)]
pub(crate) struct Hosting {
    state: PathBuf,
    /// The whole state directory. On a far side, `state` is one site's part of it.
    top: PathBuf,
    near_site: Option<String>,
}

/// The right to change a folder, until this is dropped.
pub(crate) struct Lock {
    _held: File,
}

impl Hosting {
    /// Opens the hosting folder of a state directory, given by its absolute path.
    pub(crate) fn open(state: &Path) -> Result<Self, HostingError> {
        Self::open_for(state, None)
    }

    /// The same, or the folder that a far side keeps for the tenants of `near_site`.
    pub(crate) fn open_for(top: &Path, near_site: Option<&str>) -> Result<Self, HostingError> {
        let state = near_site.map_or(top.to_owned(), |site| top.join("remote").join(site));
        let hosting = Self { state, top: top.to_owned(), near_site: near_site.map(str::to_owned) };
        let path = hosting.path();
        make_private(&path)?;
        // Records here choose the policy and the uid of what the supervisor starts.
        let found = fs::symlink_metadata(&path).doing("inspect", &path)?;
        if found.uid() != geteuid().as_raw() || found.mode() & 0o077 != 0 {
            return Err(HostingError::NotPrivate { path, owner: found.uid() });
        }
        make_private(&path.join("tenants"))?;
        make_private(&path.join("piles"))?;
        Ok(hosting)
    }

    pub(crate) fn state(&self) -> &Path {
        &self.state
    }

    pub(crate) fn whole_state(&self) -> &Path {
        &self.top
    }

    /// Whether the state directory is `folder`, or lies in it.
    pub(crate) fn lies_in(&self, folder: &Path) -> bool {
        folder.canonicalize().is_ok_and(|folder| self.top.starts_with(folder))
    }

    fn path(&self) -> PathBuf {
        self.state.join("hosting")
    }

    pub(crate) fn store(&self) -> Result<Store, HostingError> {
        // SQLite doesn't wait its turn when two processes first switch a database to WAL.
        let _lock = lock(&self.path())?;
        let path = self.path().join("tenants.db");
        let connect = || Connection::open(&path).map_err(StoreError::from);
        Ok(Store::new(connect()?, connect()?)?)
    }

    /// Waits until no other command is adding or removing a tenant.
    pub(crate) fn lock(&self) -> Result<Lock, HostingError> {
        lock(&self.path().join("tenants"))
    }

    pub(crate) fn folder(&self, name: &TenantName) -> Folder {
        Folder::new(name.clone(), self.path().join("tenants").join(name.as_str()))
    }

    pub(crate) fn folders(&self) -> Result<Vec<Folder>, HostingError> {
        let path = self.path().join("tenants");
        let mut folders = Vec::new();
        for entry in fs::read_dir(&path).doing("list", &path)? {
            let name = entry.doing("list", &path)?.file_name();
            let name = name.to_str().and_then(|name| name.parse().ok());
            folders.extend(name.map(|name| self.folder(&name)));
        }
        Ok(folders)
    }

    /// The random name under which other machines know this state directory.
    pub(crate) fn site(&self) -> Result<String, HostingError> {
        let (_lock, path) = (lock(&self.path())?, self.path().join("site"));
        if !path.exists() {
            let site = random_name()?;
            replace(&path, |file| writeln!(file, "{site}"))?;
        }
        Ok(fs::read_to_string(&path).doing("read", &path)?.trim().to_owned())
    }

    /// A uid that no tenant here has had, if we are root and so can give one.
    pub(crate) fn fresh_uid(&self, _: &Lock) -> Result<Option<u32>, HostingError> {
        if !is_root() {
            return Ok(None);
        }
        let path = self.path().join("last-uid");
        let uid = match if_present(fs::read_to_string(&path)).doing("read", &path)? {
            Some(last) => (last.trim().parse::<u32>().ok())
                .filter(|last| (FIRST_UID..i32::MAX as u32).contains(last))
                .ok_or_else(|| io::Error::other("it holds no tenant's uid"))
                .doing("read", &path)?,
            // Random, so that two state directories on one host are unlikely to share uids.
            None => FIRST_UID + (getrandom::u32().map_err(StoreError::Random)? >> 5),
        } + 1;
        replace(&path, |file| writeln!(file, "{uid}"))?;
        Ok(Some(uid))
    }
}

pub(crate) fn random_name() -> Result<String, HostingError> {
    Ok(format!("{:016x}", getrandom::u64().map_err(StoreError::Random)?))
}

/// The bearer that a worker at a URL expects.
pub(crate) fn read_bearer(path: &Path) -> Result<String, HostingError> {
    let text = fs::read(path).doing("read the worker's token_file", path)?;
    let bearer = encoding_rs::UTF_8.decode(&text).0.trim().to_owned();
    if bearer.is_empty() || !bearer.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(HostingError::BadBearer(path.to_owned()));
    }
    Ok(bearer)
}

#[cfg(feature = "kubernetes")]
pub(crate) fn read_key(path: &Path) -> io::Result<Vec<u8>> {
    fs::read(path)
}

fn lock(folder: &Path) -> Result<Lock, HostingError> {
    let held = File::open(folder).doing("open", folder)?;
    held.lock().doing("lock", folder)?;
    Ok(Lock { _held: held })
}

fn make_private(folder: &Path) -> Result<(), HostingError> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder).doing("create", folder)
}

fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.mode(0o600).create(true).write(true);
    options
}

/// Writes a file whole or not at all, and to disk. The caller holds a lock that covers it.
fn replace(
    path: &Path,
    fill: impl FnOnce(&mut File) -> io::Result<()>,
) -> Result<(), HostingError> {
    let draft = path.with_extension("new");
    let write = || {
        let mut file = private_file().truncate(true).open(&draft)?;
        fill(&mut file)?;
        file.sync_all()?;
        fs::rename(&draft, path)?;
        sync_parent(path)
    };
    write().inspect_err(|_| drop(fs::remove_file(&draft))).doing("write", path)
}

fn sync_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), |parent| File::open(parent)?.sync_all())
}

fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

//! The part of the state directory that hosting keeps.
//!
//! ```text
//! hosting/
//!   tenants.db       the database
//!   tenants/NAME/    one directory a tenant
//!   piles/NAME.pile  outside that directory, because it outlives the tenant
//!   piles/NAME.key   the private key that goes with the pile
//!   keys/NAME.json   the policy and backend of an API key
//!   kept-audit/      the audit logs of destroyed tenants
//!   forgotten/       on a remote host: directories that made way for a new tenant of their name
//!   shared.pile
//!   last-uid
//!   gateway-policy   the last gateway's --policy
//!   site             the controller id
//! ```
//!
//! A machine that runs tenants on other hosts is their *controller*. Such a remote host keeps each
//! controller's tenants in `remote/CONTROLLER_ID/hosting/`.
//!
//! All of it is closed to other users. The gateway holds the database by descriptor, and can open
//! nothing here.

use std::io::{self, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use cap_std::fs::MetadataExt;
use rustix::process::geteuid;

use super::database::{Database, DatabaseError};
use super::error::HostingError;
use super::name::TenantName;
use super::state_path::{DirLock, StatePath};
use crate::hosting::ambient::{self, Program};
use crate::sandbox::hosting::is_root;

/// Tenants' uids start at a random place in the 2^27 from here. Accounts, `/etc/subuid` and
/// systemd's container ranges end below it.
const FIRST_UID: u32 = 0x7000_0000;
/// The uid and gid that a gateway started as root takes. Every tenant's is above it.
pub(crate) const GATEWAY_UID: u32 = FIRST_UID;
const GATEWAY_POLICY: &str = "gateway-policy";

/// Holds open directories that lead to every tenant's files: drop it before confining a process.
#[derive(Clone, Debug)]
pub(crate) struct HostingDir {
    pub(super) path: StatePath,
    pub(super) tenants: StatePath,
    pub(super) piles: StatePath,
    /// The directory that holds `hosting/`.
    state: PathBuf,
    /// The whole state directory. It differs from `state` on a remote host.
    whole_state: PathBuf,
    controller: Option<String>,
}

impl HostingDir {
    /// `whole_state` is absolute. A remote host gives the id of the controller that it serves.
    pub(crate) fn open(whole_state: &Path, controller: Option<&str>) -> Result<Self, HostingError> {
        let (whole_state, controller) = (whole_state.to_owned(), controller.map(str::to_owned));
        let remote = controller.as_ref().map(|id| whole_state.join("remote").join(id));
        let state = remote.unwrap_or_else(|| whole_state.clone());
        let path = StatePath::open_base(state.clone())?.join("hosting");
        path.create_dir()?;
        // Records here choose the policy and the uid of what the supervisor starts, so nobody else
        // may be able to write them.
        let found = path.attempt("inspect", |dir, path| dir.symlink_metadata(path))?;
        if found.uid() != geteuid().as_raw() || found.mode() & 0o077 != 0 {
            return Err(HostingError::NotPrivate { path: path.absolute, owner: found.uid() });
        }
        // Each is opened by itself, since the operator may have linked it to another disk.
        let [tenants, piles] = ["tenants", "piles"].map(|name| path.absolute.join(name));
        let (tenants, piles) = (StatePath::open_base(tenants)?, StatePath::open_base(piles)?);
        Ok(Self { path, tenants, piles, state, whole_state, controller })
    }

    pub(crate) fn state(&self) -> &Path {
        &self.state
    }

    pub(crate) fn whole_state(&self) -> &Path {
        &self.whole_state
    }

    pub(crate) fn store(&self) -> Result<Database, HostingError> {
        // SQLite ignores the busy timeout when two processes first switch a database to WAL.
        let _lock = self.path.lock()?;
        let path = self.path.absolute.join("tenants.db");
        let connect = || ambient::open_database(&path).map_err(DatabaseError::from);
        Ok(Database::new(connect()?, connect()?)?)
    }

    /// Waits until no other command is adding or removing a tenant.
    pub(crate) fn lock(&self) -> Result<DirLock, HostingError> {
        self.tenants.lock()
    }

    /// The tenants that have a directory, whatever the database says.
    pub(crate) fn tenant_names(&self) -> Result<Vec<TenantName>, HostingError> {
        self.tenants.attempt("list", |dir, _| {
            let mut names = Vec::new();
            for entry in dir.entries()? {
                names.extend(
                    entry?.file_name().to_str().and_then(|it| it.parse::<TenantName>().ok()),
                );
            }
            Ok(names)
        })
    }

    /// The random name under which remote hosts know this state directory.
    pub(crate) fn controller_id(&self) -> Result<String, HostingError> {
        let (_lock, file) = (self.path.lock()?, self.path.join("site"));
        if !file.exists() {
            let id = random_id()?;
            file.replace(|file| writeln!(file, "{id}"))?;
        }
        Ok(file.attempt("read", |dir, path| dir.read_to_string(path))?.trim().to_owned())
    }

    /// The policy of tenants that have none of their own, as the last gateway was given it.
    pub(crate) fn gateway_policy(&self) -> Result<Option<String>, HostingError> {
        self.path.join(GATEWAY_POLICY).if_present("read", |dir, path| dir.read_to_string(path))
    }

    pub(crate) fn set_gateway_policy(&self, policy: Option<&str>) -> Result<(), HostingError> {
        let (_lock, file) = (self.path.lock()?, self.path.join(GATEWAY_POLICY));
        match policy {
            _ if self.gateway_policy()?.as_deref() == policy => Ok(()),
            Some(policy) => file.replace(|file| file.write_all(policy.as_bytes())),
            None => file.remove_file().map(drop),
        }
    }

    /// A uid that no tenant here has had, if we are root and so can give one.
    pub(crate) fn fresh_uid(&self, _: &DirLock) -> Result<Option<u32>, HostingError> {
        Ok(self.fresh_uids(1)?.map(|uids| uids.start))
    }

    /// It doesn't take [`Self::lock`], which a back-up holds for as long as it runs.
    pub(crate) fn fresh_uids(&self, count: u32) -> Result<Option<Range<u32>>, HostingError> {
        if !is_root() {
            return Ok(None);
        }
        let (_lock, file) = (self.path.lock()?, self.path.join("last-uid"));
        let last = file.if_present("read", |dir, path| {
            (dir.read_to_string(path)?.trim().parse::<u32>().ok())
                .filter(|last| (FIRST_UID..=i32::MAX as u32 - count).contains(last))
                .ok_or_else(|| io::Error::other("it holds no tenant's uid"))
        })?;
        let first = match last {
            Some(last) => last,
            // Random, so that two state directories on one host are unlikely to share uids.
            None => FIRST_UID + (getrandom::u32().map_err(DatabaseError::Random)? >> 5),
        } + 1;
        file.replace(|file| writeln!(file, "{}", first + count - 1))?;
        Ok(Some(first..first + count))
    }

    /// `playground hosted PROCESS`, from `executable`, on this state directory.
    pub(crate) fn program(
        &self,
        executable: &Path,
        process: &str,
        policy: Option<&str>,
    ) -> Program {
        Program::playground(executable)
            .args(["hosted", process, "--state"])
            .args([&self.whole_state])
            .args(self.controller.iter().map(|id| format!("--site={id}")))
            .args(policy.map(|policy| format!("--policy={policy}")))
    }
}

pub(super) fn random_id() -> Result<String, HostingError> {
    Ok(format!("{:016x}", getrandom::u64().map_err(DatabaseError::Random)?))
}

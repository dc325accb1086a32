//! Creating and destroying tenants, so that a kill at any step leaves nothing that can't be mended.
//!
//! A tenant's token is made last and revoked first. Files are removed only on the word of the
//! tenant's record, never because the database, which the gateway can write, lacks a row.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::{BackendError, Hosted, backend, hosting_policy};
use crate::confine::hosting::remove_abandoned_cgroups;
use crate::host::tenants::{BackendKind, Folder, Hosting, Lock, Program, Record, Stage};
use crate::tenant::{Secret, Store, StoreError, Tenant, TenantName, now};

/// The operator's view of the tenants.
pub(crate) struct Tenants {
    hosting: Hosting,
    pub(crate) store: Store,
}

pub(crate) struct Status {
    pub(crate) tenant: Tenant,
    /// Missing only if the folder was removed by hand.
    pub(crate) record: Option<Record>,
    pub(crate) live: bool,
}

/// What `clean` found.
#[derive(Default, Serialize)]
pub(crate) struct Cleaned {
    /// Tenants whose `destroy` had been cut short.
    pub(crate) destroyed: Vec<TenantName>,
    /// Tenants whose processes had been killed.
    pub(crate) tidied: Vec<TenantName>,
    /// Folders that the database doesn't know. They are kept.
    pub(crate) unlisted: Vec<TenantName>,
    /// How many invites and OAuth tokens had expired.
    pub(crate) expired: usize,
    /// How many cgroups had outlived their processes.
    pub(crate) cgroups: usize,
}

impl Tenants {
    pub(crate) fn open(hosting: Hosting) -> Result<Self, BackendError> {
        Ok(Self { store: hosting.store()?, hosting })
    }

    /// Gives the new tenant's token. A folder that the database doesn't know is taken over whole.
    pub(crate) fn create(
        &self,
        name: &TenantName,
        kind: BackendKind,
        policy: Option<&str>,
    ) -> Result<Secret, BackendError> {
        let policy = policy.map(lasting_name).transpose()?;
        let lock = self.hosting.lock()?;
        let folder = self.hosting.folder(name);
        self.finish_destroying(&folder, &lock)?;
        if self.store.tenant(name)?.is_some() {
            return Err(StoreError::Exists(name.clone()).into());
        }
        let record = match folder.record()? {
            Some(found) => Record { policy: policy.or(found.policy), ..found },
            None => {
                let uid = self.hosting.fresh_uid(&lock)?;
                Record { backend: kind, policy, uid, stage: Stage::Serving }
            }
        };
        folder.write_record(&record, &lock)?;
        let tenant = Hosted::load(&self.hosting, name, None)?;
        tenant.backend().provision(&tenant)?;
        Ok(self.store.add_tenant(name)?)
    }

    pub(crate) fn list(&self) -> Result<Vec<Status>, BackendError> {
        let status = |tenant: Tenant| {
            let folder = self.hosting.folder(&tenant.name);
            let record = folder.record()?;
            let live = record.as_ref().map(|record| backend(record.backend).is_live(&folder));
            Ok(Status { tenant, record, live: live.transpose()?.unwrap_or(false) })
        };
        self.store.tenants()?.into_iter().map(status).collect()
    }

    pub(crate) fn attach(
        &self,
        name: &TenantName,
        fallback: Option<&str>,
        command: &[OsString],
    ) -> Result<Program, BackendError> {
        let tenant = Hosted::load(&self.hosting, name, fallback)?;
        Ok(tenant.backend().attach(&tenant, command))
    }

    pub(crate) fn kept_pile(&self, name: &TenantName) -> Option<PathBuf> {
        self.hosting.pile(name).existing()
    }

    /// Fails unless `destroy` has something to remove. After a tenant, that can be its pile.
    pub(crate) fn ensure_known(&self, name: &TenantName, purge: bool) -> Result<(), BackendError> {
        let known = self.store.tenant(name)?.is_some()
            || self.hosting.folder(name).exists()
            || (purge && self.kept_pile(name).is_some());
        known.then_some(()).ok_or_else(|| StoreError::Unknown(name.clone()).into())
    }

    pub(crate) fn destroy(&self, name: &TenantName, purge: bool) -> Result<(), BackendError> {
        let lock = self.hosting.lock()?;
        let folder = self.hosting.folder(name);
        if let Some(record) = folder.record()? {
            let stage = if purge { Stage::Purging } else { Stage::Destroying };
            folder.write_record(&Record { stage, ..record }, &lock)?;
        } else {
            self.store.remove_tenant(name)?;
            if purge {
                self.hosting.pile(name).purge()?;
            }
        }
        self.finish_destroying(&folder, &lock).map(drop)
    }

    /// Safe beside a running gateway: it touches nothing that is in use.
    pub(crate) fn clean(&self) -> Result<Cleaned, BackendError> {
        let lock = self.hosting.lock()?;
        let mut cleaned = Cleaned { expired: self.store.prune(now())?, ..Cleaned::default() };
        for folder in self.hosting.folders()? {
            let name = folder.name();
            if self.finish_destroying(&folder, &lock)? {
                cleaned.destroyed.push(name.clone());
            } else if let Some(record) = folder.record()? {
                if backend(record.backend).tidy(&folder)? {
                    cleaned.tidied.push(name.clone());
                }
                if self.store.tenant(name)?.is_none() {
                    cleaned.unlisted.push(name.clone());
                }
            }
        }
        Ok(Cleaned { cgroups: remove_abandoned_cgroups(), ..cleaned })
    }

    /// Removes the folder if it is marked for that, and says whether it was.
    fn finish_destroying(&self, folder: &Folder, lock: &Lock) -> Result<bool, BackendError> {
        match folder.record()? {
            Some(Record { stage: Stage::Serving, .. }) => return Ok(false),
            Some(Record { backend: kind, stage, .. }) => {
                self.store.remove_tenant(folder.name())?;
                backend(kind).destroy(&self.hosting, folder, stage == Stage::Purging)?;
            }
            // The record is the first thing in a folder, so this one was being removed.
            None if folder.exists() && self.store.tenant(folder.name())?.is_none() => {}
            None => return Ok(false),
        }
        folder.remove(lock)?;
        if self.hosting.folders()?.is_empty() {
            self.hosting.shared_pile().release()?;
        }
        Ok(true)
    }
}

/// Checks the policy, and gives a name that finds it again from any directory.
fn lasting_name(chosen: &str) -> Result<String, BackendError> {
    let is_shipped = hosting_policy(Some(chosen))?.sources().is_empty();
    if is_shipped || Path::new(chosen).starts_with("~") {
        return Ok(chosen.to_owned());
    }
    let absolute = std::path::absolute(chosen).ok();
    let absolute = absolute.and_then(|path| path.into_os_string().into_string().ok());
    absolute.ok_or_else(|| BackendError::PolicyPath(chosen.into()))
}

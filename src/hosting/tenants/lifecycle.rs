//! Creating and destroying tenants, so that a command that is killed at any step can be run again.
//!
//! A tenant's token is made last and revoked first. Files are removed only on the word of the
//! tenant's record, never because the database, which the gateway can write, lacks a row.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::backend::{BackendFactory, PileAction};
use super::config::{TenantConfig, hosting_policy};
use super::database::{Database, DatabaseError, Tenant, TenantSecret, now};
use super::error::HostingError;
use super::hosting_dir::{HostingDir, random_id};
use super::name::TenantName;
use super::record::{BackendKind, Phase, Remote, TenantRecord};
use super::state_path::DirLock;
use super::tenant_dir::TenantDir;
use crate::hosting::ambient::Program;

/// What the operator's commands do to tenants.
pub(crate) struct Tenants {
    pub(crate) hosting: HostingDir,
    pub(crate) store: Database,
    backend_of: BackendFactory,
}

pub(crate) struct TenantStatus {
    pub(crate) tenant: Tenant,
    /// Missing only if the folder was removed by hand.
    pub(crate) record: Option<TenantRecord>,
    /// Unknown if the backend can't be reached.
    pub(crate) live: Option<bool>,
}

/// Where a new tenant is to run.
#[derive(Clone)]
pub(crate) struct Placement {
    pub(crate) kind: BackendKind,
    pub(crate) remote: Option<Remote>,
}

#[derive(Clone, Copy)]
pub(crate) struct DestroyOptions {
    pub(crate) pile: PileAction,
    /// Whatever is on another machine stays there.
    pub(crate) forget: bool,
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
    /// What stood in the way, for each tenant that is left as it was.
    pub(crate) failed: Vec<String>,
    /// How many invites and OAuth tokens had expired.
    pub(crate) expired: usize,
}

impl Tenants {
    pub(crate) fn open(
        hosting: HostingDir,
        backend_of: BackendFactory,
    ) -> Result<Self, HostingError> {
        Ok(Self { store: hosting.store()?, hosting, backend_of })
    }

    /// Gives the new tenant's token. A folder that the database doesn't know is taken over whole.
    pub(crate) fn create(
        &self,
        name: &TenantName,
        placement: Option<Placement>,
        policy: Option<&str>,
    ) -> Result<TenantSecret, HostingError> {
        let policy = policy.map(lasting_name).transpose()?;
        let lock = self.hosting.lock()?;
        let dir = TenantDir::new(&self.hosting, name);
        self.finish_destroying(&dir, &lock)?;
        if self.store.tenant(name)?.is_some() {
            return Err(DatabaseError::Exists(name.clone()).into());
        }
        let mut record = dir.record()?.unwrap_or(TenantRecord::LOCAL);
        if let Some(Placement { kind, remote }) = placement {
            (record.backend, record.remote) = (kind, remote);
        }
        record.policy = policy.or(record.policy);
        if record.backend == BackendKind::Local && record.uid.is_none() {
            record.uid = self.hosting.fresh_uid(&lock)?;
        }
        if record.backend != BackendKind::Local && record.id.is_none() {
            record.id = Some(random_id()?);
        }
        let backend = (self.backend_of)(name, &record)?;
        dir.write_record(&record, &lock)?;
        backend.provision(&TenantConfig::load(&self.hosting, name, None)?)?;
        Ok(self.store.add_tenant(name)?)
    }

    pub(crate) fn list(&self) -> Result<Vec<TenantStatus>, HostingError> {
        let status = |tenant: Tenant| {
            let dir = TenantDir::new(&self.hosting, &tenant.name);
            let record = dir.record()?;
            let ask =
                |record: &TenantRecord| (self.backend_of)(&tenant.name, record)?.is_live(&dir);
            let live = record.as_ref().map_or(Ok(false), ask);
            let live = live.inspect_err(|error| tracing::warn!("{}: {error}", tenant.name)).ok();
            Ok(TenantStatus { tenant, record, live })
        };
        self.store.tenants()?.into_iter().map(status).collect()
    }

    pub(crate) fn attach(
        &self,
        name: &TenantName,
        fallback: Option<&str>,
        command: &[OsString],
    ) -> Result<Program, HostingError> {
        let tenant = TenantConfig::load(&self.hosting, name, fallback)?;
        (self.backend_of)(name, &tenant.record)?.attach(&tenant, command)
    }

    pub(crate) fn kept_pile(&self, name: &TenantName) -> Option<PathBuf> {
        TenantDir::new(&self.hosting, name).pile().existing()
    }

    /// Fails unless `destroy` has something to remove. After a tenant, that can be its pile.
    pub(crate) fn ensure_known(&self, name: &TenantName, purge: bool) -> Result<(), HostingError> {
        let known = self.store.tenant(name)?.is_some()
            || TenantDir::new(&self.hosting, name).exists()
            || (purge && self.kept_pile(name).is_some());
        known.then_some(()).ok_or_else(|| DatabaseError::Unknown(name.clone()).into())
    }

    pub(crate) fn destroy(
        &self,
        name: &TenantName,
        how: DestroyOptions,
    ) -> Result<(), HostingError> {
        // Revoke at once: a command that waits for a slow remote host may hold the lock. Revoke
        // again under the lock, in case that command was a `create` of this name.
        self.store.remove_tenant(name)?;
        let lock = self.hosting.lock()?;
        let dir = TenantDir::new(&self.hosting, name);
        let purge = how.pile == PileAction::Purge;
        dir.mark(if purge { Phase::Purging } else { Phase::Destroying }, &lock)?;
        self.store.remove_tenant(name)?;
        match dir.record()? {
            Some(record) if record.backend == BackendKind::Local || !how.forget => {
                (self.backend_of)(name, &record)?.destroy(&dir, how.pile)?;
            }
            _ if purge => dir.pile().purge()?,
            _ => {}
        }
        dir.remove(&lock)
    }

    /// Safe beside a running gateway: it touches nothing that is in use.
    pub(crate) fn clean(&self) -> Result<Cleaned, HostingError> {
        let lock = self.hosting.lock()?;
        let mut cleaned = Cleaned { expired: self.store.prune(now())?, ..Cleaned::default() };
        for name in self.hosting.tenant_names()? {
            let dir = TenantDir::new(&self.hosting, &name);
            if let Err(error) = self.clean_one(&dir, &lock, &mut cleaned) {
                cleaned.failed.push(format!("{name}: {error}"));
            }
        }
        Ok(cleaned)
    }

    fn clean_one(
        &self,
        dir: &TenantDir,
        lock: &DirLock,
        cleaned: &mut Cleaned,
    ) -> Result<(), HostingError> {
        let name = &dir.name;
        if self.finish_destroying(dir, lock)? {
            cleaned.destroyed.push(name.clone());
        } else if let Some(record) = dir.record()? {
            if self.store.tenant(name)?.is_none() {
                cleaned.unlisted.push(name.clone());
            }
            if (self.backend_of)(name, &record)?.tidy(dir)? {
                cleaned.tidied.push(name.clone());
            }
        }
        Ok(())
    }

    /// Removes the folder if it is marked for that, and says whether it was.
    fn finish_destroying(&self, dir: &TenantDir, lock: &DirLock) -> Result<bool, HostingError> {
        match dir.record()? {
            Some(TenantRecord { phase: Phase::Serving, .. }) => return Ok(false),
            Some(record) => {
                self.store.remove_tenant(&dir.name)?;
                let action = if record.phase == Phase::Purging {
                    PileAction::Purge
                } else {
                    PileAction::KEEP
                };
                (self.backend_of)(&dir.name, &record)?.destroy(dir, action)?;
            }
            // The record is the first thing in a folder, so this one was being removed.
            None if dir.exists() && self.store.tenant(&dir.name)?.is_none() => {}
            None => return Ok(false),
        }
        dir.remove(lock).map(|()| true)
    }
}

/// Checks the policy, and gives a name that finds it again from any directory.
fn lasting_name(chosen: &str) -> Result<String, HostingError> {
    let is_shipped = hosting_policy(Some(chosen))?.sources().is_empty();
    if is_shipped || Path::new(chosen).starts_with("~") {
        return Ok(chosen.to_owned());
    }
    let absolute = std::path::absolute(chosen).ok();
    let absolute = absolute.and_then(|path| path.into_os_string().into_string().ok());
    absolute.ok_or_else(|| HostingError::PolicyPath(chosen.into()))
}

//! Creating and destroying tenants, so that a command that is killed at any step can be run again.
//!
//! A tenant's token is made last and revoked first. Files are removed only on the word of the
//! tenant's record, never because the database, which the gateway can write, lacks a row.

use std::ffi::OsString;
use std::path::PathBuf;

use serde::Serialize;

use super::backend::{Backend, BackendFactory, PileAction};
use super::config::{TenantConfig, lasting_name};
use super::database::{Database, DatabaseError, TenantSecret, now};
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
    pub(crate) keep_audit: bool,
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
    /// How many tokens and invites had expired.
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
        if record.sandbox.is_some() {
            return Err(HostingError::IsASandbox(name.clone()));
        }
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

    /// The folder of a tenant that is not being destroyed, and the backend that runs it.
    pub(super) fn find(
        &self,
        name: &TenantName,
    ) -> Result<(TenantDir, Box<dyn Backend>), HostingError> {
        let dir = TenantDir::new(&self.hosting, name);
        let backend = (self.backend_of)(name, &dir.kept_record()?)?;
        Ok((dir, backend))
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

    /// Gives the place of the audit log, if one was kept.
    pub(crate) fn destroy(
        &self,
        name: &TenantName,
        how: DestroyOptions,
    ) -> Result<Option<PathBuf>, HostingError> {
        let dir = TenantDir::new(&self.hosting, name);
        if how.keep_audit && dir.record()?.is_some_and(|it| it.backend != BackendKind::Local) {
            return Err(HostingError::Elsewhere { name: name.clone(), what: "--keep-audit" });
        }
        // Revoke at once: a command that waits for a slow remote host may hold the lock. Revoke
        // again under the lock, in case that command was a `create` of this name.
        self.store.remove_tenant(name)?;
        let lock = self.hosting.lock()?;
        let mut kept_audit = None;
        // Before the mark, after which `clean` would finish the job and keep nothing.
        if how.keep_audit && dir.record()?.is_some() {
            let record = dir.set_suspended(true)?;
            (self.backend_of)(name, &record)?.suspend(&dir)?;
            kept_audit = dir.keep_audit(&lock)?;
        }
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
        dir.remove(&lock).map(|()| kept_audit)
    }

    /// Safe beside a running gateway: it touches nothing that is in use.
    pub(crate) fn clean(&self) -> Result<Cleaned, HostingError> {
        let lock = self.hosting.lock()?;
        let mut cleaned = Cleaned { expired: self.store.prune(now())?, ..Cleaned::default() };
        for name in self.hosting.tenant_names()? {
            let dir = TenantDir::new(&self.hosting, &name);
            if dir.is_sandbox() {
                continue;
            }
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
            Some(record) if record.is_kept() => return Ok(false),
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

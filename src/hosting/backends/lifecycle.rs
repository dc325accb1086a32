//! Creating and destroying tenants, so that a kill at any step leaves nothing that can't be mended.
//!
//! A tenant's token is made last and revoked first. Files are removed only on the word of the
//! tenant's record, never because the database, which the gateway can write, lacks a row.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::{BackendError, Hosted, PileFate, backend, bridge, hosting_policy};
use crate::hosting::database::{Secret, Store, StoreError, Tenant, TenantName, now};
use crate::hosting::tenants::{
    BackendKind, Folder, Hosting, Lock, Program, Record, Remote, Stage, random_name,
};
use crate::sandbox::hosting::remove_abandoned;

/// The operator's view of the tenants.
pub(crate) struct Tenants {
    pub(crate) hosting: Hosting,
    pub(crate) store: Store,
}

pub(crate) struct Status {
    pub(crate) tenant: Tenant,
    /// Missing only if the folder was removed by hand.
    pub(crate) record: Option<Record>,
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
pub(crate) struct Removal {
    pub(crate) pile: PileFate,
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
    /// How many cgroups, or views on FreeBSD, had outlived their processes.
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
        placement: Option<Placement>,
        policy: Option<&str>,
    ) -> Result<Secret, BackendError> {
        let policy = policy.map(lasting_name).transpose()?;
        let lock = self.hosting.lock()?;
        let folder = self.hosting.folder(name);
        self.finish_destroying(&folder, &lock)?;
        if self.store.tenant(name)?.is_some() {
            return Err(StoreError::Exists(name.clone()).into());
        }
        let mut record = folder.record()?.unwrap_or(Record::LOCAL);
        if let Some(Placement { kind, remote }) = placement {
            (record.backend, record.remote) = (kind, remote);
        }
        record.policy = policy.or(record.policy);
        if record.backend == BackendKind::Local && record.uid.is_none() {
            record.uid = self.hosting.fresh_uid(&lock)?;
        }
        if record.backend != BackendKind::Local && record.id.is_none() {
            record.id = Some(random_name()?);
        }
        let backend = backend(record.backend)?;
        folder.write_record(&record, &lock)?;
        backend.provision(&Hosted::load(&self.hosting, name, None)?)?;
        Ok(self.store.add_tenant(name)?)
    }

    pub(crate) fn list(&self) -> Result<Vec<Status>, BackendError> {
        let status = |tenant: Tenant| {
            let folder = self.hosting.folder(&tenant.name);
            let record = folder.record()?;
            let ask = |record: &Record| backend(record.backend)?.is_live(&folder);
            let live = record.as_ref().map_or(Ok(false), ask);
            let live = live.inspect_err(|error| tracing::warn!("{}: {error}", tenant.name)).ok();
            Ok(Status { tenant, record, live })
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
        tenant.backend()?.attach(&tenant, command)
    }

    /// Serves a tenant on stdio, and first creates it if need be.
    pub(crate) fn serve_on_stdio(
        self,
        name: &TenantName,
        placement: Option<Placement>,
        fallback: Option<&str>,
    ) -> Result<(), BackendError> {
        let wanted = placement.clone();
        match self.create(name, placement, None) {
            Ok(_) | Err(BackendError::Store(StoreError::Exists(_))) => drop(self.store),
            Err(error) => return Err(error),
        }
        let tenant = Hosted::load(&self.hosting, name, fallback)?;
        let Record { backend, remote, .. } = &tenant.record;
        if wanted.is_some_and(|it| it.kind != *backend || it.remote != *remote) {
            return Err(BackendError::Elsewhere(name.clone()));
        }
        if tenant.policy.tenant.worker.is_some() {
            return Err(BackendError::HasWorker(name.clone()));
        }
        bridge::serve(&tenant)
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

    pub(crate) fn destroy(&self, name: &TenantName, how: Removal) -> Result<(), BackendError> {
        // Before the lock, which a slow far side may hold, and again after a `create` that held it.
        self.store.remove_tenant(name)?;
        let lock = self.hosting.lock()?;
        let folder = self.hosting.folder(name);
        let purge = how.pile == PileFate::Purge;
        folder.mark(if purge { Stage::Purging } else { Stage::Destroying }, &lock)?;
        self.store.remove_tenant(name)?;
        match folder.record()? {
            Some(record) if record.backend == BackendKind::Local || !how.forget => {
                backend(record.backend)?.destroy(&self.hosting, &folder, how.pile)?;
            }
            _ if purge => self.hosting.pile(name).purge()?,
            _ => {}
        }
        remove_folder(&self.hosting, &folder, &lock)
    }

    /// Safe beside a running gateway: it touches nothing that is in use.
    pub(crate) fn clean(&self) -> Result<Cleaned, BackendError> {
        let lock = self.hosting.lock()?;
        let mut cleaned = Cleaned { expired: self.store.prune(now())?, ..Cleaned::default() };
        for folder in self.hosting.folders()? {
            if let Err(error) = self.clean_one(&folder, &lock, &mut cleaned) {
                cleaned.failed.push(format!("{}: {error}", folder.name()));
            }
        }
        Ok(Cleaned { cgroups: remove_abandoned(), ..cleaned })
    }

    fn clean_one(
        &self,
        folder: &Folder,
        lock: &Lock,
        cleaned: &mut Cleaned,
    ) -> Result<(), BackendError> {
        let name = folder.name();
        if self.finish_destroying(folder, lock)? {
            cleaned.destroyed.push(name.clone());
        } else if let Some(record) = folder.record()? {
            if self.store.tenant(name)?.is_none() {
                cleaned.unlisted.push(name.clone());
            }
            if backend(record.backend)?.tidy(folder)? {
                cleaned.tidied.push(name.clone());
            }
        }
        Ok(())
    }

    /// Removes the folder if it is marked for that, and says whether it was.
    fn finish_destroying(&self, folder: &Folder, lock: &Lock) -> Result<bool, BackendError> {
        match folder.record()? {
            Some(Record { stage: Stage::Serving, .. }) => return Ok(false),
            Some(Record { backend: kind, stage, .. }) => {
                self.store.remove_tenant(folder.name())?;
                let fate = if stage == Stage::Purging { PileFate::Purge } else { PileFate::KEEP };
                backend(kind)?.destroy(&self.hosting, folder, fate)?;
            }
            // The record is the first thing in a folder, so this one was being removed.
            None if folder.exists() && self.store.tenant(folder.name())?.is_none() => {}
            None => return Ok(false),
        }
        remove_folder(&self.hosting, folder, lock).map(|()| true)
    }
}

pub(super) fn remove_folder(
    hosting: &Hosting,
    folder: &Folder,
    lock: &Lock,
) -> Result<(), BackendError> {
    folder.remove(lock)?;
    if hosting.folders()?.is_empty() {
        hosting.shared_pile().release()?;
    }
    Ok(())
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

//! A sandbox's life: made, copied, paused, resumed and destroyed, each by its backend.
//!
//! Every argument is a name that the gateway chose. Each step first asks the tenant's record
//! whether the API made it, so none reaches a tenant of the operator's.

use std::ops::Range;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::hosting::ambient;
use crate::hosting::backends::backend_of;
use crate::hosting::templates::Templates;
use crate::hosting::tenants::database::{DatabaseError, SandboxSize};
use crate::hosting::tenants::{
    Backend, Detail, HostingDir, HostingError, Phase, PileAction, SandboxOrigin, TenantConfig,
    TenantDir, TenantName, TenantRecord, Usage,
};

/// Uids are taken from the state this many at a time, since each taking waits for the disk.
const UID_BLOCK: u32 = 256;
/// With less than this of memory or of disk left, nothing more is started.
const RESERVE_BYTES: u64 = 128 << 20;

pub(crate) struct Sandboxes<'a> {
    hosting: &'a HostingDir,
    uids: Mutex<Range<u32>>,
}

/// What a sandbox's directory says of it.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Condition {
    /// It runs, or would start.
    Open,
    Paused,
    /// The operator has suspended it, or it can't be read.
    Other,
    /// It is being made or destroyed, or that was cut short.
    Partial,
}

impl<'a> Sandboxes<'a> {
    pub(crate) fn new(hosting: &'a HostingDir) -> Self {
        Self { hosting, uids: Mutex::new(0..0) }
    }

    /// Makes a sandbox and starts it.
    pub(crate) fn create(
        &self,
        id: &TenantName,
        origin: SandboxOrigin,
    ) -> Result<SandboxSize, HostingError> {
        self.make(id, origin, None, Phase::Serving)
    }

    /// Makes a sandbox with the key, template and files of `source`, which may be running. A
    /// snapshot stays paused, and any other is started.
    pub(crate) fn copy(
        &self,
        id: &TenantName,
        source: &TenantName,
        is_snapshot: bool,
    ) -> Result<SandboxSize, HostingError> {
        let (dir, record, _) = self.find(source)?;
        dir.refuse_if_suspended()?;
        let origin = record.sandbox.clone().ok_or_else(|| unknown(source))?;
        let phase = if is_snapshot { Phase::Paused } else { Phase::Serving };
        self.make(id, origin, Some(&TenantConfig::of(dir, record, None)?), phase)
    }

    /// Ends its processes, and lets none start.
    pub(crate) fn pause(&self, id: &TenantName) -> Result<(), HostingError> {
        let (dir, _, backend) = self.find(id)?;
        dir.set_paused(true)?;
        backend.suspend(&dir)
    }

    pub(crate) fn resume(&self, id: &TenantName) -> Result<SandboxSize, HostingError> {
        let (dir, _, backend) = self.find(id)?;
        self.check_room()?;
        dir.set_paused(false)?;
        backend.resume(&dir)?;
        let tenant = TenantConfig::load(self.hosting, id, None)?;
        // It may be destroyed meanwhile, which is no fault of the host's.
        backend.connect(&tenant).map_err(|error| self.find(id).err().unwrap_or(error))?;
        self.size_of(&tenant)
    }

    /// Leaves no process, mount or file. One that is gone already is no error.
    pub(crate) fn destroy(&self, id: &TenantName) -> Result<(), HostingError> {
        let dir = TenantDir::new(self.hosting, id);
        // Asked before the wait too: an operator's tenant may hold its lock for long.
        dir.sandbox_record()?;
        let lock = match dir.lock() {
            Err(_) if !dir.exists() => return Ok(()),
            lock => lock?,
        };
        if let Some(record) = dir.sandbox_record()? {
            let record = TenantRecord { phase: Phase::Purging, ..record };
            // On a full disk, this is what makes room. The lock keeps its provider from starting.
            if let Err(error) = dir.write_record_unsynced(&record, &lock) {
                tracing::warn!("{error}");
            }
            backend_of(id, &record)?.destroy(&dir, PileAction::Purge)?;
        }
        dir.remove(&lock)
    }

    pub(crate) fn measure(&self, id: &TenantName) -> Result<Usage, HostingError> {
        let (dir, _, backend) = self.find(id)?;
        Ok(backend.inspect(&dir, Detail::Usage)?.usage.unwrap_or_default())
    }

    /// Every sandbox that has a directory, whatever the database says.
    pub(crate) fn survey(&self) -> Result<Vec<(TenantName, Condition)>, HostingError> {
        let condition = |id: TenantName| {
            let dir = TenantDir::new(self.hosting, &id);
            let condition = match dir.sandbox_record().map(|it| it.map(|record| record.phase)) {
                Err(HostingError::NotASandbox(_)) => return None,
                Ok(None | Some(Phase::Destroying | Phase::Purging)) => Condition::Partial,
                Ok(Some(Phase::Serving)) => Condition::Open,
                Ok(Some(Phase::Paused)) if dir.has_processes().unwrap_or(true) => Condition::Open,
                Ok(Some(Phase::Paused)) => Condition::Paused,
                Ok(Some(Phase::Suspended)) | Err(_) => Condition::Other,
            };
            Some((id, condition))
        };
        Ok(self.hosting.tenant_names()?.into_iter().filter_map(condition).collect())
    }

    fn make(
        &self,
        id: &TenantName,
        origin: SandboxOrigin,
        source: Option<&TenantConfig>,
        phase: Phase,
    ) -> Result<SandboxSize, HostingError> {
        let key = self.hosting.key_record(&origin.key)?;
        let key = key.ok_or_else(|| HostingError::UnknownKey(origin.key.clone()))?;
        // Before a uid is taken, since none is given twice.
        Templates::open(self.hosting)?.record(&origin.template)?;
        self.check_room()?;
        let record = TenantRecord {
            backend: key.backend,
            policy: Some(key.policy),
            uid: self.fresh_uid()?,
            sandbox: Some(origin),
            phase,
            ..TenantRecord::LOCAL
        };
        let backend = backend_of(id, &record)?;
        let tenant = TenantConfig::of(TenantDir::new(self.hosting, id), record, None)?;
        let lock = tenant.dir.create_for_sandbox()?;
        let fill = || {
            tenant.dir.write_record_unsynced(&tenant.record, &lock)?;
            backend.create_sandbox(&tenant, source)?;
            // If the source was destroyed meanwhile, the copy may lack files.
            source.map(|source| self.find(&source.dir.name)).transpose()?;
            drop(lock);
            if phase == Phase::Serving {
                backend.connect(&tenant)?;
            }
            self.size_of(&tenant)
        };
        fill().inspect_err(|_| self.discard(id))
    }

    /// For a sandbox that nobody has heard of. The gateway finds one that stays, and tries again.
    pub(crate) fn discard(&self, id: &TenantName) {
        if let Err(error) = self.destroy(id) {
            tracing::warn!("{error}");
        }
    }

    fn find(
        &self,
        id: &TenantName,
    ) -> Result<(TenantDir, TenantRecord, Box<dyn Backend>), HostingError> {
        let dir = TenantDir::new(self.hosting, id);
        let record = dir.sandbox_record()?.filter(TenantRecord::is_kept);
        let record = record.ok_or_else(|| unknown(id))?;
        let backend = backend_of(id, &record)?;
        Ok((dir, record, backend))
    }

    fn check_room(&self) -> Result<(), HostingError> {
        let (size, free) = self.hosting.disk_space()?;
        // Some network filesystems report no size.
        if size > 0 && free < RESERVE_BYTES {
            return Err(HostingError::HostFull("disk space"));
        }
        if ambient::available_memory().is_some_and(|free| free < RESERVE_BYTES) {
            return Err(HostingError::HostFull("memory"));
        }
        Ok(())
    }

    fn fresh_uid(&self) -> Result<Option<u32>, HostingError> {
        let mut uids = self.uids.lock();
        if uids.is_empty() {
            *uids = self.hosting.fresh_uids(UID_BLOCK)?.unwrap_or(0..0);
        }
        Ok(uids.next())
    }

    fn size_of(&self, tenant: &TenantConfig) -> Result<SandboxSize, HostingError> {
        let limits = &tenant.policy.limits;
        let cores = || std::thread::available_parallelism().map_or(1, |it| it.get() as u32);
        Ok(SandboxSize {
            cpus: limits.cpus.map_or_else(cores, |cpus| cpus.ceil() as u32),
            memory_bytes: limits.memory,
            disk_bytes: limits.disk.unwrap_or(self.hosting.disk_space()?.0),
        })
    }
}

fn unknown(id: &TenantName) -> HostingError {
    DatabaseError::Unknown(id.clone()).into()
}

//! The directories of the tenants that are sandboxes.
//!
//! Making and destroying one waits for no disk flush. So after a power cut a directory may have an
//! empty record or none, as it has for a moment while it is made or removed. Such a one is debris.

use std::io::Write;

use cap_std::fs::{DirBuilder, DirBuilderExt};

use super::error::HostingError;
use super::hosting_dir::HostingDir;
use super::name::TenantName;
use super::record::{Phase, RECORD, SandboxOrigin, TenantRecord, versioned};
use super::state_path::{DirLock, open_file, private_file};
use super::tenant_dir::TenantDir;

impl HostingDir {
    /// Every sandbox and snapshot that has a record.
    pub(crate) fn sandboxes(&self) -> Result<Vec<(TenantName, SandboxOrigin)>, HostingError> {
        let origin = |name: TenantName| {
            let record = TenantDir::new(self, &name).sandbox_record().ok()??;
            Some((name, record.sandbox?))
        };
        Ok(self.tenant_names()?.into_iter().filter_map(origin).collect())
    }

    /// The size of the filesystem that holds the tenants, and what is free of it.
    pub(crate) fn disk_space(&self) -> Result<(u64, u64), HostingError> {
        self.tenants.attempt("measure", |dir, path| {
            let found = rustix::fs::fstatvfs(open_file(dir, path)?)?;
            let bytes = |blocks: u64| blocks.saturating_mul(found.f_frsize);
            Ok((bytes(found.f_blocks), bytes(found.f_bavail)))
        })
    }
}

impl TenantDir {
    /// `None` for debris, or if there is no directory. Fails for any tenant that the API didn't make.
    pub(crate) fn sandbox_record(&self) -> Result<Option<TenantRecord>, HostingError> {
        let refusal = || HostingError::NotASandbox(self.name.clone());
        if !self.name.is_sandbox_id() {
            return Err(refusal());
        }
        if self.path.join(RECORD).read()?.is_none_or(|json| json.is_empty()) {
            return Ok(None);
        }
        self.record()?.map(|it| it.sandbox.is_some().then_some(it).ok_or_else(refusal)).transpose()
    }

    /// Also if it is a sandbox's debris.
    pub(crate) fn is_sandbox(&self) -> bool {
        !matches!(self.sandbox_record(), Err(HostingError::NotASandbox(_)))
    }

    /// Makes the directory and locks it. It takes over nothing that an earlier tenant has left.
    pub(crate) fn create_for_sandbox(&self) -> Result<DirLock, HostingError> {
        if !self.name.is_sandbox_id() || self.pile().existing().is_some() {
            return Err(HostingError::NotASandbox(self.name.clone()));
        }
        self.path
            .attempt("create", |dir, it| dir.create_dir_with(it, DirBuilder::new().mode(0o700)))?;
        self.lock()
    }

    pub(crate) fn write_record_unsynced(
        &self,
        record: &TenantRecord,
        _: &DirLock,
    ) -> Result<(), HostingError> {
        self.path.join(RECORD).attempt("write", |dir, path| {
            let temporary = path.with_added_extension("unsynced");
            let mut file = dir.open_with(&temporary, private_file().truncate(true))?;
            file.write_all(versioned(record).as_bytes())?;
            dir.rename(&temporary, dir, path)
        })
    }

    /// Leaves a sandbox that the operator has suspended, or that is being destroyed, as it is.
    pub(crate) fn set_paused(&self, is: bool) -> Result<(), HostingError> {
        let changed = self.change_record(|record| {
            if matches!(record.phase, Phase::Serving | Phase::Paused) {
                record.phase = if is { Phase::Paused } else { Phase::Serving };
            }
        });
        changed.map(drop)
    }
}

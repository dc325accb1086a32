//! Stopping a tenant, keeping it stopped, and changing its policy.
//!
//! None of these takes the lock of `create` and `destroy`, so none waits for another tenant.

use super::config::{TenantConfig, lasting_name};
use super::error::HostingError;
use super::inspection::Ending;
use super::lifecycle::Tenants;
use super::name::TenantName;
use super::record::TenantRecord;
use super::tenant_dir::TenantDir;

impl Tenants {
    /// Ends the tenant's processes. Its next call starts it afresh.
    pub(crate) fn stop(&self, name: &TenantName) -> Result<(), HostingError> {
        let (dir, backend) = self.find(name)?;
        self.store.count_stop(name)?;
        dir.note_ending(&Ending::Stopped);
        backend.stop(&dir)
    }

    /// After a revocation: no other credential can see such a shell, or end what runs in it.
    pub(crate) fn end_shells(
        &self,
        name: &TenantName,
        credential: Option<&str>,
    ) -> Result<(), HostingError> {
        let (dir, backend) = self.find(name)?;
        backend.end_shells(&dir, credential)
    }

    /// First no call gets in, then nothing can start, and then what runs is ended.
    pub(crate) fn suspend(&self, name: &TenantName) -> Result<(), HostingError> {
        self.store.set_suspended(name, true)?;
        let (dir, backend) = self.find(name)?;
        dir.set_suspended(true)?;
        self.store.count_stop(name)?;
        dir.note_ending(&Ending::Stopped);
        backend.suspend(&dir).map_err(|cause| HostingError::HalfSuspended(cause.into()))
    }

    /// Its credentials work again only once its backend would start it.
    pub(crate) fn resume(&self, name: &TenantName) -> Result<(), HostingError> {
        let (dir, backend) = self.find(name)?;
        dir.set_suspended(false)?;
        backend.resume(&dir)?;
        Ok(self.store.set_suspended(name, false)?)
    }

    /// With `None`, the gateway's applies. Gives the name that was stored.
    pub(crate) fn set_policy(
        &self,
        name: &TenantName,
        policy: Option<&str>,
    ) -> Result<Option<String>, HostingError> {
        let dir = TenantDir::new(&self.hosting, name);
        let record = dir.kept_record()?;
        let policy = policy.map(lasting_name).transpose()?;
        TenantConfig::of(dir.clone(), TenantRecord { policy: policy.clone(), ..record }, None)?;
        Ok(dir.change_record(|record| record.policy = policy)?.policy)
    }
}

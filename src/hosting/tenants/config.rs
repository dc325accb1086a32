//! A tenant, as the operator's files describe it.

use std::ffi::OsStr;
use std::io;
use std::path::PathBuf;

use super::database::DatabaseError;
use super::error::HostingError;
use super::hosting_dir::HostingDir;
use super::name::TenantName;
use super::record::{Phase, TenantRecord};
use super::tenant_dir::TenantDir;
use crate::hosting::ambient;
use crate::policy::{Isolation, Policy};

/// All that it takes to run one tenant. None of it comes from the database.
pub(crate) struct TenantConfig {
    pub(in crate::hosting) dir: TenantDir,
    pub(in crate::hosting) record: TenantRecord,
    pub(in crate::hosting) policy: Policy,
    /// The policy of tenants that have none of their own.
    pub(in crate::hosting) fallback: Option<String>,
}

impl TenantConfig {
    pub(in crate::hosting) fn load(
        hosting: &HostingDir,
        name: &TenantName,
        fallback: Option<&str>,
    ) -> Result<Self, HostingError> {
        let dir = TenantDir::new(hosting, name);
        let record = dir.record()?.filter(|record| record.phase == Phase::Serving);
        let record = record.ok_or_else(|| DatabaseError::Unknown(name.clone()))?;
        let policy = hosting_policy(record.policy.as_deref().or(fallback))?;
        let holds_state = |grant: &&PathBuf| ambient::contains(grant, hosting.whole_state());
        if let Some(grant) = policy.shell.write.iter().find(holds_state) {
            return Err(HostingError::StateInGrant(grant.clone()));
        }
        Ok(Self { policy, fallback: fallback.map(str::to_owned), dir, record })
    }

    pub(in crate::hosting) fn did_not_start(&self, cause: io::Error) -> HostingError {
        HostingError::Start { name: self.dir.name.clone(), cause }
    }
}

/// Loads the chosen policy, or the shipped `tenant`, and checks that it is fit for hosting.
pub(crate) fn hosting_policy(chosen: Option<&str>) -> Result<Policy, HostingError> {
    let chosen = chosen.filter(|chosen| !chosen.is_empty()).unwrap_or("tenant");
    let policy = crate::policy::ambient::load(Some(OsStr::new(chosen)))?;
    if policy.shell.isolation != Isolation::Full {
        return Err(HostingError::WeakIsolation(chosen.to_owned()));
    }
    if policy.playground_root.is_some() {
        return Err(HostingError::RootInPolicy(chosen.to_owned()));
    }
    Ok(policy)
}

//! A tenant, as the operator's files describe it.

use std::ffi::OsStr;
use std::io;

use super::{Backend, BackendError, backend};
use crate::hosting::database::{StoreError, TenantName};
use crate::hosting::tenants::{Folder, Hosting, Record, Stage};
use crate::policy::{Isolation, Policy};

/// All that it takes to run one tenant. None of it comes from the database.
pub(crate) struct Hosted {
    pub(in crate::hosting) hosting: Hosting,
    pub(in crate::hosting) folder: Folder,
    pub(in crate::hosting) record: Record,
    pub(in crate::hosting) policy: Policy,
    /// The policy of tenants that have none of their own.
    pub(in crate::hosting) fallback: Option<String>,
}

impl Hosted {
    pub(in crate::hosting) fn load(
        hosting: &Hosting,
        name: &TenantName,
        fallback: Option<&str>,
    ) -> Result<Self, BackendError> {
        let folder = hosting.folder(name);
        let record = folder.record()?.filter(|record| record.stage == Stage::Serving);
        let record = record.ok_or_else(|| StoreError::Unknown(name.clone()))?;
        let policy = hosting_policy(record.policy.as_deref().or(fallback))?;
        if let Some(grant) = policy.shell.write.iter().find(|grant| hosting.lies_in(grant)) {
            return Err(BackendError::StateInGrant(grant.clone()));
        }
        Ok(Self {
            policy,
            hosting: hosting.clone(),
            fallback: fallback.map(str::to_owned),
            folder,
            record,
        })
    }

    pub(in crate::hosting) fn backend(&self) -> Result<&'static dyn Backend, BackendError> {
        backend(self.record.backend)
    }

    pub(in crate::hosting) fn did_not_start(&self, cause: io::Error) -> BackendError {
        BackendError::Start { name: self.folder.name().clone(), cause }
    }
}

/// Loads the chosen policy, or the shipped `tenant`, and checks that it is fit for hosting.
pub(crate) fn hosting_policy(chosen: Option<&str>) -> Result<Policy, BackendError> {
    let chosen = chosen.filter(|chosen| !chosen.is_empty()).unwrap_or("tenant");
    let policy = crate::policy::ambient::load(Some(OsStr::new(chosen)))?;
    if policy.shell.isolation != Isolation::Full {
        return Err(BackendError::WeakIsolation(chosen.to_owned()));
    }
    if policy.playground_root.is_some() {
        return Err(BackendError::RootInPolicy(chosen.to_owned()));
    }
    Ok(policy)
}

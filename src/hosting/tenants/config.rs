//! A tenant, as the operator's files describe it.

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use super::error::HostingError;
use super::hosting_dir::HostingDir;
use super::name::TenantName;
use super::record::{Phase, TenantRecord};
use super::tenant_dir::TenantDir;
use crate::hosting::ambient;
use crate::policy::{Isolation, Policy, Worker};

/// Stands for the tenant's name in `shell.env` and in a worker's arguments. A shell script in an
/// older policy that spells it so gets the same from its variable.
const NAME_PLACEHOLDER: &str = "${PLAYGROUND_TENANT}";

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
        let record = dir.kept_record()?;
        if record.phase == Phase::Suspended {
            return Err(HostingError::Suspended(name.clone()));
        }
        if record.phase == Phase::Paused {
            return Err(HostingError::Paused(name.clone()));
        }
        Self::of(dir, record, fallback)
    }

    /// Whether or not the tenant may run.
    pub(in crate::hosting) fn of(
        dir: TenantDir,
        record: TenantRecord,
        fallback: Option<&str>,
    ) -> Result<Self, HostingError> {
        let mut policy = hosting_policy(record.policy.as_deref().or(fallback))?;
        let holds_state = |grant: &&PathBuf| ambient::contains(grant, dir.hosting.whole_state());
        if let Some(grant) = policy.shell.write.iter().find(holds_state) {
            return Err(HostingError::StateInGrant(grant.clone()));
        }
        let arguments = match &mut policy.tenant.worker {
            Some(Worker::Command(command) | Worker::Http { command, .. }) => &mut command[..],
            Some(Worker::Url { .. }) | None => &mut [],
        };
        for text in policy.shell.env.values_mut().chain(arguments) {
            *text = text.replace(NAME_PLACEHOLDER, dir.name.as_str());
        }
        Ok(Self { policy, fallback: fallback.map(str::to_owned), dir, record })
    }

    /// It changes with any setting, and with no comment or layout.
    pub(in crate::hosting) fn policy_digest(&self) -> Result<String, HostingError> {
        let own = || blake3::hash(self.policy.to_toml().as_bytes()).to_string();
        Ok(self.dir.sent_policy_digest()?.unwrap_or_else(own))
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

/// Checks the policy, and gives a name that finds it again from any directory.
pub(crate) fn lasting_name(chosen: &str) -> Result<String, HostingError> {
    let is_shipped = hosting_policy(Some(chosen))?.sources().is_empty();
    if is_shipped || Path::new(chosen).starts_with("~") {
        return Ok(chosen.to_owned());
    }
    let absolute = std::path::absolute(chosen).ok();
    let absolute = absolute.and_then(|path| path.into_os_string().into_string().ok());
    absolute.ok_or_else(|| HostingError::PolicyPath(chosen.into()))
}

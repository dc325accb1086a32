//! A tenant's state, and the reason for it.

use super::config::TenantConfig;
use super::database::{DatabaseError, Tenant};
use super::error::HostingError;
use super::inspection::{Detail, Ending, Inspection, LogPart, LogPosition};
use super::lifecycle::Tenants;
use super::name::TenantName;
use super::record::{Phase, TenantRecord};
use super::tenant_dir::TenantDir;
use crate::policy::{Policy, Worker};

pub(crate) struct TenantStatus {
    pub(crate) tenant: Tenant,
    /// Missing only if the folder was removed by hand.
    pub(crate) record: Option<TenantRecord>,
    /// `live`, `down`, `suspended` or `unreachable`.
    pub(crate) status: &'static str,
    /// One word for programs, and a sentence for people.
    pub(crate) reason: &'static str,
    pub(crate) cause: String,
    /// Its own, or else the gateway's.
    pub(crate) policy: String,
    /// What a restart would bring up to date: `policy`, `binary`.
    pub(crate) outdated: Vec<&'static str>,
    pub(crate) found: Inspection,
}

impl Tenants {
    pub(crate) fn list(&self, detail: Detail) -> Result<Vec<TenantStatus>, HostingError> {
        self.store.tenants()?.into_iter().map(|it| self.status_of(it, detail)).collect()
    }

    pub(crate) fn status(
        &self,
        name: &TenantName,
        detail: Detail,
    ) -> Result<TenantStatus, HostingError> {
        let tenant = self.store.tenant(name)?;
        self.status_of(tenant.ok_or_else(|| DatabaseError::Unknown(name.clone()))?, detail)
    }

    /// What the tenant's next start would run under.
    pub(crate) fn policy(&self, name: &TenantName) -> Result<Policy, HostingError> {
        let dir = TenantDir::new(&self.hosting, name);
        let record = dir.kept_record()?;
        Ok(TenantConfig::of(dir, record, self.hosting.gateway_policy()?.as_deref())?.policy)
    }

    /// The supervisor keeps a worker's log here, wherever the worker runs.
    pub(crate) fn read_log(
        &self,
        name: &TenantName,
        from: LogPosition,
    ) -> Result<LogPart, HostingError> {
        let (dir, backend) = self.find(name)?;
        let has_worker = self.policy(name).is_ok_and(|it| it.tenant.worker.is_some());
        if has_worker { dir.read_log(from) } else { backend.read_log(&dir, from) }
    }

    fn status_of(&self, tenant: Tenant, detail: Detail) -> Result<TenantStatus, HostingError> {
        let dir = TenantDir::new(&self.hosting, &tenant.name);
        let (record, fallback) = (dir.record()?, self.hosting.gateway_policy()?);
        let policy = record.as_ref().and_then(|it| it.policy.clone()).or(fallback.clone());
        let mut status = TenantStatus {
            status: "down",
            reason: "gone",
            cause: HostingError::Gone(tenant.name.clone()).to_string(),
            policy: policy.unwrap_or_else(|| "tenant".to_owned()),
            outdated: Vec::new(),
            found: Inspection::default(),
            record: record.clone(),
            tenant,
        };
        let Some(record) = record else { return Ok(status) };
        let is_suspended = status.tenant.suspended || record.phase == Phase::Suspended;
        match self.find(&dir.name).and_then(|(dir, backend)| backend.inspect(&dir, detail)) {
            Ok(found) => {
                status.found = Inspection { ending: dir.ending().or(found.ending), ..found };
                let is_paused = record.phase == Phase::Paused;
                status.explain(is_suspended, TenantConfig::of(dir, record, fallback.as_deref()));
                if is_paused {
                    status.reason = "paused";
                    status.cause = "it is a paused sandbox, or a snapshot".to_owned();
                }
            }
            Err(error) => {
                tracing::warn!("{}: {error}", dir.name);
                status.found.is_opaque = true;
                status.status = if is_suspended { "suspended" } else { "unreachable" };
                (status.reason, status.cause) = ("unreachable", error.to_string());
            }
        }
        Ok(status)
    }
}

impl TenantStatus {
    fn explain(&mut self, is_suspended: bool, config: Result<TenantConfig, HostingError>) {
        let Self { tenant: Tenant { name, last_used, .. }, found, outdated, .. } = self;
        let digest = config.as_ref().ok().and_then(|it| it.policy_digest().ok());
        if found.policy_digests.iter().any(|running| Some(running) != digest.as_ref()) {
            outdated.push("policy");
        }
        outdated.extend(found.has_old_binary.then_some("binary"));

        // A pod stays up when the provider or worker in it has failed.
        let has_failed = matches!(found.ending, Some(Ending::Crashed(_) | Ending::StartFailed(_)));
        let serves = found.is_live && !(found.is_opaque && has_failed);
        let worker = config.as_ref().map(|it| &it.policy.tenant.worker);
        (self.reason, self.cause) = match (worker, &found.ending) {
            _ if is_suspended && found.is_live => {
                ("suspended", format!("it still runs: repeat `playground user suspend {name}`"))
            }
            _ if is_suspended => ("suspended", "the operator has suspended it".to_owned()),
            (Err(error), _) => ("bad_policy", format!("its policy doesn't load: {error}")),
            _ if !outdated.is_empty() => {
                let what = outdated.join(" and ");
                let fix = format!("`playground user restart {name}` brings it up to date");
                ("stale", format!("it runs on an outdated {what}: {fix}"))
            }
            _ if serves => ("running", "it runs".to_owned()),
            (_, Some(Ending::StartFailed(cause))) => ("start_failed", cause.clone()),
            (Ok(Some(Worker::Url { url, .. })), _) => {
                ("external", format!("its worker is outside playground, at {url}"))
            }
            (_, Some(Ending::Crashed(cause))) => ("crashed", cause.clone()),
            (_, Some(Ending::Stopped)) => {
                ("stopped", "the operator has stopped it; its next call starts it".to_owned())
            }
            _ if last_used.is_none() => ("idle", "idle; its first call starts it".to_owned()),
            _ => ("idle", "idle; its next call starts it".to_owned()),
        };
        self.status = match (is_suspended, serves) {
            (true, _) => "suspended",
            (false, true) => "live",
            (false, false) => "down",
        };
    }
}

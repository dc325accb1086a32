//! What the commands that manage tenants share.

use crate::audit::{Caller, Event, Log};
use crate::cli::Common;
use crate::hosting::backends::{backend_of, local};
use crate::hosting::tenants::{Credential, HostingDir, ProcessKind, TenantName, Tenants};
use crate::policy::Policy;
use crate::provider::setup::Setup;
use crate::state::State;

/// The tenants of a state directory, and the log of what is done to them.
pub(super) struct Operator {
    pub(super) tenants: Tenants,
    audit: Log,
}

impl Operator {
    pub(super) fn open(common: &Common) -> anyhow::Result<Self> {
        let state = State::open(common.state().as_deref())?;
        Ok(Self {
            tenants: Tenants::open(HostingDir::open(state.path(), None)?, backend_of)?,
            audit: state.audit_log(&Policy::default())?,
        })
    }

    pub(super) fn record(&self, action: &'static str, name: &TenantName) {
        self.record_about(action, name, name.as_str());
    }

    pub(super) fn record_about(&self, action: &'static str, name: &TenantName, subject: &str) {
        self.audit.for_tenant(name.as_str()).record(Event::Change { action, subject, rule: None });
    }

    pub(super) fn record_credential(
        &self,
        action: &'static str,
        name: &TenantName,
        credential: &Credential,
    ) {
        Caller::sync_scope(Some(credential.caller()), || self.record(action, name));
    }

    pub(super) fn record_for_all(&self, action: &'static str, subject: &str) {
        self.audit.record(Event::Change { action, subject, rule: None });
    }
}

/// Makes this process one of the tenant's, for good. Call it before the second thread.
pub(in crate::cli) fn enter_tenant(common: &Common, name: &str) -> anyhow::Result<(Setup, State)> {
    let name: TenantName = name.parse()?;
    let operator = Operator::open(common)?;
    let hosting = &operator.tenants.hosting;
    let fallback = hosting.gateway_policy()?;
    let process = local::register(hosting, &name, fallback.as_deref(), ProcessKind::Operator)?;
    operator.record("tenant_opened", &name);
    // Its descriptors lead to every tenant's files.
    drop(operator);
    let (setup, lock) = process.enter()?;
    // `destroy` ends whoever holds it, and the kernel releases it with this process.
    std::mem::forget(lock);
    Ok((setup, State::open(Some(local::STATE.as_ref()))?))
}

/// What the tenant's next start would run under.
pub(in crate::cli) fn policy_of_tenant(common: &Common, name: &str) -> anyhow::Result<Policy> {
    Ok(Operator::open(common)?.tenants.policy(&name.parse()?)?)
}

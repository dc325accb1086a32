//! What the commands that manage tenants share.

use crate::audit::{Event, Log};
use crate::cli::Common;
use crate::hosting::backends::backend_of;
use crate::hosting::tenants::{HostingDir, TenantName, Tenants};
use crate::policy::Policy;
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
        let change = Event::Change { action, subject: name.as_str(), rule: None };
        self.audit.for_tenant(name.as_str()).record(change);
    }
}

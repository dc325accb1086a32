//! What the commands that manage tenants share.

use super::Common;
use crate::audit::{Event, Log};
use crate::hosting::backends::Tenants;
use crate::hosting::database::TenantName;
use crate::hosting::tenants::Hosting;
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
            tenants: Tenants::open(Hosting::open(state.path())?)?,
            audit: crate::audit::storage::open(&state, &Policy::default())?,
        })
    }

    pub(super) fn record(&self, action: &'static str, name: &TenantName) {
        let change = Event::Change { action, subject: name.as_str(), rule: None };
        self.audit.for_tenant(name.as_str()).record(change);
    }
}

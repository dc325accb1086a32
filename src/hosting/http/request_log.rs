//! The gateway's records in the audit log.

use std::net::SocketAddr;

use crate::audit::{Caller, Event, Log};
use crate::hosting::tenants::database::Identity;

#[derive(Clone)]
pub(crate) struct RequestLog(pub(crate) Log);

impl RequestLog {
    pub(crate) fn record(
        &self,
        identity: Option<&Identity>,
        peer: SocketAddr,
        action: &'static str,
        outcome: &'static str,
        detail: Option<&str>,
    ) {
        let peer = peer.to_string();
        let event = Event::Gateway { action, outcome, detail, peer: Some(&peer) };
        let Some(Identity { tenant, credential }) = identity else { return self.0.record(event) };
        let log = self.0.for_tenant(tenant.name.as_str());
        Caller::sync_scope(Some(credential.caller()), || log.record(event));
    }
}

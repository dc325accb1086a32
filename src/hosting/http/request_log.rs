//! The gateway's records in the audit log.

use std::net::SocketAddr;

use crate::audit::{Event, Log};
use crate::hosting::tenants::TenantName;

#[derive(Clone)]
pub(crate) struct RequestLog(pub(crate) Log);

impl RequestLog {
    pub(crate) fn record(
        &self,
        tenant: Option<&TenantName>,
        peer: SocketAddr,
        action: &'static str,
        outcome: &'static str,
        detail: Option<&str>,
    ) {
        let log = tenant.map_or_else(|| self.0.clone(), |name| self.0.for_tenant(name.as_str()));
        log.record(Event::Gateway { action, outcome, detail, peer: Some(&peer.to_string()) });
    }
}

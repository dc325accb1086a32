//! Who hears of a connection. No URL or header is passed on: that is where secrets travel.

use std::net::SocketAddr;

use super::refusal::{Failure, Refusal};
use crate::audit::{Event, Log};
use crate::policy::hosts::Target;

pub(crate) struct Reporter {
    pub(crate) audit: Log,
    /// Tells the session's user of a failure, which clients such as curl show only as a number.
    pub(crate) notify: Box<dyn Fn(&Failure) + Send + Sync>,
}

impl Reporter {
    pub(super) fn connected(&self, target: &Target, address: SocketAddr, credentials: &[&str]) {
        self.audit.record(Event::Connection {
            host: &target.host.to_string(),
            port: target.port,
            address: Some(address),
            credential: (!credentials.is_empty()).then(|| credentials.join(",")).as_deref(),
        });
    }

    pub(super) fn failed(&self, target: Option<&Target>, failure: &Failure) {
        self.audit.record(Event::Refusal {
            reason: reason(failure),
            subject: &target.map(Target::to_string).unwrap_or_default(),
            rule: Some(&failure.to_string()),
        });
        (self.notify)(failure);
    }
}

fn reason(failure: &Failure) -> &'static str {
    match failure {
        Failure::Refused(Refusal::NotAllowed(_)) => "host_not_allowed",
        Failure::Refused(Refusal::NotPublic { .. }) => "address_not_public",
        Failure::Refused(Refusal::BadHost(_) | Refusal::NotForAProxy) => "bad_request",
        Failure::Refused(Refusal::ForeignHost(_) | Refusal::Cleartext { .. } | Refusal::Trace) => {
            "credential_withheld"
        }
        Failure::Refused(Refusal::TooManyConnections(_)) => "limit",
        Failure::Tls { .. } => "origin_not_verified",
        Failure::Resolve { .. }
        | Failure::Connect { .. }
        | Failure::Upstream { .. }
        | Failure::Http { .. } => "unreachable",
    }
}

//! Reports connections to the audit log, and failures to the session too.
//! No URL or header is passed on: that is where secrets travel.

use std::fmt::Display;
use std::net::SocketAddr;

use super::error::{ProxyError, Refusal};
use crate::audit::{Event, Log};
use crate::policy::hosts::Target;

pub(crate) struct Reporter {
    pub(crate) audit: Log,
    /// Tells the session's user of a failure, which clients such as curl show only as a number.
    pub(crate) notify: Box<dyn Fn(String) + Send + Sync>,
    /// For `policy suggest`: takes each host and port that the policy keeps from the session.
    pub(crate) observe: Option<Box<dyn Fn(String) + Send + Sync>>,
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

    pub(super) fn failed(&self, subject: impl Display, failure: &ProxyError) {
        self.audit.record(Event::Refusal {
            reason: reason(failure),
            subject: &subject.to_string(),
            rule: Some(&failure.to_string()),
        });
        match (&self.observe, failure) {
            (Some(observe), ProxyError::Refused(Refusal::NotAllowed(_)) | ProxyError::Rule(_)) => {
                observe(subject.to_string());
            }
            (Some(observe), ProxyError::Refused(Refusal::NotPublic { address, .. })) => {
                observe(Target::from(*address).to_string());
            }
            _ => {}
        }
        (self.notify)(failure.note());
    }
}

fn reason(failure: &ProxyError) -> &'static str {
    match failure {
        ProxyError::Refused(Refusal::NotAllowed(_) | Refusal::NameNotAllowed(_)) => {
            "host_not_allowed"
        }
        ProxyError::Refused(Refusal::Narrowed(_)) => "host_not_allowed",
        ProxyError::Refused(Refusal::Unanswered { .. }) => "host_not_answered",
        ProxyError::Refused(Refusal::Denied(_)) => "host_denied",
        ProxyError::Refused(Refusal::NotPublic { .. }) => "address_not_public",
        ProxyError::Refused(Refusal::BadHost(_) | Refusal::NotForAProxy) => "bad_request",
        ProxyError::Refused(
            Refusal::ForeignHost(_) | Refusal::Cleartext { .. } | Refusal::Trace,
        ) => "credential_withheld",
        ProxyError::Refused(Refusal::TooManyConnections(_)) => "limit",
        ProxyError::Rule(_) => "request_not_allowed",
        ProxyError::Tls { .. } => "origin_not_verified",
        ProxyError::Refused(Refusal::NeedsProxyVariables { .. })
        | ProxyError::Resolve { .. }
        | ProxyError::Connect { .. }
        | ProxyError::Upstream { .. }
        | ProxyError::Http { .. } => "unreachable",
    }
}

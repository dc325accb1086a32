//! What the connections of all sessions share.

use super::asked::AskedHosts;
use super::authority::CertificateAuthority;
use super::connector::Connector;
use super::credentials::Secret;
use super::rules::RuledAddresses;
use crate::policy::hosts::{HostPattern, Target};
use crate::policy::narrowing::Narrowing;
use crate::policy::request_rule::RequestRule;

pub(crate) struct Proxy {
    pub(super) allow: Vec<HostPattern>,
    pub(super) connector: Connector,
    pub(super) secrets: Vec<Secret>,
    pub(super) rules: Vec<RequestRule>,
    pub(super) ruled_addresses: RuledAddresses,
    pub(crate) authority: CertificateAuthority,
}

impl Proxy {
    pub(crate) fn asked(&self) -> &AskedHosts {
        &self.connector.asked
    }

    /// For the connections and requests that follow. A tunnel that is open stays so.
    pub(crate) fn narrow(&self, to: Narrowing) {
        *self.connector.narrowing.lock() = to;
    }

    /// Whether the proxy must see each request to `target`, which therefore gets no tunnel.
    pub(super) fn reads(&self, target: &Target) -> bool {
        self.secrets.iter().any(|secret| secret.is_for(target))
            || self.rules.iter().any(|rule| rule.is_for(target))
    }
}

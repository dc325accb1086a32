//! What the connections of all sessions share.

use std::net::SocketAddr;

use super::authority::CertificateAuthority;
use super::client::TlsClient;
use super::connector::Connector;
use super::credentials::Secret;
use crate::policy::hosts::{HostPattern, Target};

pub(crate) struct Proxy {
    pub(super) allow: Vec<HostPattern>,
    pub(super) connector: Connector,
    /// For the origins that are sent a secret. Other TLS passes through unread.
    pub(super) tls: TlsClient,
    pub(super) secrets: Vec<Secret>,
    pub(crate) authority: CertificateAuthority,
}

/// What a listener inside a session stands for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ListenerKind {
    /// The port that `HTTP_PROXY` names.
    Proxy,
    /// This listed address on the host's loopback.
    Loopback(SocketAddr),
}

impl Proxy {
    pub(super) fn has_secret_for(&self, target: &Target) -> bool {
        self.secrets.iter().any(|secret| secret.is_for(target))
    }
}

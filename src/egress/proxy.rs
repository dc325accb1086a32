//! What the connections of all sessions share.

use super::authority::CertificateAuthority;
use super::connector::Connector;
use super::credentials::Secret;
use crate::policy::hosts::{HostPattern, Target};

pub(crate) struct Proxy {
    pub(super) allow: Vec<HostPattern>,
    pub(super) connector: Connector,
    pub(super) secrets: Vec<Secret>,
    pub(crate) authority: CertificateAuthority,
}

impl Proxy {
    pub(super) fn has_secret_for(&self, target: &Target) -> bool {
        self.secrets.iter().any(|secret| secret.is_for(target))
    }
}

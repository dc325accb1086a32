//! What the egress proxy takes from the host.

use std::sync::Arc;

use hyper_util::client::proxy::matcher::Matcher;
use rustls::pki_types::CertificateDer;

use crate::egress::{Fetcher, Guard, System, Trust};
use crate::policy::hosts::HostPattern;

/// What the C library reads to resolve a name: its settings, and its `nss` modules.
pub(crate) const RESOLVER_PATHS: [&str; 10] = [
    "/etc/resolv.conf",
    "/etc/hosts",
    "/etc/host.conf",
    "/etc/gai.conf",
    "/etc/nsswitch.conf",
    "/etc/ld.so.cache",
    "/lib",
    "/lib64",
    "/usr/lib",
    "/usr/lib64",
];

/// A client for any public host, and for the private addresses that `listed` spells out.
pub(crate) fn fetcher(listed: &[HostPattern]) -> Fetcher {
    Fetcher::new(guard(listed), Trust::new(&authorities()))
}

fn guard(listed: &[HostPattern]) -> Guard {
    Guard::new(Arc::new(System), listed.to_vec(), Matcher::from_env())
}

/// The host's certificate authorities, or those of `SSL_CERT_FILE` and `SSL_CERT_DIR`.
fn authorities() -> Vec<CertificateDer<'static>> {
    let found = rustls_native_certs::load_native_certs();
    for error in found.errors {
        tracing::warn!(%error, "some of the host's certificate authorities can't be read");
    }
    found.certs
}

//! What the proxy, and the gateway's own client, take from the host: the resolver's files, the
//! certificate authorities, and the variables that hold secrets or name another proxy.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;

use hyper_util::client::proxy::matcher::Matcher;
use rustls::pki_types::CertificateDer;

use super::authority::CertificateAuthority;
use super::client::TlsClient;
use super::connector::Connector;
use super::credentials::{Secret, SecretError};
use super::transport::HostTransport;
use super::{Fetcher, Proxy};
use crate::policy::hosts::HostPattern;
use crate::policy::{Credential, Network};

const RESOLV_CONF: &str = "/etc/resolv.conf";
const RESOLVER_FILES: [&str; 5] =
    [RESOLV_CONF, "/etc/hosts", "/etc/host.conf", "/etc/gai.conf", "/etc/nsswitch.conf"];

/// Reads the secrets, so call it only in the proxy's own process: a fork would copy them.
pub(crate) fn proxy(
    network: &Network,
    authorities: &[CertificateDer<'static>],
    authority: CertificateAuthority,
) -> Result<Proxy, SecretError> {
    let secret = |Credential { host, env, .. }: &Credential| {
        let value = std::env::var_os(env).unwrap_or_default();
        Secret::new(host.clone(), env, value.as_encoded_bytes())
    };
    Ok(Proxy {
        allow: network.allow.clone(),
        connector: connector(&network.allow, authorities).asking_for(&network.ask),
        secrets: network.credentials.iter().map(secret).collect::<Result<_, _>>()?,
        rules: network.rules.clone(),
        ruled_addresses: Default::default(),
        authority,
    })
}

/// What the C library reads to resolve a name.
#[expect(clippy::disallowed_methods, reason = "fixed paths, opened for Landlock to allow them")]
pub(crate) fn resolver_files() -> Vec<OwnedFd> {
    // A network manager keeps the real file in a folder of its own, and replaces it there.
    let real = Path::new(RESOLV_CONF).canonicalize().unwrap_or_default();
    let managed = real.parent().filter(|folder| folder.starts_with("/run/") && *folder != "/run");
    let paths = RESOLVER_FILES.iter().map(Path::new).chain(managed);
    paths.filter_map(|path| Some(File::open(path).ok()?.into())).collect()
}

/// A client for any public host, and for the private addresses that `listed` spells out.
pub(crate) fn fetcher(listed: &[HostPattern]) -> Fetcher {
    Fetcher::new(connector(listed, &authorities()))
}

fn connector(listed: &[HostPattern], authorities: &[CertificateDer<'static>]) -> Connector {
    let tls = TlsClient::new(authorities);
    Connector::new(Arc::new(HostTransport), listed.to_vec(), Matcher::from_env(), tls)
}

/// The host's certificate authorities, or those of `SSL_CERT_FILE` and `SSL_CERT_DIR`.
pub(crate) fn authorities() -> Vec<CertificateDer<'static>> {
    let found = rustls_native_certs::load_native_certs();
    for error in found.errors {
        tracing::warn!(%error, "some of the host's certificate authorities can't be read");
    }
    found.certs
}

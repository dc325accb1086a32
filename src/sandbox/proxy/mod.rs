//! What the egress proxy, and the gateway's own client, take from the host.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

mod process;
mod service;

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;

use hyper_util::client::proxy::matcher::Matcher;
use rustls::pki_types::CertificateDer;

use crate::egress::{Fetcher, Guard, System, Trust};
use crate::policy::hosts::HostPattern;
use crate::sandbox::{Role, SandboxError, confine_self};

pub(crate) use process::start;

const RESOLV_CONF: &str = "/etc/resolv.conf";
const RESOLVER_FILES: [&str; 5] =
    [RESOLV_CONF, "/etc/hosts", "/etc/host.conf", "/etc/gai.conf", "/etc/nsswitch.conf"];

/// Leaves this process the network, what resolving a name takes, its audit folder, and the
/// descriptors that it holds. Call it before the second thread.
pub(crate) fn confine_to_dialling(audit: Option<OwnedFd>) -> Result<(), SandboxError> {
    let resolver = resolver_files();
    confine_self(&Role {
        read: resolver.iter().map(AsFd::as_fd).collect(),
        write: audit.iter().map(AsFd::as_fd).collect(),
        dials: true,
        ..Role::default()
    })
}

/// What the C library reads to resolve a name.
fn resolver_files() -> Vec<OwnedFd> {
    // A network manager keeps the real file in a folder of its own, and replaces it there.
    let real = Path::new(RESOLV_CONF).canonicalize().unwrap_or_default();
    let managed = real.parent().filter(|folder| folder.starts_with("/run/") && *folder != "/run");
    let paths = RESOLVER_FILES.iter().map(Path::new).chain(managed);
    paths.filter_map(|path| Some(File::open(path).ok()?.into())).collect()
}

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

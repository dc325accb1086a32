//! What a session is given, so that its programs find and trust the proxy with no set-up.

use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::CertificateDer;

use super::credentials::placeholder;
use crate::policy::Network;
use crate::policy::hosts::HostPattern;

/// Below the ephemeral range, and no well-known server's default.
const PROXY_PORT: u16 = 31280;

/// Also where resolvers ask that read no settings.
pub(crate) const DNS_SERVER: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 53);

const BUNDLE: &str = "/etc/playground/ca-bundle.pem";
const JAVA_STORE: &str = "/etc/playground/ca-bundle.jks";
const RESOLVER: &str = "/etc/resolv.conf";
const NAME_SERVICES: &str = "/etc/nsswitch.conf";
/// The paths of [`files`].
pub(crate) const SESSION_FILES: [&str; 4] = [BUNDLE, JAVA_STORE, RESOLVER, NAME_SERVICES];

/// Programs disagree about the case: curl reads only the lower for plain HTTP.
const PROXY_VARIABLES: [&str; 4] = ["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"];
const NO_PROXY_VARIABLES: [&str; 2] = ["no_proxy", "NO_PROXY"];
const NO_PROXY: &str = "localhost,127.0.0.1,::1,0.0.0.0,127.0.0.0/8";

const BUNDLE_VARIABLES: [&str; 8] = [
    "SSL_CERT_FILE", // OpenSSL, Go, Ruby and rustls
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
];

/// The addresses to listen on inside each session. The first is the proxy's.
pub(crate) fn listeners(network: &Network) -> Vec<SocketAddr> {
    let mut listed: Vec<_> = network.reachable().filter_map(HostPattern::loopback).collect();
    listed.sort_unstable();
    listed.dedup();
    [proxy_address(network)].into_iter().chain(listed).collect()
}

pub(crate) fn variables(network: &Network) -> Vec<(String, String)> {
    let proxy = proxy_address(network);
    let url = format!("http://{proxy}");
    let java = java_options(proxy);
    let fixed = PROXY_VARIABLES
        .map(|name| (name, url.as_str()))
        .into_iter()
        .chain(NO_PROXY_VARIABLES.map(|name| (name, NO_PROXY)))
        .chain(BUNDLE_VARIABLES.map(|name| (name, BUNDLE)))
        .chain([("NODE_USE_ENV_PROXY", "1"), ("JAVA_TOOL_OPTIONS", &java)])
        .map(|(name, value)| (name.to_owned(), value.to_owned()));
    let placeholders = network
        .credentials
        .iter()
        .map(|credential| (credential.env.clone(), placeholder(&credential.env)));
    fixed.chain(placeholders).collect()
}

/// The files that [`variables`] name, and the C library's settings for the session's own DNS
/// server, by their paths in the session.
pub(crate) fn files(authorities: &[CertificateDer<'_>]) -> Vec<(&'static str, Vec<u8>)> {
    vec![
        (BUNDLE, pem_bundle(authorities)),
        (JAVA_STORE, java_store(authorities)),
        (RESOLVER, format!("nameserver {}\n", DNS_SERVER.ip()).into_bytes()),
        (NAME_SERVICES, b"passwd: files\ngroup: files\nhosts: files dns\n".to_vec()),
    ]
}

fn proxy_address(network: &Network) -> SocketAddr {
    let listed = network.reachable().filter_map(HostPattern::loopback);
    let taken: Vec<_> =
        listed.map(|address| address.port()).chain(network.publish.iter().copied()).collect();
    let port = (PROXY_PORT..=u16::MAX).find(|port| !taken.contains(port));
    (Ipv4Addr::LOCALHOST, port.unwrap_or(PROXY_PORT)).into()
}

/// Java reads none of the usual variables. It leaves loopback unproxied by itself.
fn java_options(proxy: SocketAddr) -> String {
    let (host, port) = (proxy.ip(), proxy.port());
    format!(
        "-Dhttp.proxyHost={host} -Dhttp.proxyPort={port} \
         -Dhttps.proxyHost={host} -Dhttps.proxyPort={port} \
         -Djavax.net.ssl.trustStore={JAVA_STORE} \
         -Daether.connector.http.useSystemProperties=true"
    )
}

fn pem_bundle(certificates: &[CertificateDer<'_>]) -> Vec<u8> {
    /// Makes the 64 characters of a PEM line.
    const LINE: usize = 48;
    let mut pem = String::new();
    for certificate in certificates {
        pem.push_str("-----BEGIN CERTIFICATE-----\n");
        for line in certificate.chunks(LINE) {
            BASE64_STANDARD.encode_string(line, &mut pem);
            pem.push('\n');
        }
        pem.push_str("-----END CERTIFICATE-----\n");
    }
    pem.into_bytes()
}

/// A JKS key store of trusted certificates. It ends without the format's keyed digest, which
/// Java reads only when it is given a password.
fn java_store(certificates: &[CertificateDer<'_>]) -> Vec<u8> {
    const MAGIC: u32 = 0xFEED_FEED;
    const VERSION: u32 = 2;
    const TRUSTED_CERTIFICATE: u32 = 2;
    const CREATED: u64 = 0;
    let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();

    let mut store = [MAGIC, VERSION, certificates.len() as u32].map(u32::to_be_bytes).concat();
    for (index, certificate) in certificates.iter().enumerate() {
        store.extend(TRUSTED_CERTIFICATE.to_be_bytes());
        store.extend(text(&format!("authority-{index}")));
        store.extend(CREATED.to_be_bytes());
        store.extend(text("X.509"));
        store.extend((certificate.len() as u32).to_be_bytes());
        store.extend(certificate.iter());
    }
    store
}

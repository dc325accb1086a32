//! The keys of the link to one pod.
//!
//! Each Job gets two new keys, and each end trusts the other's certificate and nothing else. So a
//! pod's key is good for nothing but being that pod, and an address that has passed to another
//! tenant's pod fails the handshake.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer, ServerName};
use rustls::server::WebPkiClientVerifier;
use rustls::version::TLS13;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};

use super::cluster::text;
use super::frames;
use crate::egress::cryptography;

/// network.yaml opens this port to the gateway.
pub(super) const PORT: u16 = 8378;

/// A Secret's entries, in DER.
const POD_KEY: &str = "pod.key";
const POD_CERTIFICATE: &str = "pod.crt";
const GATEWAY_KEY: &str = "gateway.key";
const GATEWAY_CERTIFICATE: &str = "gateway.crt";
pub(super) const FOR_THE_POD: [&str; 3] = [POD_KEY, POD_CERTIFICATE, GATEWAY_CERTIFICATE];

/// A pod that has gone may answer nothing at all.
const CONNECT_WAIT: Duration = Duration::from_secs(2);
const HANDSHAKE_WAIT: Duration = Duration::from_secs(10);
/// A node that fails closes no connection. These find that out within a minute.
const PROBE_EVERY: Duration = Duration::from_secs(10);
const PROBES: u32 = 3;

pub(super) type PodStream = TlsStream<TcpStream>;

/// The `data` of a new Secret.
pub(super) fn generate() -> io::Result<Value> {
    let make = |name: &str| rcgen::generate_simple_self_signed([name.to_owned()]);
    let pod = make("pod").map_err(io::Error::other)?;
    let gateway = make("gateway").map_err(io::Error::other)?;
    Ok(json!({
        POD_KEY: STANDARD.encode(pod.signing_key.serialize_der()),
        POD_CERTIFICATE: STANDARD.encode(pod.cert.der()),
        GATEWAY_KEY: STANDARD.encode(gateway.signing_key.serialize_der()),
        GATEWAY_CERTIFICATE: STANDARD.encode(gateway.cert.der()),
    }))
}

/// Where a pod is, and how to prove ourselves to it.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct PodAccess {
    pub(super) address: IpAddr,
    pod_certificate: String,
    certificate: String,
    key: String,
}

impl PodAccess {
    pub(super) fn new(address: IpAddr, secret: &Value) -> Self {
        let [pod_certificate, certificate, key] =
            [POD_CERTIFICATE, GATEWAY_CERTIFICATE, GATEWAY_KEY]
                .map(|entry| text(&secret["data"][entry]).to_owned());
        Self { address, pod_certificate, certificate, key }
    }

    /// The pod stays up for as long as the link does.
    pub(super) async fn dial(&self) -> io::Result<PodStream> {
        let der = |entry| STANDARD.decode(entry).map_err(io::Error::other);
        let config = ClientConfig::builder_with_provider(cryptography())
            .with_protocol_versions(&[&TLS13])
            .map_err(io::Error::other)?
            .with_root_certificates(only(der(&self.pod_certificate)?)?)
            .with_client_auth_cert(vec![der(&self.certificate)?.into()], key(der(&self.key)?))
            .map_err(io::Error::other)?;
        let stream = timeout(CONNECT_WAIT, TcpStream::connect((self.address, PORT))).await??;
        let greeted = async {
            let name = ServerName::try_from("pod").map_err(io::Error::other)?;
            let connector = TlsConnector::from(Arc::new(config));
            let mut link = connector.connect(name, tuned(stream)?).await?.into();
            frames::await_greeting(&mut link).await.map(|()| link)
        };
        timeout(HANDSHAKE_WAIT, greeted).await?
    }
}

/// The pod's side.
#[derive(Clone)]
pub(super) struct PodAcceptor(TlsAcceptor);

impl PodAcceptor {
    /// `entry` reads one file of the mounted Secret.
    pub(super) fn new(entry: impl Fn(&str) -> io::Result<Vec<u8>>) -> io::Result<Self> {
        let gateway = only(entry(GATEWAY_CERTIFICATE)?)?;
        let verifier = WebPkiClientVerifier::builder_with_provider(gateway, cryptography());
        let mut config = ServerConfig::builder_with_provider(cryptography())
            .with_protocol_versions(&[&TLS13])
            .map_err(io::Error::other)?
            .with_client_cert_verifier(verifier.build().map_err(io::Error::other)?)
            .with_single_cert(vec![entry(POD_CERTIFICATE)?.into()], key(entry(POD_KEY)?))
            .map_err(io::Error::other)?;
        config.send_tls13_tickets = 0;
        Ok(Self(Arc::new(config).into()))
    }

    pub(super) async fn accept(self, stream: TcpStream) -> io::Result<PodStream> {
        Ok(timeout(HANDSHAKE_WAIT, self.0.accept(tuned(stream)?)).await??.into())
    }
}

fn only(certificate: Vec<u8>) -> io::Result<Arc<RootCertStore>> {
    let mut trusted = RootCertStore::empty();
    trusted.add(CertificateDer::from(certificate)).map_err(io::Error::other)?;
    Ok(Arc::new(trusted))
}

fn key(der: Vec<u8>) -> PrivateKeyDer<'static> {
    PrivatePkcs8KeyDer::from(der).into()
}

fn tuned(stream: TcpStream) -> io::Result<TcpStream> {
    use rustix::net::sockopt;
    stream.set_nodelay(true)?;
    sockopt::set_socket_keepalive(&stream, true)?;
    sockopt::set_tcp_keepidle(&stream, PROBE_EVERY)?;
    sockopt::set_tcp_keepintvl(&stream, PROBE_EVERY)?;
    sockopt::set_tcp_keepcnt(&stream, PROBES)?;
    // Probes are sent only while nothing waits to be acknowledged.
    #[cfg(target_os = "linux")]
    sockopt::set_tcp_user_timeout(&stream, 60_000)?;
    Ok(stream)
}

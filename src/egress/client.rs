//! The client's side of TLS and HTTP/1.1.

use std::error::Error;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use hyper::body::Body;
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper_util::rt::TokioIo;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio_rustls::TlsConnector;

use super::error::ProxyError;
use super::transport::{Stream, within};
use crate::policy::hosts::{Host, Target};

pub(super) const HANDSHAKE_TIME: Duration = Duration::from_secs(20);
pub(super) const ALPN_HTTP1: &[u8] = b"http/1.1";

#[expect(deprecated, reason = "for lack of post-quantum key exchange; see docs/network.md")]
pub(crate) fn cryptography() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// The authorities that an origin's certificate must chain to.
pub(crate) struct TlsClient(TlsConnector);

impl TlsClient {
    pub(crate) fn new(authorities: &[CertificateDer<'static>]) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(authorities.iter().cloned());
        let mut config = ClientConfig::builder_with_provider(cryptography())
            .with_safe_default_protocol_versions()
            .expect("ring supports the default versions of TLS")
            .with_root_certificates(roots)
            .with_no_client_auth();
        config.alpn_protocols = vec![ALPN_HTTP1.to_vec()];
        Self(Arc::new(config).into())
    }

    /// Succeeds only if the other end proves that it is `target`.
    pub(super) async fn secure(
        &self,
        stream: Stream,
        target: &Target,
    ) -> Result<Stream, ProxyError> {
        let verified = async {
            let name = match &target.host {
                Host::Name(name) => ServerName::try_from(name.clone()).map_err(io::Error::other)?,
                Host::Address(ip) => ServerName::from(*ip),
            };
            self.0.connect(name, stream).await
        };
        match within(HANDSHAKE_TIME, verified).await {
            Ok(stream) => Ok(Box::new(stream)),
            Err(cause) => Err(ProxyError::Tls { target: target.clone(), cause }),
        }
    }
}

/// Starts HTTP on `stream`, which closes once the sender and its last response are dropped.
pub(super) async fn handshake<B>(stream: Stream) -> hyper::Result<SendRequest<B>>
where
    B: Body<Data: Send, Error: Into<Box<dyn Error + Send + Sync>>> + Send + 'static,
{
    let (sender, connection) = Builder::new()
        .preserve_header_case(true)
        .title_case_headers(true)
        .handshake(TokioIo::new(stream))
        .await?;
    tokio::spawn(connection.with_upgrades());
    Ok(sender)
}

//! One GET of a URL that a stranger chose: an unauthenticated client, or a registry.

use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, HOST, USER_AGENT};
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode};
use http_body_util::{BodyExt, Empty, LengthLimitError, Limited};
use hyper::body::Incoming;
use url::{Position, Url};

use super::client::handshake;
use super::connector::Connector;
use super::error::{ProxyError, Refusal};
use super::upstream::Traffic;
use crate::policy::hosts::Target;

const FETCH_TIME: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub(crate) enum FetchError {
    #[error("only an https:// URL with a valid host and no login can be fetched")]
    Url,
    #[error(transparent)]
    Failed(#[from] ProxyError),
    #[error("the server answered {0}, and only 200 is accepted")]
    Status(StatusCode),
    #[error("the document is larger than {0} bytes")]
    TooLarge(usize),
    #[error("the document broke off")]
    Incomplete,
    #[error("the document did not arrive within {FETCH_TIME:?}")]
    TimedOut,
}

impl FetchError {
    /// The address that was refused for being private.
    pub(crate) fn private_address(&self) -> Option<SocketAddr> {
        match self {
            Self::Failed(ProxyError::Refused(Refusal::NotPublic { address, .. })) => Some(*address),
            _ => None,
        }
    }
}

/// Fetches from addresses that the [`Connector`] permits.
pub(crate) struct Fetcher {
    connector: Connector,
}

impl Fetcher {
    pub(crate) fn new(connector: Connector) -> Self {
        Self { connector }
    }

    /// The whole of a 200 answer. A redirect is never followed.
    pub(crate) async fn get(
        &self,
        url: &Url,
        max_bytes: usize,
    ) -> Result<Response<Bytes>, FetchError> {
        tokio::time::timeout(FETCH_TIME, self.get_untimed(url, max_bytes))
            .await
            .unwrap_or(Err(FetchError::TimedOut))
    }

    async fn get_untimed(
        &self,
        url: &Url,
        max_bytes: usize,
    ) -> Result<Response<Bytes>, FetchError> {
        if url.scheme() != "https" {
            return Err(FetchError::Url);
        }
        let headers = [(ACCEPT, HeaderValue::from_static("application/json"))];
        let (head, body) = self.send(url, headers.into_iter().collect()).await?.into_parts();
        if head.status != StatusCode::OK {
            return Err(FetchError::Status(head.status));
        }
        match Limited::new(body, max_bytes).collect().await {
            Ok(body) => Ok(Response::from_parts(head, body.to_bytes())),
            Err(error) if error.is::<LengthLimitError>() => Err(FetchError::TooLarge(max_bytes)),
            Err(_) => Err(FetchError::Incomplete),
        }
    }

    /// Any answer, with its body unread and no limit on the time. Only `http` goes without TLS.
    pub(crate) async fn send(
        &self,
        url: &Url,
        headers: HeaderMap,
    ) -> Result<Response<Incoming>, FetchError> {
        let is_plain = url.scheme() == "http";
        let authority = &url[Position::BeforeUsername..Position::AfterPort];
        let target = Target::parse(authority, if is_plain { 80 } else { 443 });
        let target = target.map_err(|_| FetchError::Url)?;
        let mut request = Request::get(&url[Position::BeforePath..Position::AfterQuery])
            .header(HOST, authority)
            .header(USER_AGENT, concat!("playground/", env!("CARGO_PKG_VERSION")))
            .body(Empty::<Bytes>::new())
            .map_err(|_| FetchError::Url)?;
        request.headers_mut().extend(headers);

        let mut stream = self.connector.connect(&target, Traffic::Tunnel).await?.stream;
        if !is_plain {
            stream = self.connector.tls.secure(stream, &target).await?;
        }
        let response = async { handshake(stream).await?.send_request(request).await }.await;
        Ok(response.map_err(|cause| ProxyError::Http { target, cause })?)
    }
}

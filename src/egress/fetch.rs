//! One bounded HTTPS GET of a URL that an unauthenticated client chose.

use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, HOST, USER_AGENT};
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Empty, LengthLimitError, Limited};
use url::{Position, Url};

use super::client::handshake;
use super::connector::Connector;
use super::error::ProxyError;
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

/// Fetches JSON documents from addresses that the [`Connector`] permits.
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
        let authority = &url[Position::BeforeUsername..Position::AfterPort];
        let target = Target::parse(authority, 443).ok();
        let target = target.filter(|_| url.scheme() == "https").ok_or(FetchError::Url)?;
        let request = Request::get(&url[Position::BeforePath..Position::AfterQuery])
            .header(HOST, authority)
            .header(ACCEPT, "application/json")
            .header(USER_AGENT, concat!("playground/", env!("CARGO_PKG_VERSION")))
            .body(Empty::<Bytes>::new())
            .map_err(|_| FetchError::Url)?;

        let connection = self.connector.connect(&target, Traffic::Tunnel).await?;
        let stream = self.connector.tls.secure(connection.stream, &target).await?;
        let response = async { handshake(stream).await?.send_request(request).await }.await;
        let (head, body) =
            response.map_err(|cause| ProxyError::Http { target, cause })?.into_parts();
        if head.status != StatusCode::OK {
            return Err(FetchError::Status(head.status));
        }
        match Limited::new(body, max_bytes).collect().await {
            Ok(body) => Ok(Response::from_parts(head, body.to_bytes())),
            Err(error) if error.is::<LengthLimitError>() => Err(FetchError::TooLarge(max_bytes)),
            Err(_) => Err(FetchError::Incomplete),
        }
    }
}

//! A client for a worker that serves MCP by Streamable HTTP on loopback.
//!
//! Each request is made afresh here. Nothing of a tenant's client, least of all its token, is in it.

use std::error::Error;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::pin::pin;
use std::sync::OnceLock;

use bytes::Bytes;
use futures_util::StreamExt;
use http::{HeaderMap, HeaderValue, Method, Request, StatusCode, Uri, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::rt::TokioIo;
use rmcp::transport::common::http_header::{HEADER_MCP_PROTOCOL_VERSION, HEADER_SESSION_ID};
use sse_stream::SseStream;
use tokio::net::TcpStream;
use tokio_util::task::AbortOnDropHandle;
use url::{Host, Position, Url};

use super::origin::is_loopback;
use crate::hosting::tenants::TenantName;

/// The largest message that is taken from a tenant's server.
pub(crate) const MAX_MESSAGE: usize = 32 << 20;

pub(crate) struct WorkerClient {
    pub(crate) addresses: Vec<SocketAddr>,
    target: Uri,
    headers: HeaderMap,
    session: OnceLock<HeaderValue>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum PostError {
    #[error("can't connect: {0}")]
    Connect(std::io::Error),
    #[error("it answered {0}")]
    Status(StatusCode),
    #[error(transparent)]
    Broken(#[from] Box<dyn Error + Send + Sync>),
}

impl PostError {
    /// It is down, has forgotten the session or wants another token. The request did not run.
    pub(crate) fn ends_the_session(&self) -> bool {
        let statuses = [StatusCode::BAD_REQUEST, StatusCode::UNAUTHORIZED, StatusCode::NOT_FOUND];
        match self {
            Self::Connect(_) => true,
            Self::Status(status) => statuses.contains(status),
            Self::Broken(_) => false,
        }
    }
}

impl WorkerClient {
    pub(crate) fn new(url: &str, bearer: Option<&str>, tenant: &TenantName) -> Option<Self> {
        let url = Url::parse(url).ok().filter(|it| it.scheme() == "http" && is_loopback(it))?;
        let hosts: Vec<IpAddr> = match url.host()? {
            Host::Domain(_) => vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()],
            Host::Ipv4(address) => vec![address.into()],
            Host::Ipv6(address) => vec![address.into()],
        };
        let port = url.port_or_known_default()?;
        let mut headers = HeaderMap::new();
        headers.insert(header::HOST, url[Position::BeforeHost..Position::AfterPort].parse().ok()?);
        headers.insert(header::ACCEPT, "application/json, text/event-stream".parse().ok()?);
        headers.insert(header::CONTENT_TYPE, "application/json".parse().ok()?);
        headers.insert("x-playground-tenant", tenant.to_string().parse().ok()?);
        if let Some(bearer) = bearer {
            headers.insert(header::AUTHORIZATION, format!("Bearer {bearer}").parse().ok()?);
        }
        Some(Self {
            addresses: hosts.into_iter().map(|host| (host, port).into()).collect(),
            target: url[Position::BeforePath..Position::AfterQuery].parse().ok()?,
            headers,
            session: OnceLock::new(),
        })
    }

    pub(crate) fn has_session(&self) -> bool {
        self.session.get().is_some()
    }

    /// Sends one message in the protocol revision `version`, and delivers all that come back.
    pub(crate) async fn exchange(
        &self,
        method: Method,
        version: Option<&str>,
        line: Vec<u8>,
        receive: impl Fn(&[u8]),
    ) -> Result<(), PostError> {
        let stream = TcpStream::connect(&self.addresses[..]).await.map_err(PostError::Connect)?;
        let _ = stream.set_nodelay(true);
        let handshake = hyper::client::conn::http1::handshake(TokioIo::new(stream));
        let (mut sender, connection) = handshake.await.map_err(Box::from)?;
        let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
        let response =
            sender.send_request(self.build(method, version, line)).await.map_err(Box::from)?;
        if !response.status().is_success() {
            return Err(PostError::Status(response.status()));
        }
        let (head, body) = response.into_parts();
        if let Some(session) = head.headers.get(HEADER_SESSION_ID) {
            let _ = self.session.set(session.clone());
        }
        let kind = head.headers.get(header::CONTENT_TYPE).map(HeaderValue::as_bytes);
        let body = Limited::new(body, MAX_MESSAGE);
        if !kind.is_some_and(|kind| kind.starts_with(b"text/event-stream")) {
            receive(&body.collect().await?.to_bytes());
            return Ok(());
        }
        let mut events = pin!(SseStream::new(body.map_err(std::io::Error::other)));
        while let Some(event) = events.next().await {
            receive(event.map_err(Box::from)?.data.unwrap_or_default().as_bytes());
        }
        Ok(())
    }

    fn build(&self, method: Method, version: Option<&str>, line: Vec<u8>) -> Request<Full<Bytes>> {
        let mut request = Request::new(Full::from(line));
        (*request.method_mut(), *request.uri_mut()) = (method, self.target.clone());
        let headers = request.headers_mut();
        headers.clone_from(&self.headers);
        if let Some(session) = self.session.get() {
            headers.insert(HEADER_SESSION_ID, session.clone());
        }
        if let Some(version) = version.and_then(|it| it.parse().ok()) {
            headers.insert(HEADER_MCP_PROTOCOL_VERSION, version);
        }
        request
    }
}

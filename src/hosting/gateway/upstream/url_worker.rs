//! Carries a link to a worker that serves Streamable HTTP on loopback.
//!
//! Each request is made afresh here. Nothing of the client's, least of all its token, is passed on.

use std::error::Error;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::pin::pin;
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use http::{HeaderMap, HeaderValue, Method, Request, StatusCode, Uri, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::rt::TokioIo;
use rmcp::transport::common::http_header::{HEADER_MCP_PROTOCOL_VERSION, HEADER_SESSION_ID};
use sse_stream::SseStream;
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;
use url::{Host, Position, Url};

use super::calls::{CallError, MAX_MESSAGE, Outgoing, PendingCalls};
use crate::hosting::http::{TokenBucket, is_loopback};
use crate::hosting::tenants::TenantName;

const NOTICE_TIME: Duration = Duration::from_secs(10);

/// While a worker is down, each call makes a new link and fails, as often as a tenant likes.
static WARNINGS: LazyLock<TokenBucket> = LazyLock::new(TokenBucket::for_logging);

pub(super) struct UrlWorker {
    addresses: Vec<SocketAddr>,
    target: Uri,
    headers: HeaderMap,
    session: OnceLock<HeaderValue>,
    calls: Arc<PendingCalls>,
}

#[derive(Debug, thiserror::Error)]
enum PostError {
    #[error("can't connect: {0}")]
    Connect(std::io::Error),
    #[error("it answered {0}")]
    Status(StatusCode),
    #[error(transparent)]
    Broken(#[from] Box<dyn Error + Send + Sync>),
}

impl UrlWorker {
    pub(super) fn new(
        url: &str,
        bearer: Option<&str>,
        tenant: &TenantName,
        calls: Arc<PendingCalls>,
    ) -> Option<Arc<Self>> {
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
        Some(Arc::new(Self {
            addresses: hosts.into_iter().map(|host| (host, port).into()).collect(),
            target: url[Position::BeforePath..Position::AfterQuery].parse().ok()?,
            headers,
            session: OnceLock::new(),
            calls,
        }))
    }

    pub(super) async fn carry(self: Arc<Self>, mut outgoing: mpsc::Receiver<Outgoing>) {
        while let Some(Some(message)) = self.calls.closed.run_until_cancelled(outgoing.recv()).await
        {
            let Some((id, over)) = message.request else {
                // In turn, as `initialized` has to arrive before the first request.
                let _ = timeout(NOTICE_TIME, self.exchange(Method::POST, message.line)).await;
                continue;
            };
            let worker = Arc::clone(&self);
            tokio::spawn(over.run_until_cancelled_owned(worker.request(id, message.line)));
        }
        drop(outgoing);
        if self.session.get().is_some() {
            let _ = timeout(NOTICE_TIME, self.exchange(Method::DELETE, Vec::new())).await;
        }
    }

    async fn request(self: Arc<Self>, id: u64, line: Vec<u8>) {
        let outcome = self.exchange(Method::POST, line).await;
        if let Err(cause) = &outcome
            && WARNINGS.take()
        {
            tracing::warn!("worker at {}: {cause}", self.addresses[0]);
        }
        match outcome {
            // It is down, has forgotten the session or wants another token: start afresh.
            Err(
                PostError::Connect(_)
                | PostError::Status(
                    StatusCode::BAD_REQUEST | StatusCode::UNAUTHORIZED | StatusCode::NOT_FOUND,
                ),
            ) => self.calls.close(Some(id)),
            // Changes nothing for a request that has had its answer.
            _ => self.calls.settle(id, Err(CallError::Lost)),
        }
    }

    /// Sends one message, and delivers all that come back.
    async fn exchange(&self, method: Method, line: Vec<u8>) -> Result<(), PostError> {
        let stream = TcpStream::connect(&self.addresses[..]).await.map_err(PostError::Connect)?;
        let _ = stream.set_nodelay(true);
        let handshake = hyper::client::conn::http1::handshake(TokioIo::new(stream));
        let (mut sender, connection) = handshake.await.map_err(Box::from)?;
        let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
        let response = sender.send_request(self.build(method, line)).await.map_err(Box::from)?;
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
            self.calls.receive(&body.collect().await?.to_bytes());
            return Ok(());
        }
        let mut events = pin!(SseStream::new(body.map_err(std::io::Error::other)));
        while let Some(event) = events.next().await {
            self.calls.receive(event.map_err(Box::from)?.data.unwrap_or_default().as_bytes());
        }
        Ok(())
    }

    fn build(&self, method: Method, line: Vec<u8>) -> Request<Full<Bytes>> {
        let mut request = Request::new(Full::from(line));
        (*request.method_mut(), *request.uri_mut()) = (method, self.target.clone());
        let headers = request.headers_mut();
        headers.clone_from(&self.headers);
        if let Some(session) = self.session.get() {
            headers.insert(HEADER_SESSION_ID, session.clone());
        }
        if let Some(version) = self.calls.version.get().and_then(|it| it.as_str().parse().ok()) {
            headers.insert(HEADER_MCP_PROTOCOL_VERSION, version);
        }
        request
    }
}

//! Passing one HTTP request on to its origin, with secrets put in.

use std::net::SocketAddr;

use http::header::{CONNECTION, CONTENT_LENGTH, HOST, TRANSFER_ENCODING, UPGRADE};
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode, Uri, Version};
use hyper::body::{Body, Incoming};
use hyper::client::conn::http1::SendRequest;
use hyper::ext::ReasonPhrase;
use hyper_util::client::proxy::matcher::Intercept;

use super::client::handshake;
use super::error::{ProxyError, Refusal};
use super::proxy::Proxy;
use super::report::Reporter;
use super::rules::{Outgoing, RuleRefusal, governs, screen};
use super::upstream::{self, Traffic};
use crate::policy::hosts::{HostError, Target};

/// Headers that concern one connection, not the message.
const HOP_BY_HOP: [&str; 7] = [
    "connection",
    "expect",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "upgrade",
];

#[derive(Clone, PartialEq, Eq)]
pub(super) struct Origin {
    pub(super) target: Target,
    pub(super) tls: bool,
}

impl Origin {
    pub(super) fn parse(authority: &str, tls: bool) -> Result<Self, Refusal> {
        let target = Target::parse(authority, default_port(tls))?;
        Ok(Self { target, tls })
    }

    fn authority(&self) -> String {
        if self.target.port == default_port(self.tls) {
            return self.target.host.to_string();
        }
        self.target.to_string()
    }

    fn failed(&self, cause: hyper::Error) -> ProxyError {
        ProxyError::Http { target: self.target.clone(), cause }
    }
}

/// Keeps the connection to the last origin, for as long as the client keeps its own.
#[derive(Default)]
pub(super) struct Forwarder(Option<OriginConnection>);

struct OriginConnection {
    origin: Origin,
    address: SocketAddr,
    upstream: Option<Intercept>,
    sender: SendRequest<Outgoing>,
}

impl Forwarder {
    pub(super) async fn send(
        &mut self,
        proxy: &Proxy,
        reporter: &Reporter,
        origin: &Origin,
        request: Request<Incoming>,
    ) -> Result<Response<Incoming>, ProxyError> {
        let (mut head, body) = request.into_parts();
        let is_ruled = governs(&proxy.rules, &origin.target)?;
        // An origin that leaves a body unread would take it for a second request.
        let is_last = is_ruled && !body.is_end_stream();
        let body = match is_ruled {
            true => screen(&proxy.rules, &origin.target, &mut head, body).await?,
            false => body.into(),
        };
        strip_hop_by_hop(&mut head.headers);
        if is_last {
            head.headers.insert(CONNECTION, HeaderValue::from_static("close"));
        }
        let mut credentials = Vec::new();
        for secret in &proxy.secrets {
            if secret.insert(&mut head.headers, &head.method, &origin.target, origin.tls)? {
                credentials.push(secret.env());
            }
        }

        let reused = self.reuse(origin).await;
        let is_recorded = reused.is_none() || !credentials.is_empty();
        let connection = self.0.insert(match reused {
            Some(connection) => connection,
            None => OriginConnection::open(proxy, origin).await?,
        });
        if is_recorded {
            reporter.connected(&origin.target, connection.address, &credentials);
        }

        connection.address_to_origin(&mut head)?;
        let response = connection.sender.send_request(Request::from_parts(head, body)).await;
        self.0.take_if(|_| is_last);
        let mut response = response.map_err(|cause| origin.failed(cause))?;
        if is_ruled && response.status() == StatusCode::SWITCHING_PROTOCOLS {
            return Err(RuleRefusal::Upgrade.into());
        }
        *response.version_mut() = Version::HTTP_11;
        strip_hop_by_hop(response.headers_mut());
        for secret in proxy.secrets.iter().filter(|secret| secret.is_for(&origin.target)) {
            secret.redact(response.headers_mut());
            response.extensions_mut().remove::<ReasonPhrase>();
        }
        Ok(response)
    }

    async fn reuse(&mut self, origin: &Origin) -> Option<OriginConnection> {
        let mut connection = self.0.take().filter(|connection| connection.origin == *origin)?;
        connection.sender.ready().await.ok().map(|()| connection)
    }
}

impl OriginConnection {
    async fn open(proxy: &Proxy, origin: &Origin) -> Result<Self, ProxyError> {
        let traffic = if origin.tls { Traffic::Tunnel } else { Traffic::PlainHttp };
        let (connection, _) = proxy.connect(&origin.target, traffic).await?;
        let mut stream = connection.stream;
        if origin.tls {
            stream = proxy.connector.tls.secure(stream, &origin.target).await?;
        }
        Ok(Self {
            origin: origin.clone(),
            address: connection.address,
            upstream: connection.upstream,
            sender: handshake(stream).await.map_err(|cause| origin.failed(cause))?,
        })
    }

    /// Rewrites the URL and `Host` from the target that was checked, whatever the client wrote.
    fn address_to_origin(&self, head: &mut http::request::Parts) -> Result<(), Refusal> {
        let authority = self.origin.authority();
        let path = head.uri.path_and_query().map_or("/", |path| path.as_str());
        let mut uri = Uri::builder().path_and_query(path);
        if let Some(proxy) = &self.upstream {
            if head.method == http::Method::TRACE {
                return Err(Refusal::Trace);
            }
            uri = uri.scheme("http").authority(authority.as_str());
            upstream::authorise(proxy, &mut head.headers);
        }
        head.uri = uri.build().map_err(|_| Refusal::NotForAProxy)?;
        head.version = Version::HTTP_11;
        let host = HeaderValue::try_from(authority).map_err(|_| HostError::Name)?;
        head.headers.insert(HOST, host);
        Ok(())
    }
}

fn default_port(tls: bool) -> u16 {
    if tls { 443 } else { 80 }
}

/// A WebSocket is the one upgrade that is kept: after `h2c`, requests would pass unread.
pub(crate) fn strip_hop_by_hop(headers: &mut HeaderMap) {
    let upgrade = headers.get(UPGRADE);
    let websocket = upgrade.is_some_and(|to| to.as_bytes().eq_ignore_ascii_case(b"websocket"));
    let named: Vec<String> = headers
        .get_all(CONNECTION)
        .iter()
        .filter_map(|value| value.to_str().ok())
        .flat_map(|value| value.split(','))
        .map(|name| name.trim().to_owned())
        .collect();
    // Request smuggling: with both headers, two parsers can disagree on where the body ends.
    if headers.contains_key(TRANSFER_ENCODING) {
        headers.remove(CONTENT_LENGTH);
    }
    for name in named.iter().map(String::as_str).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
    if websocket {
        headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
    }
}

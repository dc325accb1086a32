//! The names under which the gateway answers, and the web pages that may call it.

use std::fmt;
use std::net::SocketAddr;
use std::str::FromStr;

use http::{HeaderMap, StatusCode, header};
use url::{Host, Position, Url};

use super::refusal::HttpRefusal;
use super::request::single_header;

/// A scheme, a host and a port, spelled as browsers spell them.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct WebOrigin(Url);

/// An origin over which secrets may travel.
#[derive(Debug, Clone)]
pub(crate) struct PublicUrl(WebOrigin);

#[derive(Debug, thiserror::Error)]
pub(crate) enum OriginError {
    #[error("expected a scheme and a host with no path, such as https://mcp.example.com")]
    NotAnOrigin,
    #[error("tokens would travel in the clear: use https, or http on a loopback address")]
    Unencrypted,
    #[error(
        "{0} is not a loopback address: put a TLS proxy in front, and give its URL as --public-url"
    )]
    Unnamed(SocketAddr),
}

impl FromStr for WebOrigin {
    type Err = OriginError;

    fn from_str(text: &str) -> Result<Self, OriginError> {
        Url::parse(text)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .filter(|url| &url[Position::BeforePath..] == "/" && !url.authority().contains('@'))
            .map(Self)
            .ok_or(OriginError::NotAnOrigin)
    }
}

impl FromStr for PublicUrl {
    type Err = OriginError;

    /// The endpoint's own URL is taken for its origin.
    fn from_str(text: &str) -> Result<Self, OriginError> {
        let whole = || text.parse::<WebOrigin>();
        let origin = text.strip_suffix("/mcp").map_or_else(whole, |it| it.parse().or(whole()))?;
        is_confidential(&origin.0).then_some(Self(origin)).ok_or(OriginError::Unencrypted)
    }
}

impl fmt::Display for PublicUrl {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0.0[..Position::BeforePath])
    }
}

pub(crate) fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

pub(crate) fn is_confidential(url: &Url) -> bool {
    url.scheme() == "https" || (url.scheme() == "http" && is_loopback(url))
}

pub(crate) struct AllowedOrigins {
    pub(crate) public: Option<PublicUrl>,
    allowed: Vec<WebOrigin>,
}

impl AllowedOrigins {
    pub(crate) fn new(
        bind: SocketAddr,
        public: Option<PublicUrl>,
        allowed: Vec<WebOrigin>,
    ) -> Result<Self, OriginError> {
        if public.is_none() && !bind.ip().is_loopback() {
            return Err(OriginError::Unnamed(bind));
        }
        Ok(Self { public, allowed })
    }

    /// A page that rebinds its own name to this address arrives with a foreign `Host`; one that
    /// calls across sites, with a foreign `WebOrigin`.
    pub(crate) fn check(&self, headers: &HeaderMap) -> Result<(), HttpRefusal> {
        let forbidden = |reason, message| HttpRefusal::new(StatusCode::FORBIDDEN, reason, message);
        let public = self.public.as_ref().map(|it| &it.0);
        let host = single_header(headers, header::HOST)
            .and_then(|host| format!("http://{host}").parse::<WebOrigin>().ok())
            .filter(|host| {
                is_loopback(&host.0) || public.is_some_and(|it| it.0.host() == host.0.host())
            })
            .ok_or_else(|| {
                forbidden("foreign_host", "Host is neither loopback nor --public-url.")
            })?;
        let known = |origin: WebOrigin| {
            (origin == host && is_loopback(&host.0))
                || Some(&origin) == public
                || self.allowed.contains(&origin)
        };
        let origin = single_header(headers, header::ORIGIN).and_then(|it| it.parse().ok());
        if headers.contains_key(header::ORIGIN) && !origin.is_some_and(known) {
            return Err(forbidden("foreign_origin", "Origin is not listed by --allow-origin."));
        }
        Ok(())
    }
}

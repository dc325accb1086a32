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

#[derive(Clone)]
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
        self.check_host(headers).and_then(|()| self.check_origin(headers))
    }

    pub(crate) fn check_host(&self, headers: &HeaderMap) -> Result<(), HttpRefusal> {
        let public = self.public.as_ref().and_then(|it| it.0.0.host());
        if !host_of(headers).is_some_and(|host| is_loopback(&host.0) || host.0.host() == public) {
            return Err(forbidden("foreign_host", "Host is neither loopback nor --public-url."));
        }
        Ok(())
    }

    pub(crate) fn check_origin(&self, headers: &HeaderMap) -> Result<(), HttpRefusal> {
        let known = |origin: WebOrigin| {
            (is_loopback(&origin.0) && host_of(headers).as_ref() == Some(&origin))
                || Some(&origin) == self.public.as_ref().map(|it| &it.0)
                || self.allowed.contains(&origin)
        };
        let origin = single_header(headers, header::ORIGIN).and_then(|it| it.parse().ok());
        if headers.contains_key(header::ORIGIN) && !origin.is_some_and(known) {
            return Err(forbidden("foreign_origin", "Origin is not listed by --allow-origin."));
        }
        Ok(())
    }

    /// The DOMAIN of `PORT-ID.DOMAIN` for this request's client, with the port if it needs one.
    pub(crate) fn sandbox_domain(&self, headers: &HeaderMap) -> String {
        let (name, port) = match self.public_domain().zip(self.public.as_ref()) {
            Some((name, public)) => (name, public.0.0.port()),
            None => (LOCALHOST, host_of(headers).and_then(|host| host.0.port())),
        };
        port.map_or_else(|| name.to_owned(), |port| format!("{name}:{port}"))
    }

    /// The one label that a lower-case `Host` has before such a domain.
    pub(crate) fn sandbox_label<'a>(&self, host: &'a str) -> Option<&'a str> {
        let (label, domain) = host.split(':').next()?.split_once('.')?;
        (domain == LOCALHOST || Some(domain) == self.public_domain()).then_some(label)
    }

    /// The SDKs put `api.` before the domain that they are given.
    fn public_domain(&self) -> Option<&str> {
        let name = self.public.as_ref()?.0.0.domain()?;
        Some(name.strip_prefix("api.").unwrap_or(name))
    }
}

/// Browsers and most resolvers lead every name beneath it to loopback.
const LOCALHOST: &str = "localhost";

fn host_of(headers: &HeaderMap) -> Option<WebOrigin> {
    format!("http://{}", single_header(headers, header::HOST)?).parse().ok()
}

fn forbidden(reason: &'static str, message: &'static str) -> HttpRefusal {
    HttpRefusal::new(StatusCode::FORBIDDEN, reason, message)
}

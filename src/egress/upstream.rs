//! Chaining to the proxy that the host itself must use.

use std::io;

use bytes::Bytes;
use http::header::{HOST, PROXY_AUTHORIZATION};
use http::{HeaderMap, Request};
use http_body_util::Empty;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;

use super::address::known_addresses;
use super::client::handshake;
use super::transport::Stream;
use crate::policy::hosts::Target;

/// What a connection is for. The host's own proxy takes the two differently.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Traffic {
    Tunnel,
    PlainHttp,
}

/// The host's proxy for `target`. Loopback never goes there: it would mean that proxy's own.
pub(super) fn choose(matcher: &Matcher, target: &Target, traffic: Traffic) -> Option<Intercept> {
    if known_addresses(target).is_some_and(|all| all.iter().any(|a| a.ip().is_loopback())) {
        return None;
    }
    let scheme = match traffic {
        Traffic::Tunnel => "https",
        Traffic::PlainHttp => "http",
    };
    matcher.intercept(&format!("{scheme}://{target}/").parse().ok()?)
}

/// What the host's proxy speaks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Protocol {
    Http,
    Https,
    Socks5,
}

/// Where the host's proxy listens, and what it speaks there.
pub(super) fn locate(proxy: &Intercept) -> io::Result<(Target, Protocol)> {
    let (protocol, default_port) = match proxy.uri().scheme_str() {
        Some("http") => (Protocol::Http, 80),
        Some("https") => (Protocol::Https, 443),
        Some("socks5" | "socks5h") => (Protocol::Socks5, 1080),
        _ => return Err(io::Error::other("it must be http://, https:// or socks5://")),
    };
    let authority = proxy.uri().authority().map_or("", |authority| authority.as_str());
    Ok((Target::parse(authority, default_port).map_err(io::Error::other)?, protocol))
}

pub(super) fn authorise(proxy: &Intercept, headers: &mut HeaderMap) {
    if let Some(login) = proxy.basic_auth() {
        headers.insert(PROXY_AUTHORIZATION, login.clone());
    }
}

pub(super) async fn open_http_tunnel(
    stream: Stream,
    proxy: &Intercept,
    target: &Target,
) -> io::Result<Stream> {
    let mut request = Request::connect(target.to_string())
        .header(HOST, target.to_string())
        .body(Empty::<Bytes>::new())
        .map_err(io::Error::other)?;
    authorise(proxy, request.headers_mut());
    let mut sender = handshake(stream).await.map_err(io::Error::other)?;
    let response = sender.send_request(request).await.map_err(io::Error::other)?;
    if !response.status().is_success() {
        return Err(io::Error::other(format!("it answered {}", response.status())));
    }
    let tunnel = hyper::upgrade::on(response).await.map_err(io::Error::other)?;
    Ok(Box::new(TokioIo::new(tunnel)))
}

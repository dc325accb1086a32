//! Pulls an image from a registry, by the OCI distribution protocol.
//!
//! A registry chooses where its redirects and its token service lead. So each request passes the
//! proxy's check against private addresses, of which only the registry's own and the operator's are listed.

use std::io::{self, Read};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use http::header::{ACCEPT, AUTHORIZATION, LOCATION, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde::Deserialize;
use sha2::{Digest as _, Sha256};
use tokio::runtime::Runtime;
use tokio::time::timeout;
use url::{Position, Url};

use super::error::TemplateError;
use super::image::{self, Blobs, Digest, Part, Settings, read_document};
use super::reference::{Reference, is_loopback};
use super::tree::Tree;
use crate::egress::{self, Fetcher};
use crate::policy::hosts::HostPattern;

/// `USER:PASSWORD`, for a registry that wants a login.
const LOGIN_VARIABLE: &str = "PLAYGROUND_REGISTRY_LOGIN";
const MANIFEST_TYPES: &str = "application/vnd.oci.image.index.v1+json, \
    application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, \
    application/vnd.docker.distribution.manifest.v2+json";
const MOST_REDIRECTS: usize = 5;
const LONGEST_SILENCE: Duration = Duration::from_mins(1);

struct Registry {
    reference: Reference,
    runtime: Runtime,
    fetcher: Fetcher,
    /// What the registry last accepted. It goes to no other origin.
    authorization: Option<HeaderValue>,
}

#[derive(Deserialize)]
struct Token {
    token: Option<String>,
    access_token: Option<String>,
}

/// `allowed` are the private addresses that it may lead to, beside its own.
pub(super) fn pull(
    tree: &mut Tree,
    reference: Reference,
    allowed: &[HostPattern],
) -> Result<Settings, TemplateError> {
    let own = reference.origin.socket_addrs(|| None).unwrap_or_default();
    let own = own.iter().filter_map(|it| it.to_string().parse().ok());
    let mut registry = Registry {
        fetcher: egress::ambient::fetcher(&own.chain(allowed.to_vec()).collect::<Vec<_>>()),
        runtime: tokio::runtime::Builder::new_current_thread().enable_all().build()?,
        authorization: None,
        reference,
    };
    let top = match registry.reference.digest.clone() {
        Some(digest) => {
            let bytes = read_document(registry.open(&digest, Part::Manifest)?)?;
            digest.check(Sha256::new_with_prefix(&bytes)).map(|()| bytes)?
        }
        None => read_document(registry.get(&format!("manifests/{}", registry.reference.tag))?)?,
    };
    image::unpack(tree, &mut registry, &top)
}

impl Blobs for Registry {
    fn open(&mut self, digest: &Digest, part: Part) -> Result<Box<dyn Read + '_>, TemplateError> {
        let kind = match part {
            Part::Manifest => "manifests",
            Part::Blob => "blobs",
        };
        Ok(Box::new(self.get(&format!("{kind}/sha256:{}", digest.0))?))
    }
}

impl Registry {
    fn get(&mut self, path: &str) -> Result<Body<'_>, TemplateError> {
        let mut url = self.reference.origin.clone();
        url.set_path(&format!("/v2/{}/{path}", self.reference.repository));
        let (mut answered_by, mut response) = self.follow(&url, self.authorization.as_ref())?;
        // Also when a token has run out during a long pull.
        if response.status() == StatusCode::UNAUTHORIZED && answered_by.origin() == url.origin() {
            self.authorization = self.answer(&url, response.headers())?;
            (answered_by, response) = self.follow(&url, self.authorization.as_ref())?;
        }
        self.body(&answered_by, response)
    }

    fn answer(&self, url: &Url, headers: &HeaderMap) -> Result<Option<HeaderValue>, TemplateError> {
        let login = std::env::var(LOGIN_VARIABLE).ok().filter(|it| !it.is_empty());
        let login = login.and_then(|it| secret(format!("Basic {}", STANDARD.encode(it))));
        let challenge = headers.get(WWW_AUTHENTICATE).and_then(|it| it.to_str().ok());
        let (scheme, parameters) = challenge.and_then(|it| it.split_once(' ')).unwrap_or_default();
        if !scheme.eq_ignore_ascii_case("bearer") {
            return Ok(login);
        }
        let realm = parameter(parameters, "realm").and_then(|it| Url::parse(it).ok());
        let mut realm = realm.ok_or_else(|| failed(url, "it names no token service"))?;
        let scope = format!("repository:{}:pull", self.reference.repository);
        let service = parameter(parameters, "service").map(|it| ("service", it));
        realm.query_pairs_mut().extend_pairs(service).append_pair("scope", &scope);
        let (answered_by, response) = self.follow(&realm, login.as_ref())?;
        let json = read_document(self.body(&answered_by, response)?)?;
        // The parser's message could quote the token.
        let token = serde_json::from_slice::<Token>(&json).ok();
        let token = token.and_then(|it| it.token.or(it.access_token));
        let token = token.and_then(|it| secret(format!("Bearer {it}")));
        token.map(Some).ok_or_else(|| failed(&realm, "it gave no token"))
    }

    /// The last answer, and who gave it.
    fn follow(
        &self,
        first: &Url,
        authorization: Option<&HeaderValue>,
    ) -> Result<(Url, Response<Incoming>), TemplateError> {
        let mut url = first.clone();
        for _ in 0..=MOST_REDIRECTS {
            if url.scheme() != "https" && !(url.scheme() == "http" && is_loopback(&url)) {
                return Err(failed(&url, "only on loopback is anything but https accepted"));
            }
            let mut headers = HeaderMap::new();
            headers.insert(ACCEPT, HeaderValue::from_static(MANIFEST_TYPES));
            if let Some(value) = authorization.filter(|_| url.origin() == first.origin()) {
                headers.insert(AUTHORIZATION, value.clone());
            }
            let sent = async { timeout(LONGEST_SILENCE, self.fetcher.send(&url, headers)).await };
            let response = self.runtime.block_on(sent).map_err(|_| failed(&url, "it is silent"))?;
            let response = response.map_err(|cause| match cause.private_address() {
                Some(it) => {
                    failed(&url, format!("it is private; `--allow-address {it}` permits it"))
                }
                None => failed(&url, cause),
            })?;
            if !response.status().is_redirection() {
                return Ok((url, response));
            }
            let next =
                response.headers().get(LOCATION).and_then(|it| url.join(it.to_str().ok()?).ok());
            url = next.ok_or_else(|| failed(&url, "it redirects to nowhere"))?;
        }
        Err(failed(first, "it redirects too often"))
    }

    fn body(&self, url: &Url, response: Response<Incoming>) -> Result<Body<'_>, TemplateError> {
        match response.status() {
            StatusCode::OK => {
                Ok(Body { runtime: &self.runtime, rest: response.into_body(), ready: Bytes::new() })
            }
            status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => Err(failed(
                url,
                format_args!(
                    "it answered {status}. Check the image's name, and for a private image set \
                     {LOGIN_VARIABLE} to USER:PASSWORD"
                ),
            )),
            status => Err(failed(url, format_args!("it answered {status}"))),
        }
    }
}

/// Of `realm="https://a.test/token",service="a.test"`.
fn parameter<'a>(parameters: &'a str, name: &str) -> Option<&'a str> {
    let (_, value) = parameters.split_once(&format!("{name}="))?;
    match value.strip_prefix('"') {
        Some(quoted) => quoted.split('"').next(),
        None => value.split(',').next(),
    }
}

fn secret(text: String) -> Option<HeaderValue> {
    let mut value = HeaderValue::try_from(text).ok()?;
    value.set_sensitive(true);
    Some(value)
}

/// Without the query, in which a storage service has its signature.
fn failed(url: &Url, cause: impl ToString) -> TemplateError {
    let url = format!("{:.300}", &url[..Position::AfterPath]);
    TemplateError::Registry { url, cause: cause.to_string() }
}

struct Body<'a> {
    runtime: &'a Runtime,
    rest: Incoming,
    ready: Bytes,
}

impl Read for Body<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.ready.is_empty() {
            let next = async { timeout(LONGEST_SILENCE, self.rest.frame()).await };
            let silent = |_| io::Error::other("the registry has fallen silent");
            let Some(frame) = self.runtime.block_on(next).map_err(silent)? else { return Ok(0) };
            self.ready = frame.map_err(io::Error::other)?.into_data().unwrap_or_default();
        }
        let part = self.ready.split_to(buffer.len().min(self.ready.len()));
        buffer[..part.len()].copy_from_slice(&part);
        Ok(part.len())
    }
}

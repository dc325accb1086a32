//! Secrets that a session uses without holding: it sends a placeholder, and the proxy swaps it.
//!
//! Only header values are swapped. A secret in a URL or a body would come straight back, in a
//! redirect or in whatever the request stored.

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderMap, HeaderValue, Method};
use memchr::memmem;

use super::error::Refusal;
use crate::policy::hosts::{HostPattern, Target};

const BASIC: &[u8] = b"Basic ";

/// What a session finds in the variable `env`. It is the same on every run, so a configuration
/// file that quotes it stays valid, and no placeholder is part of another.
pub(super) fn placeholder(env: &str) -> String {
    format!("playground-{env}-placeholder")
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum SecretError {
    #[error("network.credentials needs {0}, which is empty or not set in the server's environment")]
    Missing(String),
    #[error("network.credentials can't use {0}: its value has a control character inside")]
    NotAHeader(String),
}

/// A credential with its real value. It has no `Debug`, so it can't be logged.
pub(crate) struct Secret {
    host: HostPattern,
    env: String,
    placeholder: String,
    value: Vec<u8>,
}

impl Secret {
    /// Space around `value`, such as the line end of the file that it came from, is dropped.
    pub(crate) fn new(host: HostPattern, env: &str, value: &[u8]) -> Result<Self, SecretError> {
        let value = value.trim_ascii();
        if value.is_empty() {
            return Err(SecretError::Missing(env.to_owned()));
        }
        if HeaderValue::from_bytes(value).is_err() {
            return Err(SecretError::NotAHeader(env.to_owned()));
        }
        Ok(Self { host, env: env.to_owned(), placeholder: placeholder(env), value: value.to_vec() })
    }

    pub(super) fn env(&self) -> &str {
        &self.env
    }

    pub(super) fn is_for(&self, target: &Target) -> bool {
        self.host.matches(target)
    }

    /// Swaps the placeholder in a request's headers for the value, and says whether it was there.
    pub(super) fn insert(
        &self,
        headers: &mut HeaderMap,
        method: &Method,
        target: &Target,
        tls: bool,
    ) -> Result<bool, Refusal> {
        if !self.is_for(target) || !swap(headers, self.placeholder.as_bytes(), &self.value) {
            return Ok(false);
        }
        if method == Method::TRACE {
            return Err(Refusal::Trace);
        }
        // The session picks the scheme; only the operator may put a secret on the wire in clear.
        if !tls && self.host.port().is_none_or(|port| port == 443) {
            return Err(Refusal::Cleartext { env: self.env.clone(), target: target.clone() });
        }
        Ok(true)
    }

    /// Swaps back in a response's headers: servers often echo `Origin` and request ids.
    pub(super) fn redact(&self, headers: &mut HeaderMap) {
        swap(headers, &self.value, self.placeholder.as_bytes());
    }
}

fn swap(headers: &mut HeaderMap, from: &[u8], to: &[u8]) -> bool {
    let mut found = false;
    for value in headers.values_mut() {
        let swapped = replace(value.as_bytes(), from, to)
            .or_else(|| replace_in_login(value.as_bytes(), from, to))
            .and_then(|bytes| HeaderValue::from_bytes(&bytes).ok());
        if let Some(swapped) = swapped {
            *value = swapped;
            found = true;
        }
    }
    found
}

/// git, pip and `curl -u` send a token as the password of a Basic login.
fn replace_in_login(value: &[u8], from: &[u8], to: &[u8]) -> Option<Vec<u8>> {
    let (scheme, encoded) = value.split_at_checked(BASIC.len())?;
    if !scheme.eq_ignore_ascii_case(BASIC) {
        return None;
    }
    let login = replace(&BASE64_STANDARD.decode(encoded).ok()?, from, to)?;
    Some([BASIC, BASE64_STANDARD.encode(login).as_bytes()].concat())
}

fn replace(text: &[u8], from: &[u8], to: &[u8]) -> Option<Vec<u8>> {
    let (mut replaced, mut done) = (Vec::new(), 0);
    for start in memmem::find_iter(text, from) {
        replaced.extend([&text[done..start], to].concat());
        done = start + from.len();
    }
    (done > 0).then(|| [&replaced, &text[done..]].concat())
}

//! Which program is calling. One link serves all of a tenant's clients, so each request that is
//! passed on has to say whose it is.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};

/// Of a name and of a version, in characters.
const MAX_LENGTH: usize = 64;

/// The client's own word, which grants nothing.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct ClientInfo {
    name: String,
    version: String,
}

impl ClientInfo {
    pub(super) fn new(name: &str, version: &str) -> Self {
        let cut = |text: &str| text.chars().take(MAX_LENGTH).collect();
        Self { name: cut(name), version: cut(version) }
    }

    /// For a session id, in which a client of the older revisions brings it back.
    pub(super) fn encode(&self) -> String {
        let Self { name, version } = Self::new(&self.name, &self.version);
        format!("{}.{}", URL_SAFE_NO_PAD.encode(name), URL_SAFE_NO_PAD.encode(version))
    }

    pub(super) fn decode(encoded: &str) -> Option<Self> {
        let text = |part| String::from_utf8(URL_SAFE_NO_PAD.decode(part).ok()?).ok();
        let (name, version) = encoded.split_once('.')?;
        Some(Self::new(&text(name)?, &text(version)?))
    }
}

//! What a client says of itself, when it registers or in its metadata document.

use serde::Deserialize;
use url::{Position, Url};

use super::store::OAuthClient;
use crate::hosting::http::{HttpRefusal, is_confidential, is_loopback};

const MAX_REDIRECTS: usize = 10;
pub(super) const MAX_URL: usize = 512;
const MAX_NAME: usize = 80;
/// RFC 8252 (8.4) wants a period in an application's scheme, which keeps out `javascript`, `file`
/// and the system's own handlers. These clients have none in theirs.
const KNOWN_SCHEMES: [&str; 6] =
    ["claude", "cursor", "vscode", "vscode-insiders", "warp", "windsurf"];

#[derive(Deserialize)]
pub(super) struct ClientMetadata {
    pub(super) client_id: Option<String>,
    client_name: Option<String>,
    redirect_uris: Vec<String>,
    token_endpoint_auth_method: Option<String>,
    token_endpoint_auth_methods_supported: Option<Vec<String>>,
}

impl ClientMetadata {
    pub(super) fn parse(json: &[u8]) -> Result<Self, HttpRefusal> {
        let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
        serde_json::from_slice(json).map_err(|cause| {
            HttpRefusal::bad("invalid_client_metadata", format!("The client's metadata: {cause}."))
        })
    }

    /// The first of the client's methods that is on offer: the one that it prefers, and then the
    /// others that it supports. A client that names none gets `default`.
    pub(super) fn auth_method<'a>(&self, offered: &[&'a str], default: &'a str) -> Option<&'a str> {
        let supported = self.token_endpoint_auth_methods_supported.iter().flatten();
        let mut named = self.token_endpoint_auth_method.iter().chain(supported).peekable();
        if named.peek().is_none() {
            return Some(default);
        }
        named.find_map(|method| offered.iter().copied().find(|it| *it == method.as_str()))
    }

    /// A client lists the redirects of all its versions, so one that can't be used here is left
    /// out and the others stand (RFC 7591, 3.2.1).
    pub(super) fn into_client(self, id: String) -> Result<OAuthClient, HttpRefusal> {
        let Self { client_name, mut redirect_uris, .. } = self;
        redirect_uris.retain(|uri| is_sound_redirect(uri));
        if !(1..=MAX_REDIRECTS).contains(&redirect_uris.len()) {
            let message = format!(
                "`redirect_uris` takes 1 to {MAX_REDIRECTS} URLs of up to {MAX_URL} bytes: https, \
                 http on loopback, or an application's scheme such as `com.example.app:`, with no \
                 login and no fragment."
            );
            return Err(HttpRefusal::bad("invalid_redirect_uri", message));
        }
        Ok(OAuthClient { id, name: display_name(&client_name.unwrap_or_default()), redirect_uris })
    }
}

/// A private-use scheme, by which the system opens a native application (RFC 8252, 7.1).
pub(super) fn opens_an_application(url: &Url) -> bool {
    url.scheme().contains('.') || KNOWN_SCHEMES.contains(&url.scheme())
}

fn is_sound_redirect(uri: &str) -> bool {
    let is_sound = |url: Url| {
        (is_confidential(&url) || opens_an_application(&url))
            && url.fragment().is_none()
            && !url.authority().contains('@')
    };
    uri.len() <= MAX_URL
        && uri.bytes().all(|byte| byte.is_ascii_graphic())
        && Url::parse(uri).is_ok_and(is_sound)
}

/// Byte for byte, but for the port of a loopback address, which a native application learns only
/// when it runs (RFC 8252, 7.3).
pub(super) fn redirect_matches(registered: &str, asked: &str) -> bool {
    let without_port = |uri: &str| {
        let url = Url::parse(uri).ok().filter(|url| url.scheme() == "http" && is_loopback(url))?;
        let path = &url[Position::BeforePath..];
        // The parser gives a URL that has no path a slash.
        let is_bare = path == "/" && uri == &url[..Position::BeforePath];
        let rest = [&url[..Position::AfterHost], if is_bare { "" } else { path }].concat();
        (is_bare || url.as_str() == uri).then_some(rest)
    };
    registered == asked
        || without_port(registered).is_some_and(|it| Some(it) == without_port(asked))
}

/// One short line, without the characters that would reorder the text around it.
fn display_name(name: &str) -> String {
    let reorders = |it: char| matches!(it, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let name: String =
        name.chars().filter(|it| !it.is_control() && !reorders(*it)).take(MAX_NAME).collect();
    if name.trim().is_empty() { "Unnamed application".into() } else { name }
}

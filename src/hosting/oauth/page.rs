//! The consent page. All that a client chose enters it through [`Escaped`], and no script may run.

use std::fmt::{self, Write};

use axum::response::{Html, IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::header;
use sha2::{Digest, Sha256};
use url::Url;

use super::client::opens_an_application;
use super::documents::is_document_url;
use super::store::Consent;
use crate::hosting::http::{HttpRefusal, is_loopback};

const STYLE: &str = include_str!("page.css");

/// Displays as text in an element or a quoted attribute.
struct Escaped<'a>(&'a str);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|character| match character {
            '&' | '<' | '>' | '"' | '\'' => write!(out, "&#{};", u32::from(character)),
            _ => out.write_char(character),
        })
    }
}

pub(super) fn consent(consent: &Consent, complaint: Option<&str>) -> Response {
    let publisher = if is_document_url(&consent.client.id) {
        format!("Published by {}", authority(&consent.client.id))
    } else {
        "Its own name for itself, not verified".to_owned()
    };
    let (destination, kind) = match Url::parse(&consent.redirect_uri) {
        // The scheme alone decides who gets it. What looks like a host after it could be any name.
        Ok(url) if opens_an_application(&url) => {
            (format!("{}:", url.scheme()), "The program on this computer that opens such links")
        }
        Ok(url) if is_loopback(&url) => (authority(url.as_str()), "A program on this computer"),
        _ => (authority(&consent.redirect_uri), "A website"),
    };
    let content = format!(
        include_str!("consent.html"),
        name = Escaped(&consent.client.name),
        publisher = Escaped(&publisher),
        destination = Escaped(&destination),
        kind = kind,
        resource = Escaped(&consent.resource),
        complaint = Escaped(complaint.unwrap_or_default()),
    );
    page("Connect to your playground", &content)
}

pub(super) fn failure(refusal: HttpRefusal) -> Response {
    let content = format!(
        "<p>{}</p><p class=\"note\">Nothing was granted. Error: <code>{}</code></p>",
        Escaped(&refusal.message),
        refusal.reason
    );
    refusal.with_body(page("This request can’t go on", &content))
}

/// Host and port as they are dialled: in ASCII, so that a look-alike letter shows.
fn authority(url: &str) -> String {
    Url::parse(url).map(|url| url.authority().to_owned()).unwrap_or_default()
}

fn page(title: &str, content: &str) -> Response {
    // No `form-action`: browsers apply it to the redirect to the client, and to all that follow.
    let policy = format!(
        "default-src 'none'; style-src 'sha256-{}'; base-uri 'none'; frame-ancestors 'none'",
        STANDARD.encode(Sha256::digest(STYLE))
    );
    let headers = [
        (header::CONTENT_SECURITY_POLICY, policy.as_str()),
        (header::X_FRAME_OPTIONS, "DENY"),
        // With `no-referrer` the form would post with `Origin: null`.
        (header::REFERRER_POLICY, "same-origin"),
    ];
    let html = format!(include_str!("page.html"), title = title, style = STYLE, content = content);
    (headers, Html(html)).into_response()
}

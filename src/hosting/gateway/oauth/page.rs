//! The consent page. All that a client chose enters it through [`Text`], and no script may run.

use std::fmt::{self, Write};

use axum::response::{Html, IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::header;
use sha2::{Digest, Sha256};
use url::Url;

use super::client::opens_an_application;
use super::documents::names_a_document;
use crate::hosting::database::oauth::Consent;
use crate::hosting::gateway::refusal::Refusal;
use crate::hosting::gateway::site::is_loopback;

const STYLE: &str = include_str!("page.css");

/// Displays as text in an element or a quoted attribute.
struct Text<'a>(&'a str);

impl fmt::Display for Text<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|character| match character {
            '&' | '<' | '>' | '"' | '\'' => write!(out, "&#{};", u32::from(character)),
            _ => out.write_char(character),
        })
    }
}

pub(super) fn consent(consent: &Consent, complaint: Option<&str>) -> Response {
    let publisher = if names_a_document(&consent.client.id) {
        format!("Published by {}", place(&consent.client.id))
    } else {
        "Its own name for itself, not verified".to_owned()
    };
    let (destination, kind) = match Url::parse(&consent.redirect_uri) {
        // The scheme alone decides who gets it. What looks like a host after it could be any name.
        Ok(url) if opens_an_application(&url) => {
            (format!("{}:", url.scheme()), "The program on this computer that opens such links")
        }
        Ok(url) if is_loopback(&url) => (place(url.as_str()), "A program on this computer"),
        _ => (place(&consent.redirect_uri), "A website"),
    };
    let content = format!(
        include_str!("consent.html"),
        name = Text(&consent.client.name),
        publisher = Text(&publisher),
        destination = Text(&destination),
        kind = kind,
        resource = Text(&consent.resource),
        complaint = Text(complaint.unwrap_or_default()),
    );
    page("Connect to your playground", &content)
}

pub(super) fn failure(refusal: Refusal) -> Response {
    let content = format!(
        "<p>{}</p><p class=\"note\">Nothing was granted. Error: <code>{}</code></p>",
        Text(&refusal.message),
        refusal.reason
    );
    refusal.with_body(page("This request can’t go on", &content))
}

/// Host and port as they are dialled: in ASCII, so that a look-alike letter shows.
fn place(url: &str) -> String {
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

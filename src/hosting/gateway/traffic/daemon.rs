//! What passes between a client and a sandbox's daemon.
//!
//! The answer may be on the gateway's own origin, and its bytes are the sandbox's choice. So no
//! header of it is believed that could make a browser run it, or go elsewhere.

use axum::body::Body;
use axum::response::Response;
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Request, header};
use url::form_urlencoded;

use super::exchange::Exchange;
use crate::hosting::http::HttpRefusal;

const BYTES: &str = "application/octet-stream";
const TYPES: [&str; 2] = ["application/json", "application/connect+json"];
const PASSED_IN: [&str; 5] = [
    "content-type",
    "content-length",
    "content-encoding",
    "connect-timeout-ms",
    "keepalive-ping-interval",
];

pub(super) async fn forward(
    exchange: Exchange,
    mut head: Parts,
    body: Body,
) -> Result<Response, HttpRefusal> {
    // No token or key ever enters a sandbox. `Basic` only names a user.
    let is_needed = |(name, value): &(&HeaderName, &HeaderValue)| {
        PASSED_IN.contains(&name.as_str())
            || name.as_str().starts_with("x-metadata-")
            || (*name == header::AUTHORIZATION && value.as_bytes().starts_with(b"Basic "))
    };
    let needed = head.headers.iter().filter(is_needed);
    head.headers = needed.map(|(name, value)| (name.clone(), value.clone())).collect();
    let attachment = attachment(head.uri.query().unwrap_or_default());

    let (answer, body) = exchange.send(Request::from_parts(head, body), None).await?.into_parts();
    let claimed = answer.headers.get(header::CONTENT_TYPE);
    let kind = TYPES.into_iter().find(|it| claimed.is_some_and(|claimed| claimed == it));
    let mut headers = HeaderMap::new();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(kind.unwrap_or(BYTES)));
    headers.insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static("sandbox"));
    headers
        .extend(attachment.filter(|_| kind.is_none()).map(|it| (header::CONTENT_DISPOSITION, it)));
    if !answer.headers.contains_key(header::TRANSFER_ENCODING) {
        let length = answer.headers.get(header::CONTENT_LENGTH).cloned();
        headers.extend(length.map(|it| (header::CONTENT_LENGTH, it)));
    }
    let mut response = Response::new(Body::new(body));
    (*response.status_mut(), *response.headers_mut()) = (answer.status, headers);
    Ok(response)
}

/// Has a browser save a download under the file's own name.
fn attachment(query: &str) -> Option<HeaderValue> {
    let (_, path) = form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == "path")?;
    let name: String =
        form_urlencoded::byte_serialize(path.rsplit('/').next()?.as_bytes()).collect();
    format!("attachment; filename*=UTF-8''{}", name.replace('+', "%20")).try_into().ok()
}

//! What passes between a visitor and a server in a sandbox.

use axum::body::Body;
use axum::response::Response;
use http::request::Parts;
use http::{HeaderName, HeaderValue, Method, Request, header};
use hyper::upgrade::OnUpgrade;

use super::access::TRAFFIC_TOKEN;
use super::address::{Address, ID_HEADER, PORT_HEADER};
use super::exchange::Exchange;
use crate::egress::strip_hop_by_hop;
use crate::hosting::http::HttpRefusal;
use crate::hosting::tenants::database::Sandbox;

/// They are for the gateway. So is an `Authorization` that `access` has removed.
const KEPT_OUT: [&str; 5] = ["x-api-key", "x-access-token", TRAFFIC_TOKEN, ID_HEADER, PORT_HEADER];
/// Orders to a reverse proxy in front, such as to serve one of its own files.
const FOR_A_PROXY: [&str; 2] = ["x-accel-", "x-sendfile"];

pub(super) async fn forward(
    exchange: Exchange,
    (sandbox, address, port): (&Sandbox, &Address, u16),
    mut head: Parts,
    body: Body,
) -> Result<Response, HttpRefusal> {
    if head.method == Method::CONNECT {
        return Err(HttpRefusal::bad("invalid_request", "A port takes HTTP and WebSockets only."));
    }
    let is_websocket = head
        .headers
        .get(header::UPGRADE)
        .is_some_and(|it| it.as_bytes().eq_ignore_ascii_case(b"websocket"));
    let client = head.extensions.remove::<OnUpgrade>().filter(|_| is_websocket);
    strip_hop_by_hop(&mut head.headers);
    KEPT_OUT.into_iter().for_each(|name| drop(head.headers.remove(name)));
    let mask = sandbox.settings.network.mask_request_host.as_ref();
    if let Some(Ok(mask)) = mask.map(|it| it.replace("${PORT}", &port.to_string()).try_into()) {
        let real = head.headers.insert(header::HOST, mask);
        head.headers.extend(real.map(|it| (HeaderName::from_static("x-forwarded-host"), it)));
    }

    let mut response = exchange.send(Request::from_parts(head, body), client).await?;
    let headers = response.headers_mut();
    strip_hop_by_hop(headers);
    let is_order = |name: &&HeaderName| FOR_A_PROXY.iter().any(|it| name.as_str().starts_with(it));
    for name in headers.keys().filter(is_order).cloned().collect::<Vec<_>>() {
        headers.remove(name);
    }
    if !address.has_own_origin {
        // No browser opens a page with those headers. Nor may a cache make one do so.
        headers.remove(header::SET_COOKIE);
        headers.insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static("sandbox"));
        headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    }
    Ok(response.map(Body::new))
}

//! Whether a request may reach the sandbox that it names.

use http::request::Parts;
use http::{HeaderMap, StatusCode};

use super::address::{Address, Service};
use super::signature::{self, Signed};
use crate::hosting::api::not_running;
use crate::hosting::gateway::state::Gateway;
use crate::hosting::http::{HttpRefusal, TokenBucket, single_header};
use crate::hosting::tenants::database::Sandbox;

pub(super) const TRAFFIC_TOKEN: &str = "e2b-traffic-access-token";

/// Gives the sandbox, running. A signed request keeps only what was signed of its query.
///
/// `searches` limits how often a signature that names no sandbox is tried against all of them.
pub(super) async fn admit(
    gateway: &Gateway,
    searches: &TokenBucket,
    address: &Address,
    request: &mut Parts,
) -> Result<Sandbox, HttpRefusal> {
    let signed = if address.service == Service::Daemon { Signed::of(request)? } else { None };
    let sandbox = match (&address.id, &signed) {
        (Some(id), _) => gateway.api.find(id)?.ok_or_else(not_running)?,
        (None, Some(signed)) if searches.take() => {
            let id = gateway.store.sandbox_by_token(|token| signed.is_by(token))?;
            gateway.api.find(&id.ok_or_else(signature::wrong)?)?.ok_or_else(signature::wrong)?
        }
        (None, Some(_)) => {
            return Err(HttpRefusal::busy("rate", "Too many signed URLs name no sandbox."));
        }
        (None, None) => return Err(unauthorized("Name a sandbox, as `E2b-Sandbox-Id`.")),
    };
    match (address.service, signed) {
        (Service::Port(_), _) => check_visitor(&sandbox, &request.headers)?,
        (_, Some(signed)) if signed.is_by(&sandbox.access_token()) => {
            let uri = format!("/files?{}", signed.query).try_into();
            request.uri = uri.map_err(|_| signature::wrong())?;
        }
        (_, Some(_)) => return Err(signature::wrong()),
        (_, None) if gateway.api.is_owner(&sandbox, &request.headers)? => {}
        (_, None) => return Err(unauthorized("Send the sandbox's access token, or its API key.")),
    }
    gateway.api.wake(sandbox).await?.ok_or_else(not_running)
}

/// A public port's only secret is the sandbox's id.
fn check_visitor(sandbox: &Sandbox, headers: &HeaderMap) -> Result<(), HttpRefusal> {
    // Hashes compare in constant time.
    let hash = |token: &str| blake3::hash(token.as_bytes());
    let shown = single_header(headers, TRAFFIC_TOKEN).map(hash);
    if sandbox.traffic_token().is_none_or(|token| Some(hash(&token)) == shown) {
        return Ok(());
    }
    let message = "This sandbox's ports are not public. Send `E2b-Traffic-Access-Token`.";
    Err(HttpRefusal::new(StatusCode::FORBIDDEN, "invalid_traffic_token", message))
}

fn unauthorized(message: &'static str) -> HttpRefusal {
    HttpRefusal::new(StatusCode::UNAUTHORIZED, "invalid_access_token", message)
}

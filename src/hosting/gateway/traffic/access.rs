//! Whether a request may reach the sandbox that it names.

use std::sync::Arc;

use http::request::Parts;
use http::{HeaderMap, StatusCode, header};
use tokio::sync::Mutex;

use super::address::{Address, Service};
use super::signature::{self, Signed};
use crate::hosting::api::not_running;
use crate::hosting::gateway::state::Gateway;
use crate::hosting::http::{HttpRefusal, TokenBucket, authorization, single_header};
use crate::hosting::tenants::database::Sandbox;

pub(super) const TRAFFIC_TOKEN: &str = "e2b-traffic-access-token";

const TRIES_A_SECOND: u32 = 50_000;

/// Tries a signature that names no sandbox against each of them. Anybody can ask for that, so one
/// search runs at a time, and each try is charged.
pub(super) struct Searches(Arc<Mutex<TokenBucket>>);

impl Searches {
    pub(super) fn new() -> Self {
        Self(Arc::new(Mutex::new(TokenBucket::for_rate(TRIES_A_SECOND))))
    }

    async fn signer(&self, gateway: &Gateway, signed: Signed) -> Result<String, HttpRefusal> {
        let budget = Arc::clone(&self.0).lock_owned().await;
        if !budget.take() {
            return Err(HttpRefusal::busy("rate", "Too many signed URLs name no sandbox."));
        }
        let store = gateway.store.clone();
        let search = tokio::task::spawn_blocking(move || {
            store.sandbox_by_token(|token| {
                budget.charge(1);
                signed.is_by(token)
            })
        });
        search.await.map_err(HttpRefusal::unavailable)??.ok_or_else(signature::wrong)
    }
}

/// Gives the sandbox, running. A signed request keeps only what was signed of its query.
pub(super) async fn admit(
    gateway: &Gateway,
    searches: &Searches,
    address: &Address,
    request: &mut Parts,
) -> Result<Sandbox, HttpRefusal> {
    let signed = if address.service == Service::Daemon { Signed::of(request)? } else { None };
    let sandbox = match (&address.id, &signed) {
        (Some(id), _) => gateway.api.find(id)?.ok_or_else(not_running)?,
        (None, Some(signed)) => {
            let id = searches.signer(gateway, signed.clone()).await?;
            gateway.api.find(&id)?.ok_or_else(signature::wrong)?
        }
        (None, None) => return Err(unauthorized("Name a sandbox, as `E2b-Sandbox-Id`.")),
    };
    match (address.service, signed) {
        (Service::Port(_), _) => {
            check_visitor(&sandbox, &request.headers)?;
            if has_our_bearer(gateway, &sandbox, &request.headers)? {
                request.headers.remove(header::AUTHORIZATION);
            }
        }
        (_, Some(signed)) if signed.is_by(&sandbox.access_token()) => {
            let uri = format!("/files?{}", signed.query).try_into();
            request.uri = uri.map_err(|_| signature::wrong())?;
        }
        (_, Some(_)) => return Err(signature::wrong()),
        (_, None) if gateway.api.is_owner(&sandbox, &request.headers)? => {}
        (_, None) => return Err(unauthorized("Send the sandbox's access token, or its API key.")),
    }
    // A stranger must not spend the key's capacity, and no server outlasts a pause.
    let is_public =
        matches!(address.service, Service::Port(_)) && sandbox.traffic_token().is_none();
    gateway.api.wake(sandbox, !is_public).await?.ok_or_else(not_running)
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

/// A server in a sandbox must not learn a key, or a token that runs commands.
fn has_our_bearer(
    gateway: &Gateway,
    sandbox: &Sandbox,
    headers: &HeaderMap,
) -> Result<bool, HttpRefusal> {
    let Some(bearer) = authorization(headers, "Bearer") else { return Ok(false) };
    Ok(sandbox.accepts(bearer) || gateway.store.authenticate_key(bearer)?.is_some())
}

fn unauthorized(message: &'static str) -> HttpRefusal {
    HttpRefusal::new(StatusCode::UNAUTHORIZED, "invalid_access_token", message)
}

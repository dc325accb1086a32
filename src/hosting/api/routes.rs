//! The routes: who is calling, whether they may now, and what each path does.

use std::sync::Arc;

use axum::extract::{Extension, Request};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use axum::{Json, Router};
use http::request::Parts;
use http::{HeaderMap, StatusCode, header};
use serde_json::{Value, json};
use url::form_urlencoded;

use super::creation::Client;
use super::error::{ApiError, conflict, describe, invalid, no_template};
use super::lifecycle::after;
use super::listing::Listing;
use super::settings::{ActionBody, DEFAULT_TIMEOUT, NetworkUpdate, lifetime, parse, untagged};
use super::state::SandboxApi;
use super::turns::Turn;
use super::views;
use crate::hosting::http::{
    AllowedOrigins, ClientConnection, HttpRefusal, authorization, read_body, single_header,
};
use crate::hosting::tenants::database::{ApiKey, Sandbox, SandboxState};
use crate::provider::link::ApiTarget;

/// The first part of every path that the SDKs send here.
const ROOTS: [&str; 9] = [
    "sandboxes",
    "snapshots",
    "templates",
    "default-templates",
    "volumes",
    "secrets",
    "unstable",
    "v2",
    "v3",
];
const BODY_BYTES: usize = 1 << 20;
const LONGEST_IDEMPOTENCY_KEY: usize = 255;

pub(crate) fn routes(api: &Arc<SandboxApi>, origins: &AllowedOrigins) -> Router {
    let (api, origins) = (Arc::clone(api), Arc::new(origins.clone()));
    let handler = any(async move |Extension(connection), request: Request| {
        let domain = origins.sandbox_domain(request.headers());
        serve(api, connection, domain, request).await.map_err(ApiError)
    });
    let paths = ROOTS.iter().flat_map(|root| [format!("/{root}"), format!("/{root}/{{*rest}}")]);
    paths.fold(Router::new(), |router, path| router.route(&path, handler.clone()))
}

async fn serve(
    api: Arc<SandboxApi>,
    connection: ClientConnection,
    domain: String,
    request: Request,
) -> Result<Response, HttpRefusal> {
    let (parts, body) = request.into_parts();
    let permits = api.admission.admit(&api.authenticate(&parts.headers)?)?;
    let _active = connection.begin_request();
    let body = read_body(body, BODY_BYTES.min(api.limits.body_bytes)).await?;
    // A client can hold its body back until its key has been revoked.
    let key = api.authenticate(&parts.headers)?;
    let request = single_header(&parts.headers, "idempotency-key").map(str::to_owned);
    if request.as_ref().is_some_and(|it| !(1..=LONGEST_IDEMPOTENCY_KEY).contains(&it.len())) {
        return Err(invalid("An idempotency key has 1 to 255 characters."));
    }
    let (client, worker) =
        (Client { domain, key, peer: connection.peer, request }, Arc::clone(&api));
    let (key, is_network) = (client.key.id, parts.uri.path().ends_with("/network"));
    let work = move || Ok((worker.answer(&client, &parts, &body)?, permits));
    let whole = async move {
        let (mut response, _permits) = api.admission.run(key, work).await?;
        if let Some(NetworkChanged(sandbox)) = response.extensions_mut().remove() {
            api.open(&sandbox, ApiTarget::Nothing).await?;
        }
        Ok::<_, HttpRefusal>(response)
    };
    if is_network {
        // A narrowing that is stored must reach running commands, even if the client hangs up.
        return tokio::spawn(whole).await.map_err(HttpRefusal::unavailable)?;
    }
    whole.await
}

/// On an answer that must wait until the sandbox's running commands have its new settings.
#[derive(Clone)]
struct NetworkChanged(Sandbox);

impl SandboxApi {
    /// Asks the database every time, so that a revocation holds from the next request on.
    fn authenticate(&self, headers: &HeaderMap) -> Result<ApiKey, HttpRefusal> {
        let refusal = |reason, message| HttpRefusal::new(StatusCode::UNAUTHORIZED, reason, message);
        let key = single_header(headers, "x-api-key").or_else(|| authorization(headers, "Bearer"));
        let key = key.ok_or_else(|| refusal("missing_key", "Send an API key, as `X-API-Key`."))?;
        let message = "The API key is unknown or revoked. `playground api-key create` makes one.";
        self.store.authenticate_key(key)?.ok_or_else(|| refusal("invalid_key", message))
    }

    fn answer(&self, client: &Client, parts: &Parts, body: &[u8]) -> Result<Response, HttpRefusal> {
        let (key, query) = (&client.key, parts.uri.query().unwrap_or_default());
        let path: Vec<&str> = parts.uri.path().split('/').skip(1).collect();
        let is_v2 = path.first() == Some(&"v2");
        let list = |listing| {
            let (page, next) = self.list(key, listing, query)?;
            let kind = [(header::CONTENT_TYPE, "application/json")];
            Ok((next.map(|token| [("x-next-token", token)]), kind, page).into_response())
        };
        match (parts.method.as_str(), &path[usize::from(is_v2)..]) {
            ("POST", ["sandboxes"]) => {
                Ok(created(views::handle(&self.create(client, parse(body)?)?, &client.domain)))
            }
            ("GET", ["sandboxes"]) => {
                list(if is_v2 { Listing::Sandboxes } else { Listing::Running })
            }
            ("GET", ["snapshots"]) => list(Listing::Snapshots),
            ("GET", ["sandboxes", "metrics"]) => Err(not_implemented(&path)),
            ("GET", ["sandboxes", id]) => {
                Ok(Json(views::detail(&self.owned(key, id)?)).into_response())
            }
            ("GET", ["sandboxes", id, "metrics"]) => {
                Ok(Json(self.metrics(&self.owned(key, id)?, query)?).into_response())
            }
            ("DELETE", ["sandboxes", id]) => {
                self.remove(client, &self.owned(key, id)?, "sandbox_killed")
            }
            ("DELETE", ["templates", name]) => {
                let name: String = form_urlencoded::parse(name.as_bytes()).map(|it| it.0).collect();
                let snapshot = self.store.snapshot(key, untagged(&name))?;
                self.remove(
                    client,
                    &snapshot.ok_or_else(|| no_template(&name))?,
                    "snapshot_deleted",
                )
            }
            ("POST", ["sandboxes", id, "fork"]) => {
                let (source, body) = (self.owned(key, id)?, ActionBody::parse(body)?);
                let forks = self.fork(client, &source, body.forks()?, lifetime(body.timeout)?)?;
                if let Some(Err(refusal)) =
                    forks.first().filter(|_| forks.iter().all(Result::is_err))
                {
                    return Err(refusal.clone());
                }
                let view = |fork: &Result<_, _>| match fork {
                    Ok(sandbox) => json!({ "sandbox": views::handle(sandbox, &client.domain) }),
                    Err(refusal) => json!({ "error": describe(refusal) }),
                };
                Ok(created(forks.iter().map(view).collect()))
            }
            ("POST", ["sandboxes", id, "snapshots"]) => {
                let (source, body) = (self.owned(key, id)?, ActionBody::parse(body)?);
                Ok(created(views::snapshot(&self.snapshot(
                    client,
                    &source,
                    body.snapshot_name()?,
                )?)))
            }
            (
                "POST",
                [
                    "sandboxes",
                    id,
                    action @ ("connect" | "resume" | "pause" | "timeout" | "refreshes"),
                ],
            )
            | ("PUT", ["sandboxes", id, action @ "paused-retention"]) => {
                self.change(client, id, action, &ActionBody::parse(body)?)
            }
            ("PUT", ["sandboxes", id, "network"]) => self.change_network(client, id, parse(body)?),
            _ => Err(not_implemented(&path)),
        }
    }

    fn remove(
        &self,
        client: &Client,
        sandbox: &Sandbox,
        action: &'static str,
    ) -> Result<Response, HttpRefusal> {
        // What the operator has suspended is kept for the operator.
        if sandbox.tenant.suspended {
            return Err(HttpRefusal::suspended());
        }
        self.record(sandbox, action, Some(client.peer));
        self.destroy(sandbox.id()).map(no_content)
    }

    /// The key's own sandbox, which no other request changes while the turn is held.
    fn for_change(&self, key: &ApiKey, id: &str) -> Result<(Turn<'_>, Sandbox), HttpRefusal> {
        // Before the turn too, so that no key can wait on another's sandbox.
        self.owned(key, id)?;
        let turn = self.turns.wait_for(id);
        let sandbox = self.owned(key, id)?;
        if sandbox.tenant.suspended {
            return Err(HttpRefusal::suspended());
        }
        Ok((turn, sandbox))
    }

    fn change_network(
        &self,
        client: &Client,
        id: &str,
        body: NetworkUpdate,
    ) -> Result<Response, HttpRefusal> {
        let (_turn, mut sandbox) = self.for_change(&client.key, id)?;
        if sandbox.state == SandboxState::Paused {
            return Err(conflict("The sandbox is paused. `connect` resumes it."));
        }
        sandbox.settings.network = body.replace(sandbox.settings.network)?;
        self.save(&sandbox, sandbox.state)?;
        self.record(&sandbox, "sandbox_network_changed", Some(client.peer));
        Ok((StatusCode::NO_CONTENT, Extension(NetworkChanged(sandbox)), ()).into_response())
    }

    fn change(
        &self,
        client: &Client,
        id: &str,
        action: &str,
        body: &ActionBody,
    ) -> Result<Response, HttpRefusal> {
        let (_turn, mut sandbox) = self.for_change(&client.key, id)?;
        body.size.check(sandbox.size)?;
        let (state, peer) = (sandbox.state, Some(client.peer));
        let at_least = sandbox.deadline.max(Some(after(body.timeout.unwrap_or(DEFAULT_TIMEOUT))));
        match (action, state == SandboxState::Paused) {
            ("connect" | "resume", true) => {
                let resumed = self.resume(sandbox, lifetime(body.timeout)?, peer)?;
                return Ok(created(views::handle(&resumed, &client.domain)));
            }
            ("paused-retention", is_paused) => {
                sandbox.settings.paused_retention = body.paused_retention_seconds;
                if is_paused {
                    sandbox.deadline = body.paused_retention_seconds.map(after);
                }
            }
            (_, true) => return Err(conflict("The sandbox is paused. `connect` resumes it.")),
            ("resume", false) => return Err(conflict("The sandbox is running already.")),
            ("pause", false) => return self.pause(sandbox, peer).map(no_content),
            ("timeout", false) => {
                let timeout = body.timeout.ok_or_else(|| invalid("`timeout` is missing."))?;
                sandbox.deadline = Some(after(timeout));
            }
            (_, false) => sandbox.deadline = at_least,
        }
        self.save(&sandbox, state)?;
        Ok(match action {
            "connect" => Json(views::handle(&sandbox, &client.domain)).into_response(),
            _ => no_content(()),
        })
    }
}

fn created(view: Value) -> Response {
    (StatusCode::CREATED, Json(view)).into_response()
}

fn no_content((): ()) -> Response {
    StatusCode::NO_CONTENT.into_response()
}

/// Never 404, which the SDKs take for a sandbox that is gone, or for nothing to delete.
fn not_implemented(path: &[&str]) -> HttpRefusal {
    let has = |part| path.contains(&part);
    let message = if has("templates") || has("default-templates") {
        "Building and managing templates through the API is not supported. The operator adds one \
         with `playground template add NAME --from IMAGE`."
    } else if has("volumes") {
        "Volumes are not supported."
    } else if has("secrets") {
        "Secrets are not supported. Pass variables to `create`, or have the operator put \
         `network.credentials` in the key's policy."
    } else if has("logs") {
        "A sandbox's logs are not supported. The operator has `playground user logs ID`."
    } else {
        "This call is not supported."
    };
    HttpRefusal::new(StatusCode::NOT_IMPLEMENTED, "unsupported", message)
}

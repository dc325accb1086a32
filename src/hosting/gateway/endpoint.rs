//! `/mcp`: who is calling, whether they may now, and in which session. Then rmcp takes over.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::body::{Body, HttpBody};
use axum::extract::{Extension, Request};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, any};
use http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use rmcp::model::{CancelledNotificationParam, ProtocolVersion, RequestId};
use rmcp::transport::common::http_header::{HEADER_MCP_PROTOCOL_VERSION, HEADER_SESSION_ID};
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio_util::sync::CancellationToken;

use super::Gateway;
use super::client_info::ClientInfo;
use super::connections::{Connection, Working};
use super::front::{credentials, read_body};
use super::refusal::Refusal;
use super::relay::Relay;
use super::seat::{Seat, Slot};
use super::session::Session;
use super::site::sole;
use crate::hosting::database::Tenant;
use crate::provider::jsonrpc;

/// A body this small is read before a slot is taken, so a tenant at its limit is still heard.
const SMALL_BODY: u64 = 4096;

struct Endpoint {
    gateway: Arc<Gateway>,
    transport: StreamableHttpService<Relay, NeverSessionManager>,
}

/// Goes with a request through rmcp to the relay, and holds its slot until that is done.
pub(super) struct Admitted {
    pub(super) seat: Arc<Seat>,
    pub(super) peer: SocketAddr,
    /// Only for a request in a session.
    pub(super) cancelled: Option<CancellationToken>,
    /// From the session's `initialize`.
    pub(super) client: Option<ClientInfo>,
    _held: (Option<Slot>, Working),
}

impl Drop for Admitted {
    fn drop(&mut self) {
        self.cancelled.iter().for_each(CancellationToken::cancel);
    }
}

/// As much of a message as admission needs. rmcp judges the rest, and all that is malformed.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Envelope<'a> {
    id: Option<RequestId>,
    method: String,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Greeting {
    #[serde(rename = "clientInfo")]
    client: ClientInfo,
}

#[derive(Deserialize)]
struct Named {
    name: String,
}

pub(super) fn route(gateway: &Arc<Gateway>) -> MethodRouter {
    // rmcp's own sessions belong to nobody and expire, and `front` checks Host for every route.
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .with_max_request_body_bytes(gateway.limits.body_bytes)
        .disable_allowed_hosts();
    let relayed = Arc::clone(gateway);
    let relay = move || Ok(Relay(Arc::clone(&relayed)));
    let transport = StreamableHttpService::new(relay, Arc::default(), config);
    let endpoint = Arc::new(Endpoint { gateway: Arc::clone(gateway), transport });
    any(async move |Extension(connection): Extension<Connection>, request: Request| {
        let seat = match endpoint.authenticate(request.headers()) {
            Ok(Some(tenant)) => endpoint.gateway.seats.of(tenant),
            Ok(None) => return endpoint.challenge(request.headers()),
            Err(refusal) => return refusal.into_response(),
        };
        let claim = connection.claim(seat.tenant.id).map(Arc::new);
        let outcome = endpoint.serve(&seat, &connection, claim.as_ref().err(), request).await;
        let response = outcome.unwrap_or_else(|refusal| (Extension(seat), refusal).into_response());
        // The claim goes with the response, so that it also lasts through a refusal's pause.
        (claim.ok().map(Extension), response).into_response()
    })
}

impl Endpoint {
    /// Asks the store every time, so that a revocation holds from the next request on.
    fn authenticate(&self, headers: &HeaderMap) -> Result<Option<Tenant>, Refusal> {
        let Some(token) = credentials(headers, "Bearer") else { return Ok(None) };
        match (self.gateway.store.authenticate(token)?, &self.gateway.issuer) {
            (None, Some(issuer)) => Ok(issuer.authenticate(&self.gateway.store, token)?),
            (tenant, _) => Ok(tenant),
        }
    }

    fn challenge(&self, headers: &HeaderMap) -> Response {
        let mut challenge = String::from("Bearer realm=\"playground\"");
        let (reason, message) = if headers.contains_key(header::AUTHORIZATION) {
            challenge += ", error=\"invalid_token\"";
            ("invalid_token", "The token is unknown, expired or revoked.")
        } else {
            ("missing_token", "Send a token, as `Authorization: Bearer TOKEN`.")
        };
        if let Some(issuer) = &self.gateway.issuer {
            challenge += &format!(", resource_metadata=\"{}\"", issuer.resource_metadata_url());
        }
        let refusal = Refusal::new(StatusCode::UNAUTHORIZED, reason, message);
        ([(header::WWW_AUTHENTICATE, challenge)], refusal).into_response()
    }

    /// `no_room` is why the connection could not be claimed, if it could not.
    async fn serve(
        &self,
        seat: &Arc<Seat>,
        connection: &Connection,
        no_room: Option<&Refusal>,
        request: Request,
    ) -> Result<Response, Refusal> {
        let (seats, (mut parts, body)) = (&self.gateway.seats, request.into_parts());
        seats.charge(seat)?;
        let (session, client) = session_of(seat, &parts.headers)?.unzip();
        if let (&Method::DELETE, Some(session)) = (&parts.method, session) {
            seat.sessions.end(session);
            return Ok(StatusCode::NO_CONTENT.into_response());
        }

        let is_small = body.size_hint().upper().is_some_and(|bytes| bytes <= SMALL_BODY);
        let take_slot = || no_room.cloned().map_or_else(|| seats.slot(seat), Err);
        let mut slot = if is_small { None } else { Some(take_slot()?) };
        let body = read_body(body, self.gateway.limits.body_bytes).await?;
        jsonrpc::parsed_size(&body).map_err(|cause| {
            Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, "body_too_large", cause.to_string())
        })?;
        // A client can hold its body back until its token has been revoked.
        if self.authenticate(&parts.headers)?.is_none() {
            return Ok(self.challenge(&parts.headers));
        }
        let Envelope { id, method, params } = serde_json::from_slice(&body).unwrap_or_default();
        if method == "notifications/cancelled" && id.is_none() {
            cancel(seat, session, params);
        } else if slot.is_none() {
            slot = Some(take_slot().or_else(|refusal| {
                let tool = parse::<Named>(params).map(|it| it.name);
                let is_urgent = jsonrpc::is_urgent(&method, tool.as_deref());
                is_urgent.then(|| seat.reserved_slot()).flatten().ok_or(refusal)
            })?);
        }
        let greeting = parse::<Greeting>(params.filter(|_| method == "initialize"));
        let cancelled = session.zip(id).map(|(session, id)| {
            let cancelled = CancellationToken::new();
            seat.sessions.track(session, id, cancelled.clone());
            cancelled
        });
        let (peer, _held) = (connection.peer, (slot, connection.work()));
        parts.extensions.insert(Arc::new(Admitted {
            seat: Arc::clone(seat),
            peer,
            cancelled,
            client: client.flatten(),
            _held,
        }));

        let mut response =
            self.transport.handle(Request::from_parts(parts, Body::from(body))).await;
        if method == "initialize" && response.status() == StatusCode::OK {
            let session = seat.sessions.begin(greeting.as_ref().map(|it| &it.client));
            let session = session.map_err(Refusal::unavailable)?;
            let id = HeaderValue::try_from(session).map_err(Refusal::unavailable)?;
            response.headers_mut().insert(HEADER_SESSION_ID, id);
        }
        Ok(response.into_response())
    }
}

fn session_of(
    seat: &Seat,
    headers: &HeaderMap,
) -> Result<Option<(Session, Option<ClientInfo>)>, Refusal> {
    let version = sole(headers, HEADER_MCP_PROTOCOL_VERSION);
    let has_no_sessions = version >= Some(ProtocolVersion::V_2026_07_28.as_str());
    if has_no_sessions || !headers.contains_key(HEADER_SESSION_ID) {
        return Ok(None);
    }
    let session = sole(headers, HEADER_SESSION_ID).and_then(|id| seat.sessions.find(id));
    let message = "No such session. Send `initialize` again.";
    session.map(Some).ok_or_else(|| Refusal::new(StatusCode::NOT_FOUND, "unknown_session", message))
}

fn parse<T: DeserializeOwned>(params: Option<&RawValue>) -> Option<T> {
    serde_json::from_str(params?.get()).ok()
}

fn cancel(seat: &Seat, session: Option<Session>, params: Option<&RawValue>) {
    let params = parse::<CancelledNotificationParam>(params);
    if let Some((session, request)) = session.zip(params.and_then(|it| it.request_id)) {
        seat.sessions.cancel(session, Some(&request));
    }
}

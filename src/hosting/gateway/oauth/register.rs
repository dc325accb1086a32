//! Dynamic client registration (RFC 7591). It is open to all, and by itself grants nothing.

use axum::Json;
use axum::body::Body;
use axum::extract::{Extension, State};
use http::StatusCode;
use serde_json::{Value, json};

use super::client::Metadata;
use super::{AUTH_METHODS, GRANT_TYPES, MAX_BODY, Server};
use crate::hosting::database::{Secret, now};
use crate::hosting::gateway::connections::Connection;
use crate::hosting::gateway::front::read_body;
use crate::hosting::gateway::refusal::Refusal;

pub(super) async fn register(
    State(server): State<Server>,
    Extension(Connection { peer, .. }): Extension<Connection>,
    body: Body,
) -> Result<(StatusCode, Json<Value>), Refusal> {
    let metadata = Metadata::parse(&read_body(body, MAX_BODY).await?)?;
    let Some(method) = metadata.auth_method(&AUTH_METHODS, "client_secret_basic") else {
        let message =
            format!("`token_endpoint_auth_method` is one of {}.", AUTH_METHODS.join(", "));
        return Err(Refusal::bad("invalid_client_metadata", message));
    };
    let client = metadata.into_client(Secret::mint("client_")?.expose().to_owned())?;
    if !server.issuer.registrations.take() {
        return Err(Refusal::busy("rate", "Too many clients are registering. Try again."));
    }

    let (secret, now) = ((method != "none").then(|| Secret::mint("pgs_")).transpose()?, now());
    let mut registration = json!({
        "client_id": client.id,
        "client_id_issued_at": now,
        "client_name": client.name,
        "redirect_uris": client.redirect_uris,
        "token_endpoint_auth_method": method,
        "grant_types": GRANT_TYPES,
        "response_types": ["code"],
    });
    if let Some(secret) = &secret {
        registration["client_secret"] = secret.expose().into();
        registration["client_secret_expires_at"] = 0.into();
    }
    let stored = server.change(move |gateway| {
        gateway.store.register_client(&client, secret.as_ref(), now)?;
        gateway.record(None, peer, "register", Some(&client.id));
        Ok(())
    });
    stored.await?;
    Ok((StatusCode::CREATED, Json(registration)))
}

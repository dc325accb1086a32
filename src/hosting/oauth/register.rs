//! Dynamic client registration (RFC 7591). It is open to all, and by itself grants nothing.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::{Extension, State};
use http::StatusCode;
use serde_json::{Value, json};

use super::client::ClientMetadata;
use super::issuer::{AUTH_METHODS, GRANT_TYPES, Issuer};
use super::parameters::MAX_BODY;
use crate::hosting::http::{ClientConnection, HttpRefusal, read_body};
use crate::hosting::tenants::{TenantSecret, now};

pub(super) async fn register(
    State(issuer): State<Arc<Issuer>>,
    Extension(ClientConnection { peer, .. }): Extension<ClientConnection>,
    body: Body,
) -> Result<(StatusCode, Json<Value>), HttpRefusal> {
    let metadata = ClientMetadata::parse(&read_body(body, MAX_BODY).await?)?;
    let Some(method) = metadata.auth_method(&AUTH_METHODS, "client_secret_basic") else {
        let message =
            format!("`token_endpoint_auth_method` is one of {}.", AUTH_METHODS.join(", "));
        return Err(HttpRefusal::bad("invalid_client_metadata", message));
    };
    let client = metadata.into_client(TenantSecret::mint("client_")?.expose().to_owned())?;
    if !issuer.registrations.take() {
        return Err(HttpRefusal::busy("rate", "Too many clients are registering. Try again."));
    }

    let (secret, now) =
        ((method != "none").then(|| TenantSecret::mint("pgs_")).transpose()?, now());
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
    let stored = issuer.change(move |issuer| {
        issuer.store.register_client(&client, secret.as_ref(), now)?;
        issuer.record(None, peer, "register", &client.id);
        Ok(())
    });
    stored.await?;
    Ok((StatusCode::CREATED, Json(registration)))
}

//! The token endpoint, and revocation (RFC 7009).

use axum::Json;
use axum::body::Body;
use axum::extract::{Extension, State};
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use http::{HeaderMap, StatusCode, header};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::documents::names_a_document;
use super::{Parameters, Server};
use crate::hosting::database::oauth::{ACCESS_SECONDS, Exchange, Proof};
use crate::hosting::database::{Store, now};
use crate::hosting::gateway::connections::Connection;
use crate::hosting::gateway::front::credentials;
use crate::hosting::gateway::refusal::Refusal;

pub(super) async fn issue(
    State(server): State<Server>,
    Extension(connection): Extension<Connection>,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<Value>, Failure> {
    let Server { gateway, issuer } = &server;
    let form = Parameters::read(body).await?;
    let proof = proof(&form)?;
    let client = authenticate(&gateway.store, &headers, &form)?;
    issuer.check_resource(form.optional("resource")?)?;

    let invalid = || Refusal::bad("invalid_grant", "The code or token is wrong, used or expired.");
    let grant = gateway.store.grant(&proof, &client, &issuer.resource, now());
    let grant = grant.map_err(Refusal::from)?.ok_or_else(invalid)?;
    gateway.seats.charge(&gateway.seats.of(grant.tenant.clone()))?;
    // Closing this connection to make room would cost the client its only refresh token.
    let (peer, _working) = (connection.peer, connection.work());
    let exchange = server.change(move |gateway| {
        let exchange = gateway.store.exchange(&grant, &proof, now())?;
        let record = |action| gateway.record(Some(&grant.tenant.name), peer, action, Some(&client));
        match exchange {
            Exchange::Issued { is_repeat: false, .. } => record("token"),
            Exchange::Issued { is_repeat: true, .. } => record("token_on_reuse"),
            Exchange::Reused => record("revoke_on_reuse"),
            Exchange::Invalid => {}
        }
        Ok(exchange)
    });
    let Exchange::Issued { access, refresh, .. } = exchange.await? else {
        return Err(invalid().into());
    };
    Ok(Json(json!({
        "access_token": access.expose(),
        "token_type": "Bearer",
        "expires_in": ACCESS_SECONDS,
        "refresh_token": refresh.expose(),
    })))
}

/// Either kind of token ends its whole grant. An unknown one is no error.
pub(super) async fn revoke(
    State(server): State<Server>,
    Extension(Connection { peer, .. }): Extension<Connection>,
    headers: HeaderMap,
    body: Body,
) -> Result<(), Failure> {
    let (store, form) = (&server.gateway.store, Parameters::read(body).await?);
    let client = authenticate(store, &headers, &form)?;
    let grant = store.grant_of_token(form.required("token")?, &client).map_err(Refusal::from)?;
    let Some(grant) = grant else { return Ok(()) };
    let revoked = server.change(move |gateway| {
        gateway.store.revoke(&grant)?;
        gateway.record(Some(&grant.tenant.name), peer, "revoke", Some(&client));
        Ok(())
    });
    Ok(revoked.await?)
}

fn proof(form: &Parameters) -> Result<Proof, Refusal> {
    match form.required("grant_type")? {
        "authorization_code" => {
            let verifier = form.required("code_verifier")?;
            if !(43..=128).contains(&verifier.len()) {
                return Err(Refusal::bad(
                    "invalid_grant",
                    "`code_verifier` has 43 to 128 characters.",
                ));
            }
            Ok(Proof::Code {
                code: form.required("code")?.to_owned(),
                challenge: URL_SAFE_NO_PAD.encode(Sha256::digest(verifier)),
                redirect_uri: form.optional("redirect_uri")?.map(String::from),
            })
        }
        "refresh_token" => Ok(Proof::Refresh(form.required("refresh_token")?.to_owned())),
        _ => {
            Err(Refusal::bad("unsupported_grant_type", "Use authorization_code or refresh_token."))
        }
    }
}

/// The client's id. The ids and secrets minted here need no percent-decoding.
fn authenticate(store: &Store, headers: &HeaderMap, form: &Parameters) -> Result<String, Refusal> {
    let basic = credentials(headers, "Basic").and_then(|it| STANDARD.decode(it).ok());
    let basic = basic.and_then(|it| String::from_utf8(it).ok());
    let (id, secret) = match basic.as_deref().and_then(|it| it.rsplit_once(':')) {
        Some((id, secret)) => (id, Some(secret).filter(|it| !it.is_empty())),
        None => (form.required("client_id")?, form.optional("client_secret")?),
    };
    // A document's client is public: it was checked at consent, and PKCE does the rest.
    if (names_a_document(id) && secret.is_none()) || store.knows_client(id, secret)? {
        return Ok(id.to_owned());
    }
    let message = "The client is unknown, or its secret is wrong.";
    Err(Refusal::new(StatusCode::UNAUTHORIZED, "invalid_client", message))
}

/// A refusal, with the challenge that a 401 must carry.
pub(super) struct Failure(Refusal);

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self(refusal)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let challenge = [(header::WWW_AUTHENTICATE, "Basic realm=\"playground\"")];
        ((self.0.status == StatusCode::UNAUTHORIZED).then_some(challenge), self.0).into_response()
    }
}

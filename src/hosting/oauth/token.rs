//! The token endpoint, and revocation (RFC 7009).

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::{Extension, State};
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use http::{HeaderMap, StatusCode, header};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::documents::is_document_url;
use super::issuer::Issuer;
use super::parameters::Parameters;
use super::store::{ACCESS_SECONDS, Proof, TokenExchange};
use crate::hosting::http::{ClientConnection, HttpRefusal, authorization};
use crate::hosting::tenants::database::Database;
use crate::hosting::tenants::now;

pub(super) async fn issue(
    State(issuer): State<Arc<Issuer>>,
    Extension(connection): Extension<ClientConnection>,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<Value>, TokenRefusal> {
    let form = Parameters::read(body).await?;
    let proof = proof(&form)?;
    let client = authenticate(&issuer.store, &headers, &form)?;
    issuer.check_resource(form.optional("resource")?)?;

    let invalid =
        || HttpRefusal::bad("invalid_grant", "The code or token is wrong, used or expired.");
    let grant = issuer.store.grant(&proof, &client, &issuer.resource, now());
    let grant = grant.map_err(HttpRefusal::from)?.ok_or_else(invalid)?;
    // Not `invalid_grant`, at which a client throws away a token that will work again.
    if grant.identity.tenant.suspended {
        return Err(HttpRefusal::suspended().into());
    }
    (issuer.check_rate)(grant.identity.tenant.clone())?;
    // Closing this connection to make room would cost the client its only refresh token.
    let (peer, _active) = (connection.peer, connection.begin_request());
    let exchange = issuer.change(move |issuer| {
        let exchange = issuer.store.exchange(&grant, &proof, now())?;
        let record = |action| issuer.record(Some(&grant.identity), peer, action, &client);
        match exchange {
            TokenExchange::Issued { is_repeat: false, .. } => record("token"),
            TokenExchange::Issued { is_repeat: true, .. } => record("token_on_reuse"),
            TokenExchange::Reused => record("revoke_on_reuse"),
            TokenExchange::Invalid => {}
        }
        Ok(exchange)
    });
    let TokenExchange::Issued { access, refresh, .. } = exchange.await? else {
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
    State(issuer): State<Arc<Issuer>>,
    Extension(ClientConnection { peer, .. }): Extension<ClientConnection>,
    headers: HeaderMap,
    body: Body,
) -> Result<(), TokenRefusal> {
    let (store, form) = (&issuer.store, Parameters::read(body).await?);
    let client = authenticate(store, &headers, &form)?;
    let grant =
        store.grant_of_token(form.required("token")?, &client).map_err(HttpRefusal::from)?;
    let Some(grant) = grant else { return Ok(()) };
    let revoked = issuer.change(move |issuer| {
        issuer.store.revoke(&grant)?;
        issuer.record(Some(&grant.identity), peer, "revoke", &client);
        Ok(())
    });
    Ok(revoked.await?)
}

fn proof(form: &Parameters) -> Result<Proof, HttpRefusal> {
    match form.required("grant_type")? {
        "authorization_code" => {
            let verifier = form.required("code_verifier")?;
            if !(43..=128).contains(&verifier.len()) {
                return Err(HttpRefusal::bad(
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
        _ => Err(HttpRefusal::bad(
            "unsupported_grant_type",
            "Use authorization_code or refresh_token.",
        )),
    }
}

/// The client's id. The ids and secrets minted here need no percent-decoding.
fn authenticate(
    store: &Database,
    headers: &HeaderMap,
    form: &Parameters,
) -> Result<String, HttpRefusal> {
    let basic = authorization(headers, "Basic").and_then(|it| STANDARD.decode(it).ok());
    let basic = basic.and_then(|it| String::from_utf8(it).ok());
    let (id, secret) = match basic.as_deref().and_then(|it| it.rsplit_once(':')) {
        Some((id, secret)) => (id, Some(secret).filter(|it| !it.is_empty())),
        None => (form.required("client_id")?, form.optional("client_secret")?),
    };
    // A document's client is public: it was checked at consent, and PKCE does the rest.
    if (is_document_url(id) && secret.is_none()) || store.knows_client(id, secret)? {
        return Ok(id.to_owned());
    }
    let message = "The client is unknown, or its secret is wrong.";
    Err(HttpRefusal::new(StatusCode::UNAUTHORIZED, "invalid_client", message))
}

/// A refusal, with the challenge that a 401 must carry.
pub(super) struct TokenRefusal(HttpRefusal);

impl From<HttpRefusal> for TokenRefusal {
    fn from(refusal: HttpRefusal) -> Self {
        Self(refusal)
    }
}

impl IntoResponse for TokenRefusal {
    fn into_response(self) -> Response {
        let challenge = [(header::WWW_AUTHENTICATE, "Basic realm=\"playground\"")];
        ((self.0.status == StatusCode::UNAUTHORIZED).then_some(challenge), self.0).into_response()
    }
}

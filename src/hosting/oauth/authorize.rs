//! The authorization endpoint. It keeps no state: the form posts back to its own URL, and the
//! request is checked again. No cookie is set, so CSRF gains nothing: only the invite grants
//! access.
//!
//! A faulty request gets a page and never a redirect. Anybody can register a client, so an
//! automatic redirect would make this an open redirector (RFC 9700, 4.11.2).

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Extension, RawQuery, State};
use axum::response::{IntoResponse, Redirect, Response};
use http::StatusCode;
use url::Url;

use super::client::redirect_matches;
use super::documents::is_document_url;
use super::issuer::Issuer;
use super::page;
use super::parameters::Parameters;
use super::store::Consent;
use crate::hosting::http::{ClientConnection, HttpRefusal};
use crate::hosting::tenants::now;

/// A SHA-256 digest in unpadded base64.
const CHALLENGE_LENGTH: usize = 43;

struct AuthorizationRequest {
    consent: Consent,
    /// The redirect URI, with what every answer carries.
    redirect_url: Url,
}

pub(super) async fn ask(State(issuer): State<Arc<Issuer>>, RawQuery(query): RawQuery) -> Response {
    match check(&issuer, query).await {
        Ok(request) => page::consent(&request.consent, None).into_response(),
        Err(refusal) => page::failure(refusal),
    }
}

pub(super) async fn decide(
    State(issuer): State<Arc<Issuer>>,
    Extension(ClientConnection { peer, .. }): Extension<ClientConnection>,
    RawQuery(query): RawQuery,
    body: Body,
) -> Response {
    let decision = async {
        let form = Parameters::read(body).await?;
        let AuthorizationRequest { consent, redirect_url } = check(&issuer, query).await?;
        if form.optional("deny")?.is_some() {
            return Ok(redirect(redirect_url, "error", "access_denied"));
        }
        let invite = form.optional("invite")?.unwrap_or_default().to_owned();
        let answer = issuer.change(move |issuer| {
            let Some((identity, code)) = issuer.store.consent(&invite, &consent, now())? else {
                let message = "This invite is mistyped, used or expired.";
                let refusal = HttpRefusal::new(StatusCode::FORBIDDEN, "invalid_invite", message);
                return Ok(refusal.with_body(page::consent(&consent, Some(message))));
            };
            issuer.record(Some(&identity), peer, "consent", &consent.client.id);
            Ok(redirect(redirect_url, "code", code.expose()))
        });
        answer.await
    };
    decision.await.unwrap_or_else(page::failure)
}

async fn check(
    issuer: &Issuer,
    query: Option<String>,
) -> Result<AuthorizationRequest, HttpRefusal> {
    let query = Parameters::parse(query.unwrap_or_default().as_bytes());
    if query.required("response_type")? != "code" {
        return Err(HttpRefusal::bad(
            "unsupported_response_type",
            "`response_type` must be `code`.",
        ));
    }
    let challenge = query.required("code_challenge")?;
    if query.optional("code_challenge_method")? != Some("S256")
        || challenge.len() != CHALLENGE_LENGTH
    {
        return Err(HttpRefusal::bad(
            "invalid_request",
            "A PKCE challenge by the method S256 is required.",
        ));
    }
    issuer.check_resource(query.optional("resource")?)?;

    let id = query.required("client_id")?;
    let client = if is_document_url(id) {
        issuer.documents.client(id).await?
    } else {
        let message = "This client is not registered. Remove the connector and add it again.";
        issuer.store.client(id)?.ok_or_else(|| HttpRefusal::bad("invalid_client", message))?
    };
    let redirect_uri = match (query.optional("redirect_uri")?, client.redirect_uris.as_slice()) {
        (None, [only]) => only.clone(),
        _ => query.required("redirect_uri")?.to_owned(),
    };
    let mut redirect_url = Url::parse(&redirect_uri)
        .ok()
        .filter(|_| client.redirect_uris.iter().any(|it| redirect_matches(it, &redirect_uri)))
        .ok_or_else(|| {
            HttpRefusal::bad("invalid_request", "`redirect_uri` is not one of this client's.")
        })?;
    redirect_url
        .query_pairs_mut()
        .extend_pairs(query.optional("state")?.map(|state| ("state", state)))
        .append_pair("iss", &issuer.url);

    let (challenge, resource) = (challenge.to_owned(), issuer.resource.clone());
    Ok(AuthorizationRequest {
        consent: Consent { client, redirect_uri, challenge, resource },
        redirect_url,
    })
}

/// 303, so that the browser doesn't post the invite on to the client.
fn redirect(mut redirect_url: Url, name: &str, value: &str) -> Response {
    redirect_url.query_pairs_mut().append_pair(name, value);
    Redirect::to(redirect_url.as_str()).into_response()
}

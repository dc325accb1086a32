//! The authorization endpoint. It keeps no state: the form posts back to its own URL, and the
//! request is checked again. There is no cookie to ride on; the invite is the only authority.
//!
//! A faulty request gets a page and never a redirect. Anybody can register a client, so an
//! automatic redirect would lend this site's name to any link (RFC 9700, 4.11.2).

use axum::body::Body;
use axum::extract::{Extension, RawQuery, State};
use axum::response::{IntoResponse, Redirect, Response};
use http::StatusCode;
use url::Url;

use super::client::redirect_matches;
use super::documents::names_a_document;
use super::{Parameters, Server, page};
use crate::hosting::database::now;
use crate::hosting::database::oauth::Consent;
use crate::hosting::gateway::connections::Connection;
use crate::hosting::gateway::refusal::Refusal;

/// A SHA-256 digest in unpadded base64.
const CHALLENGE_LENGTH: usize = 43;

struct Request {
    consent: Consent,
    /// The redirect URI, with what every answer carries.
    back: Url,
}

pub(super) async fn ask(State(server): State<Server>, RawQuery(query): RawQuery) -> Response {
    match check(&server, query).await {
        Ok(request) => page::consent(&request.consent, None).into_response(),
        Err(refusal) => page::failure(refusal),
    }
}

pub(super) async fn decide(
    State(server): State<Server>,
    Extension(Connection { peer, .. }): Extension<Connection>,
    RawQuery(query): RawQuery,
    body: Body,
) -> Response {
    let decision = async {
        let form = Parameters::read(body).await?;
        let Request { consent, back } = check(&server, query).await?;
        if form.optional("deny")?.is_some() {
            return Ok(redirect(back, "error", "access_denied"));
        }
        let invite = form.optional("invite")?.unwrap_or_default().to_owned();
        let answer = server.change(move |gateway| {
            let Some((tenant, code)) = gateway.store.consent(&invite, &consent, now())? else {
                let message = "This invite is mistyped, used or expired.";
                let refusal = Refusal::new(StatusCode::FORBIDDEN, "invalid_invite", message);
                return Ok(refusal.with_body(page::consent(&consent, Some(message))));
            };
            gateway.record(Some(&tenant.name), peer, "consent", Some(&consent.client.id));
            Ok(redirect(back, "code", code.expose()))
        });
        answer.await
    };
    decision.await.unwrap_or_else(page::failure)
}

async fn check(
    Server { gateway, issuer }: &Server,
    query: Option<String>,
) -> Result<Request, Refusal> {
    let query = Parameters::parse(query.unwrap_or_default().as_bytes());
    if query.required("response_type")? != "code" {
        return Err(Refusal::bad("unsupported_response_type", "`response_type` must be `code`."));
    }
    let challenge = query.required("code_challenge")?;
    if query.optional("code_challenge_method")? != Some("S256")
        || challenge.len() != CHALLENGE_LENGTH
    {
        return Err(Refusal::bad(
            "invalid_request",
            "A PKCE challenge by the method S256 is required.",
        ));
    }
    issuer.check_resource(query.optional("resource")?)?;

    let id = query.required("client_id")?;
    let client = if names_a_document(id) {
        issuer.documents.client(id).await?
    } else {
        let message = "This client is not registered. Remove the connector and add it again.";
        gateway.store.client(id)?.ok_or_else(|| Refusal::bad("invalid_client", message))?
    };
    let redirect_uri = match (query.optional("redirect_uri")?, client.redirect_uris.as_slice()) {
        (None, [only]) => only.clone(),
        _ => query.required("redirect_uri")?.to_owned(),
    };
    let mut back = Url::parse(&redirect_uri)
        .ok()
        .filter(|_| client.redirect_uris.iter().any(|it| redirect_matches(it, &redirect_uri)))
        .ok_or_else(|| {
            Refusal::bad("invalid_request", "`redirect_uri` is not one of this client's.")
        })?;
    back.query_pairs_mut()
        .extend_pairs(query.optional("state")?.map(|state| ("state", state)))
        .append_pair("iss", &issuer.url);

    let (challenge, resource) = (challenge.to_owned(), issuer.resource.clone());
    Ok(Request { consent: Consent { client, redirect_uri, challenge, resource }, back })
}

/// 303, so that the browser doesn't post the invite on to the client.
fn redirect(mut back: Url, name: &str, value: &str) -> Response {
    back.query_pairs_mut().append_pair(name, value);
    Redirect::to(back.as_str()).into_response()
}

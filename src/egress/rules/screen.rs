//! Holds one request to its host's rules.

use std::time::Duration;

use http::header::{
    ACCEPT, CONNECTION, CONTENT_ENCODING, CONTENT_TYPE, HeaderName, TRAILER, TRANSFER_ENCODING,
    UPGRADE,
};
use http::request::Parts;
use http::{HeaderMap, Method};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use tokio::time::timeout;

use super::body::Outgoing;
use super::decide::decide;
use super::error::RuleRefusal::{self, Override, UnreadablePush};
use super::push::Commands;
use crate::policy::hosts::Target;
use crate::policy::request_rule::{RequestRule, Wildcard};

/// For a push's commands, and for the rest of one that is refused.
const READ_TIME: Duration = Duration::from_secs(120);

/// Frameworks and front servers take these for the true method, path or host.
#[rustfmt::skip]
const OVERRIDES: &[&str] = &[
    "x-http-method-override", "x-http-method", "x-method-override", "x-original-method",
    "x-forwarded-method", "x-original-url", "x-original-uri", "x-rewrite-url", "x-forwarded-uri",
    "x-forwarded-path", "x-forwarded-prefix", "x-envoy-original-path", "x-forwarded-host",
    "x-forwarded-server", "x-original-host", "x-http-host-override", "x-host", "forwarded",
    // WebDAV's MOVE and COPY write there.
    "destination",
];
/// The same, in a query. PHP reads a dot as an underscore.
const OVERRIDING_PARAMETERS: [&str; 6] =
    ["_method", ".method", "x-http-method-override", "$httpmethod", "_httpmethod", "$method"];

/// Gives `head` the path that was judged. Nothing has been sent to the origin yet.
pub(in crate::egress) async fn screen(
    rules: &[RequestRule],
    target: &Target,
    head: &mut Parts,
    body: Incoming,
) -> Result<Outgoing, RuleRefusal> {
    refuse_overrides(head)?;
    if matches!(head.method, Method::GET | Method::HEAD) && !body.is_end_stream() {
        return Err(Override("a body on GET or HEAD"));
    }
    let permit = decide(rules, target, head.method.as_str(), head.uri.path())?;
    if let Some(service) = permit.service {
        require_gits_form(head, service)?;
    }
    let query = head.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    head.uri = format!("{}{query}", permit.path).parse().map_err(|_| Override("such a URL"))?;
    // Without it hyper sends no trailers, which some servers take for headers.
    head.headers.remove(TRAILER);
    match permit.refs {
        Some(refs) => screen_push(&refs, &head.headers, body).await,
        None if mentions(&head.headers, &CONTENT_TYPE, "receive-pack") => {
            Err(UnreadablePush("its path doesn't end in /git-receive-pack"))
        }
        None => Ok(body.into()),
    }
}

fn refuse_overrides(head: &Parts) -> Result<(), RuleRefusal> {
    // Any other upgrade is an offer, which is dropped on the way.
    if mentions(&head.headers, &UPGRADE, "websocket") {
        return Err(RuleRefusal::Upgrade);
    }
    let mut codings = head.headers.get_all(TRANSFER_ENCODING).iter();
    let is_chunked = codings.next().is_none_or(|it| it.as_bytes().eq_ignore_ascii_case(b"chunked"));
    if !is_chunked || codings.next().is_some() {
        return Err(Override("a transfer coding other than chunked"));
    }
    // CGI gives `a-b` and `a_b` one name.
    let plain = |name: &HeaderName| name.as_str().replace(['_', '.'], "-");
    let headers = head.headers.keys().map(|name| (plain(name), OVERRIDES));
    let query = head.uri.query().unwrap_or_default().replace(';', "&");
    let parameters = url::form_urlencoded::parse(query.as_bytes())
        .map(|(name, _)| (name.trim().to_ascii_lowercase(), OVERRIDING_PARAMETERS.as_slice()));
    let mut names = headers.chain(parameters);
    let found = names.find_map(|(name, listed)| listed.iter().copied().find(|it| *it == name));
    found.map_or(Ok(()), |name| Err(Override(name)))
}

/// A forge's API has routes that end in a file's name, and commit that file to any branch. They
/// take their arguments from the query, or from a body that is JSON, a form or of no type.
fn require_gits_form(head: &Parts, service: &'static str) -> Result<(), RuleRefusal> {
    let expected = format!("application/x-{service}-request");
    let is_gits = head.headers.get_all(CONTENT_TYPE).iter().eq([expected.as_str()])
        // What `Connection` names is dropped on the way.
        && !mentions(&head.headers, &CONNECTION, CONTENT_TYPE.as_str())
        && head.uri.query().is_none();
    is_gits.then_some(()).ok_or(RuleRefusal::NotAsGitSends(service))
}

async fn screen_push(
    refs: &[&Wildcard],
    headers: &HeaderMap,
    mut rest: Incoming,
) -> Result<Outgoing, RuleRefusal> {
    let checked = timeout(READ_TIME, read_push(refs, headers, &mut rest)).await;
    match checked.unwrap_or(Err(UnreadablePush("its list of refs took too long"))) {
        Ok(read) => Ok(Outgoing { read: read.into(), rest }),
        Err(refusal) => {
            // Git reads no answer until it has sent its pack.
            let discard = async { while next_data(&mut rest).await.is_some() {} };
            let _ = timeout(READ_TIME, discard).await;
            Err(refusal)
        }
    }
}

/// Gives what it has read of the body.
async fn read_push(
    refs: &[&Wildcard],
    headers: &HeaderMap,
    body: &mut Incoming,
) -> Result<Vec<u8>, RuleRefusal> {
    if headers.get_all(CONTENT_ENCODING).iter().any(|it| it != "identity") {
        return Err(UnreadablePush("it is compressed"));
    }
    let (mut commands, mut read) = (Commands::default(), Vec::new());
    while !commands.read(&read)? {
        read.extend(next_data(body).await.ok_or(UnreadablePush("it ends too early"))?);
    }
    // Before a large push, git tries its login on an empty list. Nothing may hide behind one.
    if commands.updates.is_empty()
        && (read.len() > commands.length || next_data(body).await.is_some())
    {
        return Err(UnreadablePush("it has data, but no command"));
    }
    commands.check(refs, mentions(headers, &ACCEPT, "receive-pack-result"))?;
    Ok(read)
}

async fn next_data(body: &mut Incoming) -> Option<bytes::Bytes> {
    body.frame().await?.ok()?.into_data().ok()
}

fn mentions(headers: &HeaderMap, name: &HeaderName, word: &str) -> bool {
    let mut values = headers.get_all(name).iter();
    values.any(|it| String::from_utf8_lossy(it.as_bytes()).to_ascii_lowercase().contains(word))
}

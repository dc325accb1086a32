//! What every route shares: the Host and Origin checks, CORS, bounded bodies, and the
//! book-keeping of refusals.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::{Extension, Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use http_body_util::{BodyExt, LengthLimitError, Limited};

use super::Gateway;
use super::connections::Connection;
use super::limits::Bucket;
use super::refusal::Refusal;
use super::seat::Seat;
use super::site::sole;

const BODY_TIME: Duration = Duration::from_secs(60);
/// Refusing costs time too. Answered at once, a client that retries in a loop would take a core.
const REFUSAL_PAUSE: Duration = Duration::from_millis(50);
/// Floods come on many connections. Released together, they would hold up others in a wave.
const FLOOD_SPREAD: Duration = Duration::from_millis(200);

pub(super) fn records_allowance() -> Bucket {
    Bucket::new(1, 100)
}

pub(super) async fn guard(
    State(gateway): State<Arc<Gateway>>,
    Extension(connection): Extension<Connection>,
    request: Request,
    next: Next,
) -> Response {
    let mut response = match gateway.site.check(request.headers()) {
        Ok(()) => with_cors(request, next).await,
        Err(refusal) => refusal.into_response(),
    };
    let headers = response.headers_mut();
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));

    let refusal = response.extensions_mut().remove::<Refusal>();
    gateway.metrics.count_response(response.status(), refusal.as_ref().map(|it| it.reason));
    if let Some(refusal) = refusal {
        let seat = response.extensions_mut().remove::<Arc<Seat>>();
        if seat.as_ref().map_or(&gateway.strangers_records, |seat| &seat.records).take() {
            let tenant = seat.as_ref().map(|seat| &seat.tenant.name);
            gateway.record_refusal(tenant, connection.peer, refusal.reason);
        }
        tokio::time::sleep(pause_before(response.status())).await;
    }
    response
}

fn pause_before(refusal: StatusCode) -> Duration {
    if refusal != StatusCode::TOO_MANY_REQUESTS {
        return REFUSAL_PAUSE;
    }
    let share = f64::from(getrandom::u32().unwrap_or(0)) / f64::from(u32::MAX);
    REFUSAL_PAUSE + FLOOD_SPREAD.mul_f64(share)
}

/// For an origin that has passed the check. There are no cookies, so none are allowed.
async fn with_cors(request: Request, next: Next) -> Response {
    let Some(origin) = request.headers().get(header::ORIGIN).cloned() else {
        return next.run(request).await;
    };
    let mut response = if request.method() == Method::OPTIONS {
        let wanted = request.headers().get(header::ACCESS_CONTROL_REQUEST_HEADERS).cloned();
        let wanted = wanted.map(|names| [(header::ACCESS_CONTROL_ALLOW_HEADERS, names)]);
        let methods = [(header::ACCESS_CONTROL_ALLOW_METHODS, "GET, POST, DELETE")];
        (StatusCode::NO_CONTENT, wanted, methods, ()).into_response()
    } else {
        next.run(request).await
    };
    let exposed = HeaderValue::from_static("mcp-session-id, www-authenticate, retry-after");
    response.headers_mut().insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
    response.headers_mut().insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, exposed);
    response
}

/// What follows `scheme` in the Authorization header.
pub(super) fn credentials<'a>(headers: &'a HeaderMap, scheme: &str) -> Option<&'a str> {
    let (given, credentials) = sole(headers, header::AUTHORIZATION)?.split_once(' ')?;
    given.eq_ignore_ascii_case(scheme).then(|| credentials.trim())
}

pub(super) async fn read_body(body: Body, limit: usize) -> Result<Bytes, Refusal> {
    let too_large = || {
        let message = format!("The body is larger than {limit} bytes. Nothing was done.");
        Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, "body_too_large", message)
    };
    if body.size_hint().lower() > limit as u64 {
        return Err(too_large());
    }
    match tokio::time::timeout(BODY_TIME, Limited::new(body, limit).collect()).await {
        Ok(Ok(body)) => Ok(body.to_bytes()),
        Ok(Err(cause)) if cause.is::<LengthLimitError>() => Err(too_large()),
        _ => Err(Refusal::new(
            StatusCode::REQUEST_TIMEOUT,
            "body_incomplete",
            "The body did not arrive.",
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_floods_refusals_are_spread_out() {
        assert_eq!(pause_before(StatusCode::UNAUTHORIZED), REFUSAL_PAUSE);
        let mut pauses = [StatusCode::TOO_MANY_REQUESTS; 200].map(pause_before);
        pauses.sort();
        let [shortest, .., longest] = pauses;
        assert!(shortest >= REFUSAL_PAUSE && longest <= REFUSAL_PAUSE + FLOOD_SPREAD);
        assert!(longest > shortest + FLOOD_SPREAD / 2);
    }
}

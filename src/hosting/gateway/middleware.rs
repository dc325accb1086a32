//! What every route shares: the Host and Origin checks, CORS, and the counting, logging and
//! delaying of refusals.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Extension, Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use http::{HeaderValue, Method, StatusCode, header};

use super::state::Gateway;
use super::tenant_table::TenantState;
use crate::hosting::http::{ClientConnection, HttpRefusal};
use crate::hosting::tenants::database::Identity;

/// Without a pause before each refusal, a client that retries in a loop would use a whole core.
const REFUSAL_PAUSE: Duration = Duration::from_millis(50);
/// Random jitter for a 429. A flood uses many connections, and if all retried at the same moment,
/// other tenants' requests would queue behind them.
const FLOOD_SPREAD: Duration = Duration::from_millis(200);

pub(super) async fn check_and_record(
    State(gateway): State<Arc<Gateway>>,
    Extension(connection): Extension<ClientConnection>,
    request: Request,
    next: Next,
) -> Response {
    let response = match gateway.origins.check(request.headers()) {
        Ok(()) => with_cors(request, |request| next.run(request)).await,
        Err(refusal) => refusal.into_response(),
    };
    record(&gateway, &connection, keep_private(response)).await
}

pub(super) fn keep_private(mut response: Response) -> Response {
    let headers = response.headers_mut();
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

pub(super) async fn record(
    gateway: &Gateway,
    connection: &ClientConnection,
    mut response: Response,
) -> Response {
    let refusal = response.extensions_mut().remove::<HttpRefusal>();
    gateway.metrics.count_response(response.status(), refusal.as_ref().map(|it| it.reason));
    if let Some(refusal) = refusal {
        let known = response.extensions_mut().remove::<(Arc<TenantState>, Arc<Identity>)>();
        let (caller, identity) = known.unzip();
        if caller.as_ref().map_or(&gateway.anonymous_log_rate, |caller| &caller.log_rate).take() {
            gateway.log.record(
                identity.as_deref(),
                connection.peer,
                "request",
                refusal.reason,
                None,
            );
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
pub(super) async fn with_cors<F: Future<Output = Response>>(
    request: Request,
    serve: impl FnOnce(Request) -> F,
) -> Response {
    let Some(origin) = request.headers().get(header::ORIGIN).cloned() else {
        return serve(request).await;
    };
    let mut response = if request.method() == Method::OPTIONS {
        let wanted = request.headers().get(header::ACCESS_CONTROL_REQUEST_HEADERS).cloned();
        let wanted = wanted.map(|names| [(header::ACCESS_CONTROL_ALLOW_HEADERS, names)]);
        let methods = [(header::ACCESS_CONTROL_ALLOW_METHODS, "GET, POST, DELETE")];
        (StatusCode::NO_CONTENT, wanted, methods, ()).into_response()
    } else {
        serve(request).await
    };
    let exposed = HeaderValue::from_static("mcp-session-id, www-authenticate, retry-after");
    response.headers_mut().insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
    response.headers_mut().insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, exposed);
    response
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

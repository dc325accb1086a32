//! A request that is turned away, in the shape of an OAuth error.

use std::borrow::Cow;

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::{HeaderValue, StatusCode, header};
use serde_json::json;

use crate::hosting::tenants::database::DatabaseError;

/// It stays attached to its response, from which the gateway's middleware counts and records it.
#[derive(Debug, Clone)]
pub(crate) struct HttpRefusal {
    pub(crate) status: StatusCode,
    pub(crate) reason: &'static str,
    pub(crate) message: Cow<'static, str>,
}

impl HttpRefusal {
    pub(crate) fn new(
        status: StatusCode,
        reason: &'static str,
        message: impl Into<Cow<'static, str>>,
    ) -> Self {
        Self { status, reason, message: message.into() }
    }

    pub(crate) fn bad(reason: &'static str, message: impl Into<Cow<'static, str>>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, reason, message)
    }

    pub(crate) fn busy(reason: &'static str, message: impl Into<Cow<'static, str>>) -> Self {
        Self::new(StatusCode::TOO_MANY_REQUESTS, reason, message)
    }

    /// Not 401, which would send an OAuth client to ask for a new invite.
    pub(crate) fn suspended() -> Self {
        let message = "The operator has suspended this playground. Its files are kept.";
        Self::new(StatusCode::FORBIDDEN, "tenant_suspended", message)
    }

    /// The cause is the operator's to read, not the client's.
    pub(crate) fn unavailable(cause: impl std::fmt::Display) -> Self {
        tracing::error!("a request could not be served: {cause}");
        let message = "The server can't serve this now. Its log has the cause.";
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "temporarily_unavailable", message)
    }

    pub(crate) fn with_body(self, body: impl IntoResponse) -> Response {
        let mut response = (self.status, body).into_response();
        if [StatusCode::TOO_MANY_REQUESTS, StatusCode::SERVICE_UNAVAILABLE].contains(&self.status) {
            response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
        }
        response.extensions_mut().insert(self);
        response
    }
}

impl From<DatabaseError> for HttpRefusal {
    fn from(cause: DatabaseError) -> Self {
        Self::unavailable(cause)
    }
}

impl IntoResponse for HttpRefusal {
    fn into_response(self) -> Response {
        let body = Json(json!({ "error": self.reason, "error_description": self.message }));
        self.with_body(body)
    }
}

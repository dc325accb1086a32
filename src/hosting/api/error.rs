//! Refusals, in the shape that the SDKs read.

use std::borrow::Cow;
use std::fmt::Display;

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::{HeaderValue, StatusCode, header};
use serde_json::{Value, json};

use crate::hosting::http::HttpRefusal;

const QUOTA: &str = "sandbox_quota";
const CAPACITY: &str = "sandbox_capacity";

pub(crate) struct ApiError(pub(crate) HttpRefusal);

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let is_lasting = [QUOTA, CAPACITY].contains(&self.0.reason);
        let body = Json(describe(&self.0));
        let mut response = self.0.with_body(body);
        if is_lasting {
            // Otherwise the SDKs retry for seconds before they tell their caller.
            response.headers_mut().insert("should-retry", HeaderValue::from_static("false"));
            response.headers_mut().remove(header::RETRY_AFTER);
        }
        response
    }
}

pub(super) fn describe(refusal: &HttpRefusal) -> Value {
    json!({ "code": refusal.status.as_u16(), "message": refusal.message })
}

pub(super) fn invalid(message: impl Into<Cow<'static, str>>) -> HttpRefusal {
    HttpRefusal::bad("invalid_request", message)
}

pub(super) fn unsupported(message: impl Into<Cow<'static, str>>) -> HttpRefusal {
    HttpRefusal::bad("unsupported", message)
}

pub(super) fn conflict(message: &'static str) -> HttpRefusal {
    HttpRefusal::new(StatusCode::CONFLICT, "conflict", message)
}

/// The same for another key's sandbox as for none.
pub(super) fn no_sandbox() -> HttpRefusal {
    let message = "The sandbox was not found. It may have timed out, or been killed.";
    HttpRefusal::new(StatusCode::NOT_FOUND, "unknown_sandbox", message)
}

pub(super) fn no_template(name: &str) -> HttpRefusal {
    let message = format!(
        "The template or snapshot {name:.80?} was not found. The operator adds a template with \
         `playground template add`."
    );
    HttpRefusal::new(StatusCode::NOT_FOUND, "unknown_template", message)
}

pub(super) fn over_quota(most: u32, what: &str) -> HttpRefusal {
    HttpRefusal::busy(QUOTA, format!("This key has reached its limit of {most} {what}."))
}

pub(super) fn host_full(lacking: impl Display) -> HttpRefusal {
    let message = format!("The host is at its capacity: it has no more {lacking}.");
    HttpRefusal::new(StatusCode::SERVICE_UNAVAILABLE, CAPACITY, message)
}

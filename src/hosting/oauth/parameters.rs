//! The parameters of OAuth's requests.

use axum::body::Body;

use crate::hosting::http::{HttpRefusal, read_body};

pub(super) const MAX_BODY: usize = 16 << 10;

/// The parameters of a query or a form. An empty one counts as absent (RFC 6749, 3.1).
pub(super) struct Parameters(Vec<(String, String)>);

impl Parameters {
    pub(super) fn parse(encoded: &[u8]) -> Self {
        let pairs = url::form_urlencoded::parse(encoded).into_owned();
        Self(pairs.filter(|(_, value)| !value.is_empty()).collect())
    }

    pub(super) async fn read(body: Body) -> Result<Self, HttpRefusal> {
        Ok(Self::parse(&read_body(body, MAX_BODY).await?))
    }

    pub(super) fn optional(&self, name: &str) -> Result<Option<&str>, HttpRefusal> {
        let mut values = self.0.iter().filter(|(key, _)| key == name);
        match (values.next(), values.next()) {
            (value, None) => Ok(value.map(|(_, value)| value.as_str())),
            _ => Err(HttpRefusal::bad("invalid_request", format!("`{name}` is given twice."))),
        }
    }

    pub(super) fn required(&self, name: &str) -> Result<&str, HttpRefusal> {
        let missing = || HttpRefusal::bad("invalid_request", format!("`{name}` is missing."));
        self.optional(name)?.ok_or_else(missing)
    }
}

//! URLs of `/files` that the SDKs sign with a sandbox's access token, for a client that has none.

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use http::request::Parts;
use http::{Method, StatusCode};
use sha2::{Digest, Sha256};
use url::form_urlencoded;

use crate::hosting::http::HttpRefusal;
use crate::hosting::tenants::database::now_ms;

#[derive(Clone)]
pub(super) struct Signed {
    /// Has taken in all that comes before the token.
    before_token: Sha256,
    after_token: String,
    /// Two of these compare in constant time.
    digest: blake3::Hash,
    /// Only what is signed, so that the daemon can read nothing else out of it.
    pub(super) query: String,
}

impl Signed {
    /// `None` for a request that isn't signed, or is for something that can't be.
    pub(super) fn of(request: &Parts) -> Result<Option<Self>, HttpRefusal> {
        let operation = match (&request.method, request.uri.path()) {
            (&Method::GET | &Method::HEAD, "/files") => "read",
            (&Method::POST, "/files") => "write",
            _ => return Ok(None),
        };
        let parameter = |name| {
            let mut all = form_urlencoded::parse(request.uri.query()?.as_bytes());
            all.find(|(key, _)| key == name).map(|(_, value)| value)
        };
        let Some(signature) = parameter("signature") else { return Ok(None) };
        let digest = signature.strip_prefix("v1_").map(|it| BASE64_STANDARD_NO_PAD.decode(it));
        let digest = digest.and_then(|it| <[u8; 32]>::try_from(it.ok()?).ok()).ok_or_else(wrong)?;
        let (path, user) = (parameter("path").unwrap_or_default(), parameter("username"));
        let expiry = parameter("signature_expiration").map(|it| it.parse::<i64>());
        let expiry = expiry.transpose().map_err(|_| wrong())?;
        if expiry.is_some_and(|expiry| expiry < now_ms() / 1000) {
            return Err(refusal("The signature has expired."));
        }
        // Otherwise the same text could be read as another path and operation.
        let user =
            Some(user.unwrap_or_default()).filter(|it| !it.contains(':')).ok_or_else(wrong)?;
        let mut query = form_urlencoded::Serializer::new(String::new());
        Ok(Some(Self {
            before_token: Sha256::new_with_prefix(format!("{path}:{operation}:{user}:")),
            after_token: expiry.map(|expiry| format!(":{expiry}")).unwrap_or_default(),
            digest: digest.into(),
            query: query.extend_pairs([("path", path), ("username", user)]).finish(),
        }))
    }

    pub(super) fn is_by(&self, access_token: &str) -> bool {
        let whole = self.before_token.clone().chain_update(access_token);
        self.digest == <[u8; 32]>::from(whole.chain_update(&self.after_token).finalize())
    }
}

pub(super) fn wrong() -> HttpRefusal {
    refusal("The signature is not valid for this request, or its sandbox has ended.")
}

fn refusal(message: &'static str) -> HttpRefusal {
    HttpRefusal::new(StatusCode::UNAUTHORIZED, "invalid_signature", message)
}

//! The OAuth 2.1 authorization server: the code flow with PKCE, with an invite in place of a login.

mod authorize;
mod client;
mod documents;
mod page;
mod register;
mod token;

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::State;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use url::Url;

use self::documents::Documents;
use super::Gateway;
use super::front::read_body;
use super::limits::Bucket;
use super::refusal::Refusal;
use super::site::PublicUrl;
use crate::egress::Fetcher;
use crate::hosting::database::{Store, StoreError, Tenant, now};

const RESOURCE_METADATA: &str = "/.well-known/oauth-protected-resource";
const MAX_BODY: usize = 16 << 10;
const AUTH_METHODS: [&str; 3] = ["none", "client_secret_basic", "client_secret_post"];
const GRANT_TYPES: [&str; 2] = ["authorization_code", "refresh_token"];
const TURN_TIME: Duration = Duration::from_secs(30);

pub(super) struct Issuer {
    url: String,
    /// The audience of every token.
    resource: String,
    documents: Documents,
    registrations: Bucket,
    /// The store has one writer. Queueing here is fair, and takes no thread.
    writer: Arc<Semaphore>,
}

#[derive(Clone)]
struct Server {
    gateway: Arc<Gateway>,
    issuer: Arc<Issuer>,
}

impl Issuer {
    pub(super) fn new(url: &PublicUrl, fetcher: Fetcher) -> Self {
        Self {
            url: url.to_string(),
            resource: format!("{url}/mcp"),
            documents: Documents::new(fetcher),
            registrations: Bucket::new(1, 100),
            writer: Arc::new(Semaphore::new(1)),
        }
    }

    pub(super) fn authenticate(
        &self,
        store: &Store,
        token: &str,
    ) -> Result<Option<Tenant>, StoreError> {
        store.authenticate_access(token, &self.resource, now())
    }

    pub(super) fn resource_metadata_url(&self) -> String {
        format!("{}{RESOURCE_METADATA}/mcp", self.url)
    }

    /// There is one resource, so a client may leave it out, or name it by its origin.
    fn check_resource(&self, asked: Option<&str>) -> Result<(), Refusal> {
        let is_ours = |asked: Url| {
            let asked = asked.as_str().trim_end_matches('/');
            asked == self.resource || asked == self.url
        };
        if asked.is_none_or(|asked| Url::parse(asked).is_ok_and(is_ours)) {
            return Ok(());
        }
        Err(Refusal::bad("invalid_target", format!("The only resource here is {}.", self.resource)))
    }
}

pub(super) fn routes(gateway: &Arc<Gateway>, issuer: &Arc<Issuer>) -> Router {
    Router::new()
        .route(RESOURCE_METADATA, get(resource_metadata))
        .route(&format!("{RESOURCE_METADATA}/mcp"), get(resource_metadata))
        .route("/.well-known/oauth-authorization-server", get(server_metadata))
        .route("/oauth/register", post(register::register))
        .route("/oauth/authorize", get(authorize::ask).post(authorize::decide))
        .route("/oauth/token", post(token::issue))
        .route("/oauth/revoke", post(token::revoke))
        .with_state(Server { gateway: Arc::clone(gateway), issuer: Arc::clone(issuer) })
}

async fn resource_metadata(State(Server { issuer, .. }): State<Server>) -> Json<Value> {
    Json(json!({
        "resource": issuer.resource,
        "resource_name": "playground",
        "authorization_servers": [issuer.url],
        "bearer_methods_supported": ["header"],
    }))
}

async fn server_metadata(State(Server { issuer, .. }): State<Server>) -> Json<Value> {
    let endpoint = |name| format!("{}/oauth/{name}", issuer.url);
    Json(json!({
        "issuer": issuer.url,
        "authorization_endpoint": endpoint("authorize"),
        "token_endpoint": endpoint("token"),
        "registration_endpoint": endpoint("register"),
        "revocation_endpoint": endpoint("revoke"),
        "response_types_supported": ["code"],
        "response_modes_supported": ["query"],
        "grant_types_supported": GRANT_TYPES,
        "code_challenge_methods_supported": ["S256"],
        "token_endpoint_auth_methods_supported": AUTH_METHODS,
        "revocation_endpoint_auth_methods_supported": AUTH_METHODS,
        "authorization_response_iss_parameter_supported": true,
        "client_id_metadata_document_supported": true,
    }))
}

impl Server {
    /// Runs a change of the store, and its audit record, to the end even if the client hangs up.
    async fn change<T: Send + 'static>(
        &self,
        change: impl FnOnce(&Gateway) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, Refusal> {
        let turn = tokio::time::timeout(TURN_TIME, Arc::clone(&self.issuer.writer).acquire_owned());
        let turn = turn.await.map_err(|_| Refusal::unavailable("the tenant database is busy"))?;
        let gateway = Arc::clone(&self.gateway);
        let changed = tokio::task::spawn_blocking(move || (change(&gateway), turn).0);
        Ok(changed.await.map_err(Refusal::unavailable)??)
    }
}

/// The parameters of a query or a form. An empty one counts as absent (RFC 6749, 3.1).
struct Parameters(Vec<(String, String)>);

impl Parameters {
    fn parse(encoded: &[u8]) -> Self {
        let pairs = url::form_urlencoded::parse(encoded).into_owned();
        Self(pairs.filter(|(_, value)| !value.is_empty()).collect())
    }

    async fn read(body: Body) -> Result<Self, Refusal> {
        Ok(Self::parse(&read_body(body, MAX_BODY).await?))
    }

    fn optional(&self, name: &str) -> Result<Option<&str>, Refusal> {
        let mut values = self.0.iter().filter(|(key, _)| key == name);
        match (values.next(), values.next()) {
            (value, None) => Ok(value.map(|(_, value)| value.as_str())),
            _ => Err(Refusal::bad("invalid_request", format!("`{name}` is given twice."))),
        }
    }

    fn required(&self, name: &str) -> Result<&str, Refusal> {
        let missing = || Refusal::bad("invalid_request", format!("`{name}` is missing."));
        self.optional(name)?.ok_or_else(missing)
    }
}

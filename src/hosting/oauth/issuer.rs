//! What the OAuth endpoints share.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use url::Url;

use super::documents::Documents;
use crate::egress::Fetcher;
use crate::hosting::http::{HttpRefusal, PublicUrl, RequestLog, TokenBucket};
use crate::hosting::tenants::database::{Database, DatabaseError, Identity, Tenant};
use crate::hosting::tenants::now;

pub(super) const RESOURCE_METADATA: &str = "/.well-known/oauth-protected-resource";
pub(super) const AUTH_METHODS: [&str; 3] = ["none", "client_secret_basic", "client_secret_post"];
pub(super) const GRANT_TYPES: [&str; 2] = ["authorization_code", "refresh_token"];
const WRITER_TIMEOUT: Duration = Duration::from_secs(30);

/// Counts one request against a tenant's rate limit.
type RateCheck = Box<dyn Fn(Tenant) -> Result<(), HttpRefusal> + Send + Sync>;

pub(crate) struct Issuer {
    pub(super) url: String,
    /// The audience of every token.
    pub(super) resource: String,
    pub(super) store: Database,
    pub(super) documents: Documents,
    pub(super) registrations: TokenBucket,
    pub(super) check_rate: RateCheck,
    log: RequestLog,
    /// The database has one writer. Waiting for it here is fair, and takes no thread.
    writer: Arc<Semaphore>,
}

impl Issuer {
    pub(crate) fn new(
        url: &PublicUrl,
        store: Database,
        fetcher: Fetcher,
        log: RequestLog,
        check_rate: RateCheck,
    ) -> Self {
        Self {
            url: url.to_string(),
            resource: format!("{url}/mcp"),
            store,
            documents: Documents::new(fetcher),
            registrations: TokenBucket::new(1, 100),
            check_rate,
            log,
            writer: Arc::new(Semaphore::new(1)),
        }
    }

    /// Whose access token this is.
    pub(crate) fn authenticate(&self, token: &str) -> Result<Option<Identity>, DatabaseError> {
        self.store.authenticate_access(token, &self.resource, now())
    }

    pub(crate) fn resource_metadata_url(&self) -> String {
        format!("{}{RESOURCE_METADATA}/mcp", self.url)
    }

    /// There is one resource, so a client may leave it out, or name it by its origin.
    pub(super) fn check_resource(&self, asked: Option<&str>) -> Result<(), HttpRefusal> {
        let is_ours = |asked: Url| {
            let asked = asked.as_str().trim_end_matches('/');
            asked == self.resource || asked == self.url
        };
        if asked.is_none_or(|asked| Url::parse(asked).is_ok_and(is_ours)) {
            return Ok(());
        }
        let message = format!("The only resource here is {}.", self.resource);
        Err(HttpRefusal::bad("invalid_target", message))
    }

    /// Runs a change of the database, and its audit record, to the end even if the client hangs up.
    pub(super) async fn change<T: Send + 'static>(
        self: &Arc<Self>,
        change: impl FnOnce(&Self) -> Result<T, DatabaseError> + Send + 'static,
    ) -> Result<T, HttpRefusal> {
        let busy = |_| HttpRefusal::unavailable("the tenant database is busy");
        let permit = tokio::time::timeout(WRITER_TIMEOUT, Arc::clone(&self.writer).acquire_owned());
        let (permit, issuer) = (permit.await.map_err(busy)?, Arc::clone(self));
        let changed = tokio::task::spawn_blocking(move || (change(&issuer), permit).0);
        Ok(changed.await.map_err(HttpRefusal::unavailable)??)
    }

    pub(super) fn record(
        &self,
        identity: Option<&Identity>,
        peer: SocketAddr,
        action: &'static str,
        client: &str,
    ) {
        self.log.record(identity, peer, action, "ok", Some(client));
    }
}

//! The HTTP front of hosting: authentication, admission and routing.
//!
//! A request passes `listener`, `front`, `endpoint` and `relay`, in that order, and leaves by its
//! tenant's `link`. The token alone decides the tenant; nothing else in a request can name one.

mod client_info;
pub(crate) mod confinement;
mod connections;
mod endpoint;
mod front;
mod limits;
mod link;
mod listener;
mod metrics;
mod oauth;
mod refusal;
mod relay;
mod seat;
mod session;
mod site;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::routing::get;
use axum::{Router, middleware};
use http::{StatusCode, header};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use self::connections::Connections;
use self::limits::Bucket;
pub(crate) use self::limits::{Limits, Shares};
use self::metrics::{Exposition, Metrics};
use self::oauth::Issuer;
use self::refusal::Refusal;
use self::seat::Seats;
pub(crate) use self::site::{Origin, PublicUrl, Site};
use crate::audit::{Event, Log};
use crate::egress::Fetcher;
use crate::hosting::backends::{Supervisor, lock};
use crate::hosting::database::{Store, TenantName};

const SCRAPERS: Shares = Shares { tenant: 0, overall: 16 };

/// All the authority that the gateway has, opened before it is confined.
pub(crate) struct Handles {
    pub(crate) store: Store,
    pub(crate) supervisor: Supervisor,
    pub(crate) audit: Log,
    pub(crate) fetcher: Fetcher,
}

pub(crate) struct Gateway {
    site: Site,
    limits: Limits,
    store: Store,
    supervisor: Arc<Supervisor>,
    /// No provider can be started any more, which only a restart mends.
    supervisor_lost: AtomicBool,
    issuer: Option<Arc<Issuer>>,
    connections: Arc<Connections>,
    seats: Seats,
    metrics: Metrics,
    audit: Log,
    /// Like each seat's `records`, for requests that showed no valid token.
    strangers_records: Bucket,
}

impl Gateway {
    pub(crate) fn new(site: Site, limits: Limits, handles: Handles) -> Arc<Self> {
        let Handles { store, supervisor, audit, fetcher } = handles;
        Arc::new(Self {
            issuer: site.public.as_ref().map(|url| Arc::new(Issuer::new(url, fetcher))),
            site,
            limits,
            store,
            supervisor: Arc::new(supervisor),
            supervisor_lost: AtomicBool::new(false),
            connections: Connections::new(limits.connections),
            seats: Seats::new(limits),
            metrics: Metrics::default(),
            audit,
            strangers_records: front::records_allowance(),
        })
    }

    /// Returns once `stop` has fired and the requests under way have their answers.
    pub(crate) async fn serve(
        self: Arc<Self>,
        clients: std::net::TcpListener,
        scrapers: Option<std::net::TcpListener>,
        stop: &CancellationToken,
    ) -> io::Result<()> {
        let adopt = |listener: std::net::TcpListener| {
            listener.set_nonblocking(true)?;
            TcpListener::from_std(listener)
        };
        let (clients, scrapers) = (adopt(clients)?, scrapers.map(adopt).transpose()?);
        let metrics = async {
            if let Some(scrapers) = scrapers {
                listener::serve(scrapers, self.metrics_route(), Connections::new(SCRAPERS), stop)
                    .await;
            }
        };
        tokio::select! {
            () = listener::serve(clients, self.routes(), Arc::clone(&self.connections), stop) => Ok(()),
            _ = async { tokio::join!(metrics, self.seats.sweep()) } => Ok(()),
        }
    }

    fn routes(self: &Arc<Self>) -> Router {
        let mut router = Router::new().route("/mcp", endpoint::route(self));
        if let Some(issuer) = &self.issuer {
            router = router.merge(oauth::routes(self, issuer));
        }
        let gateway = Arc::clone(self);
        router
            .fallback(async || Refusal::new(StatusCode::NOT_FOUND, "not_found", "MCP is at /mcp."))
            .layer(middleware::from_fn_with_state(Arc::clone(self), front::guard))
            // Outside the Host check: probes call by whatever address they have.
            .route("/healthz", get(async move || gateway.health()))
    }

    /// On a listener of its own, as behind a reverse proxy every client seems to be local.
    fn metrics_route(self: &Arc<Self>) -> Router {
        let gateway = Arc::clone(self);
        let format = [(header::CONTENT_TYPE, "text/plain; version=0.0.4")];
        Router::new()
            .route("/metrics", get(async move || (format, Exposition(&gateway).to_string())))
    }

    fn health(&self) -> (StatusCode, &'static str) {
        if self.supervisor_lost.load(Ordering::Relaxed) {
            return (StatusCode::SERVICE_UNAVAILABLE, "the supervisor has ended; restart\n");
        }
        (StatusCode::OK, "ok\n")
    }

    fn record(
        &self,
        tenant: Option<&TenantName>,
        peer: SocketAddr,
        action: &'static str,
        detail: Option<&str>,
    ) {
        let peer = Some(&*peer.to_string());
        self.log_of(tenant).record(Event::Gateway { action, outcome: "ok", detail, peer });
    }

    fn record_refusal(&self, tenant: Option<&TenantName>, peer: SocketAddr, outcome: &'static str) {
        let peer = Some(&*peer.to_string());
        self.log_of(tenant).record(Event::Gateway {
            action: "request",
            outcome,
            detail: None,
            peer,
        });
    }

    fn log_of(&self, tenant: Option<&TenantName>) -> Log {
        tenant.map_or_else(|| self.audit.clone(), |name| self.audit.for_tenant(name.as_str()))
    }
}

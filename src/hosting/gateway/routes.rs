//! The gateway's listeners and routes.

use std::io;
use std::sync::Arc;

use axum::Router;
use axum::middleware::from_fn_with_state;
use axum::routing::get;
use http::{StatusCode, header};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use super::endpoint::McpEndpoint;
use super::metrics::Exposition;
use super::middleware;
use super::state::Gateway;
use super::traffic::{self, Traffic};
use crate::hosting::http::{ConnectionTable, HttpRefusal, SplitLimit, listener};
use crate::hosting::{api, oauth};

const SCRAPERS: SplitLimit = SplitLimit { tenant: 0, overall: 16 };

impl Gateway {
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
                let connections = ConnectionTable::new(SCRAPERS);
                listener::serve(scrapers, self.metrics_route(), connections, stop).await;
            }
        };
        tokio::select! {
            () = listener::serve(clients, self.routes(stop), Arc::clone(&self.connections), stop) => {}
            _ = async { tokio::join!(metrics, self.tenants.sweep(), self.api.keep_up(), self.uses.keep_writing(&self.store)) } => {}
        }
        self.uses.write(&self.store).await;
        Ok(())
    }

    fn routes(self: &Arc<Self>, stop: &CancellationToken) -> Router {
        let mcp = McpEndpoint::new(self);
        let mut router =
            Router::new().route("/mcp", mcp.route()).merge(api::routes(&self.api, &self.origins));
        if let Some(issuer) = &self.issuer {
            router = router.merge(oauth::routes(issuer));
        }
        let gateway = Arc::clone(self);
        router
            .fallback(async || {
                HttpRefusal::new(StatusCode::NOT_FOUND, "not_found", "MCP is at /mcp.")
            })
            .layer(from_fn_with_state(Arc::clone(self), middleware::check_and_record))
            // Outside the Host check: probes call by whatever address they have.
            .route("/healthz", get(async move || gateway.health()))
            .layer(from_fn_with_state(Traffic::new(self, mcp, stop), traffic::divert))
    }

    /// On a listener of its own, as behind a reverse proxy every client seems to be local.
    fn metrics_route(self: &Arc<Self>) -> Router {
        let gateway = Arc::clone(self);
        let format = [(header::CONTENT_TYPE, "text/plain; version=0.0.4")];
        Router::new().route("/metrics", get(async move || (format, gateway.exposition().await)))
    }

    async fn exposition(&self) -> String {
        self.uses.write(&self.store).await;
        let tenants = self.store.tenants().unwrap_or_default();
        let usage = self.tenant_metrics.exposition(&tenants, &self.supervisor).await;
        let connections = self.connections.count();
        let (requests, links) = (self.tenants.requests_under_way(), self.tenants.open_links());
        Exposition { metrics: &self.metrics, connections, requests, links }.to_string()
            + &usage
            + &self.api.exposition()
    }

    fn health(&self) -> (StatusCode, &'static str) {
        if self.supervisor.has_ended() {
            return (StatusCode::SERVICE_UNAVAILABLE, "the supervisor has ended; restart\n");
        }
        (StatusCode::OK, "ok\n")
    }
}

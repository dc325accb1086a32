//! Takes a sandbox's requests out of the gateway's own routes, and serves them.

use std::sync::Arc;

use axum::extract::{Extension, Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use tokio_util::sync::CancellationToken;

use super::access::Searches;
use super::address::{Address, Service};
use super::exchange::Exchange;
use super::{access, daemon, port};
use crate::hosting::api::{ApiError, not_running};
use crate::hosting::gateway::endpoint::{ForSandbox, McpEndpoint};
use crate::hosting::gateway::middleware::{keep_private, record, with_cors};
use crate::hosting::gateway::state::Gateway;
use crate::hosting::http::{ClientConnection, HttpRefusal};
use crate::provider::link::ApiTarget;

pub(in crate::hosting::gateway) struct Traffic {
    gateway: Arc<Gateway>,
    mcp: Arc<McpEndpoint>,
    searches: Searches,
    stop: CancellationToken,
}

/// It comes before every route, since each path of a port's name is the sandbox's.
pub(in crate::hosting::gateway) async fn divert(
    State(traffic): State<Arc<Traffic>>,
    Extension(connection): Extension<ClientConnection>,
    request: Request,
    next: Next,
) -> Response {
    let origins = &traffic.gateway.origins;
    let refuse = |refusal| ApiError(refusal).into_response();
    let response = match Address::of(origins, request.uri(), request.headers()) {
        Ok(None) => return next.run(request).await,
        Ok(Some(address)) => {
            let serve = async |request| {
                traffic.serve(&address, &connection, request).await.unwrap_or_else(refuse)
            };
            match (address.service, origins.check_origin(request.headers())) {
                (Service::Port(_), _) => serve(request).await,
                (Service::Mcp, Err(refusal)) => refuse(refusal),
                // A signed URL is for any page to use, and no browser adds a token by itself.
                _ => keep_private(with_cors(request, serve).await),
            }
        }
        Err(refusal) => refuse(refusal),
    };
    record(&traffic.gateway, &connection, response).await
}

impl Traffic {
    pub(in crate::hosting::gateway) fn new(
        gateway: &Arc<Gateway>,
        mcp: Arc<McpEndpoint>,
        stop: &CancellationToken,
    ) -> Arc<Self> {
        let searches = Searches::new();
        Arc::new(Self { gateway: Arc::clone(gateway), mcp, searches, stop: stop.clone() })
    }

    async fn serve(
        &self,
        address: &Address,
        connection: &ClientConnection,
        request: Request,
    ) -> Result<Response, HttpRefusal> {
        let (api, (mut head, body)) = (&self.gateway.api, request.into_parts());
        let sandbox = access::admit(&self.gateway, &self.searches, address, &mut head).await?;
        let open = async |to| {
            let claim = match address.service {
                Service::Port(_) => connection.claim_for_visitor(sandbox.tenant.id)?,
                _ => connection.claim(sandbox.tenant.id)?,
            };
            let (stream, stop) = (api.open(&sandbox, to).await?, self.stop.clone());
            Ok::<_, HttpRefusal>(Exchange { stream, claim, stop })
        };
        let served = async {
            match address.service {
                Service::Mcp => {
                    head.extensions
                        .insert(ForSandbox { id: sandbox.id().clone(), key: sandbox.key_id });
                    Ok(self.mcp.answer(connection, Request::from_parts(head, body)).await)
                }
                Service::Daemon => {
                    daemon::forward(open(ApiTarget::Daemon).await?, head, body).await
                }
                Service::Port(number) => {
                    let exchange = open(ApiTarget::Port(number)).await?;
                    port::forward(exchange, (&sandbox, address, number), head, body).await
                }
            }
        };
        // Whatever went wrong, the cause may be that it was killed or paused meanwhile.
        served.await.map_err(|refusal| match api.find_running(sandbox.id()) {
            Ok(None) => not_running(),
            _ => refusal,
        })
    }
}

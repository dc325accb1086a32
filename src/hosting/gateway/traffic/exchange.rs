//! One HTTP request to a sandbox, and its answer. Both bodies stream, so neither is ever held.

use std::time::Duration;

use axum::body::Body;
use http::{Request, Response, StatusCode, Uri, Version};
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::net::UnixStream;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use crate::hosting::http::{ActiveRequest, HttpRefusal};

/// Of an answer's head, and of what is buffered each way.
const MAX_BUFFER: usize = 128 << 10;
/// What a gateway that stops gives its streams. Their commands go on, and a client can reconnect.
const STOP_GRACE: Duration = Duration::from_secs(2);

pub(super) struct Exchange {
    pub(super) stream: UnixStream,
    /// Held until the answer has passed whole, or a WebSocket has closed.
    pub(super) claim: ActiveRequest,
    pub(super) stop: CancellationToken,
}

impl Exchange {
    /// With `client`, the answer may switch protocols, and bytes are then carried both ways.
    pub(super) async fn send(
        self,
        mut request: Request<Body>,
        client: Option<OnUpgrade>,
    ) -> Result<Response<Incoming>, HttpRefusal> {
        let Self { stream, claim, stop } = self;
        *request.uri_mut() =
            request.uri().path_and_query().cloned().map_or_else(Uri::default, Uri::from);
        *request.version_mut() = Version::HTTP_11;
        let mut builder = http1::Builder::new();
        let handshake = builder.max_buf_size(MAX_BUFFER).handshake(TokioIo::new(stream));
        let (mut sender, connection) = handshake.await.map_err(|_| no_answer())?;
        let (switch, switched) = oneshot::channel();
        tokio::spawn(async move {
            let carrying = async {
                let _ = connection.with_upgrades().await;
                if let Ok(ends) = switched.await {
                    tunnel(ends, claim).await;
                }
            };
            let cut_off = async {
                stop.cancelled().await;
                tokio::time::sleep(STOP_GRACE).await;
            };
            tokio::select! {
                () = carrying => {}
                () = cut_off => {}
            }
        });
        let mut response = sender.send_request(request).await.map_err(|_| no_answer())?;
        match (response.status(), client) {
            (StatusCode::SWITCHING_PROTOCOLS, Some(client)) => {
                drop(switch.send((client, hyper::upgrade::on(&mut response))));
            }
            (status, _) if status.is_informational() => return Err(no_answer()),
            _ => {}
        }
        *response.version_mut() = Version::HTTP_11;
        response.extensions_mut().clear();
        Ok(response)
    }
}

/// A WebSocket has no half-close, so it ends with either side.
async fn tunnel((client, server): (OnUpgrade, OnUpgrade), claim: ActiveRequest) {
    if let (Ok(client), Ok(server)) = (client.await, server.await) {
        let (mut from_client, mut to_client) = tokio::io::split(TokioIo::new(client));
        let (mut from_server, mut to_server) = tokio::io::split(TokioIo::new(server));
        tokio::select! {
            _ = tokio::io::copy(&mut from_client, &mut to_server) => {}
            _ = tokio::io::copy(&mut from_server, &mut to_client) => {}
        }
    }
    claim.end_upgraded();
}

fn no_answer() -> HttpRefusal {
    let message = "The server in the sandbox gave no valid HTTP answer.";
    HttpRefusal::new(StatusCode::BAD_GATEWAY, "sandbox_no_answer", message)
}

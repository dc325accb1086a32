//! Accepts connections and speaks HTTP/1.1 on them, until told to stop.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncReadExt, sink};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::connections::{Connection, Connections};

/// For a request's head to arrive. It is also how long an unused connection is kept, and so it is
/// longer than reverse proxies keep theirs.
const HEAD_TIME: Duration = Duration::from_secs(130);
const HEAD_BYTES: usize = 64 << 10;
const DRAIN_TIME: Duration = Duration::from_secs(2);
const DRAIN_BYTES: u64 = 64 << 20;
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
const FULL: &[u8] = b"HTTP/1.1 503 Service Unavailable\r\n\
    retry-after: 1\r\nconnection: close\r\ncontent-length: 0\r\n\r\n";

/// Returns once `stop` has fired and every request under way has its answer.
pub(super) async fn serve(
    listener: TcpListener,
    router: Router,
    connections: Arc<Connections>,
    stop: &CancellationToken,
) {
    let tasks = TaskTracker::new();
    while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
        let Ok((stream, peer)) = accepted.inspect_err(|it| tracing::warn!("can't accept: {it}"))
        else {
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let Some(connection) = connections.open(peer) else {
            let _ = stream.into_std().and_then(|mut it| std::io::Write::write(&mut it, FULL));
            continue;
        };
        let (router, stop) = (router.clone(), stop.clone());
        tasks.spawn(async move {
            connection
                .evicted
                .run_until_cancelled(converse(stream, router, &connection, &stop))
                .await;
            connection.forget();
        });
    }
    drop(listener);
    tasks.close();
    tasks.wait().await;
}

async fn converse(
    mut stream: TcpStream,
    router: Router,
    connection: &Connection,
    stop: &CancellationToken,
) {
    let _ = stream.set_nodelay(true);
    let router = TowerToHyperService::new(router);
    let service = service_fn(|mut request| {
        request.extensions_mut().insert(connection.clone());
        router.call(request)
    });
    {
        let mut http = pin!(
            http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(HEAD_TIME)
                .max_buf_size(HEAD_BYTES)
                .serve_connection(TokioIo::new(&mut stream), service)
        );
        if stop.run_until_cancelled(http.as_mut()).await.is_none() {
            http.as_mut().graceful_shutdown();
            let _ = http.await;
            return;
        }
    }
    // Closing on unread input resets the connection, and the client would never see its 413.
    let _ = timeout(DRAIN_TIME, tokio::io::copy(&mut stream.take(DRAIN_BYTES), &mut sink())).await;
}

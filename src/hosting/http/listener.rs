//! Accepts connections and speaks HTTP/1.1 on them, until told to stop.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncReadExt, sink};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::connections::{ClientConnection, ConnectionTable};

/// For a request's head to arrive. It is also how long an unused connection is kept, and so it is
/// longer than reverse proxies keep theirs.
const HEAD_TIME: Duration = Duration::from_secs(130);
const HEAD_BYTES: usize = 64 << 10;
const DRAIN_TIME: Duration = Duration::from_secs(2);
const DRAIN_BYTES: u64 = 64 << 20;
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
/// For the first request of an evicted connection to arrive, so that it can be answered.
const FIRST_REQUEST_TIME: Duration = Duration::from_secs(2);
/// For an evicted connection to finish the answer that it owes.
const CLOSING_TIME: Duration = Duration::from_secs(30);
/// Each evicted connection holds a descriptor until it has closed. Any more are closed at once.
const MAX_CLOSING: usize = 1024;
const FULL: &[u8] = b"HTTP/1.1 503 Service Unavailable\r\n\
    retry-after: 1\r\nconnection: close\r\ncontent-length: 0\r\n\r\n";

/// Returns once `stop` has fired and every request under way has its answer.
pub(crate) async fn serve(
    listener: TcpListener,
    router: Router,
    connections: Arc<ConnectionTable>,
    stop: &CancellationToken,
) {
    let (tasks, closing) = (TaskTracker::new(), Arc::new(Semaphore::new(MAX_CLOSING)));
    while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
        let Ok((stream, peer)) = accepted.inspect_err(|it| tracing::warn!("can't accept: {it}"))
        else {
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let connection = connections.open(peer);
        if connection.evicted.is_cancelled() && closing.available_permits() == 0 {
            let _ = stream.into_std().and_then(|mut it| std::io::Write::write(&mut it, FULL));
            continue;
        }
        let (router, stop, closing) = (router.clone(), stop.clone(), Arc::clone(&closing));
        tasks.spawn(async move {
            let out_of_time = async {
                connection.evicted.cancelled().await;
                if let Ok(_permit) = closing.try_acquire() {
                    sleep(CLOSING_TIME).await;
                }
            };
            tokio::select! {
                served = serve_connection(stream, router, &connection, &stop) => {
                    if served == Served::Upgraded {
                        return;
                    }
                }
                () = out_of_time => {}
            }
            connection.forget();
        });
    }
    drop(listener);
    tasks.close();
    tasks.wait().await;
}

#[derive(PartialEq)]
enum Served {
    Closed,
    /// A route has taken the connection over, for a WebSocket.
    Upgraded,
}

async fn serve_connection(
    stream: TcpStream,
    router: Router,
    connection: &ClientConnection,
    stop: &CancellationToken,
) -> Served {
    let _ = stream.set_nodelay(true);
    let router = TowerToHyperService::new(router);
    let was_used = AtomicBool::new(false);
    let service = service_fn(|mut request| {
        was_used.store(true, Ordering::Relaxed);
        request.extensions_mut().insert(connection.clone());
        router.call(request)
    });
    // HTTP clients retry when a reused connection closes, but report an error if a new one closes
    // before its first answer. So a new one gets time to send its request.
    let evicted = async {
        connection.evicted.cancelled().await;
        if !was_used.load(Ordering::Relaxed) {
            sleep(FIRST_REQUEST_TIME).await;
        }
    };
    let mut http = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIME)
        .max_buf_size(HEAD_BYTES)
        .max_header_size(HEAD_BYTES)
        .serve_connection(TokioIo::new(stream), service)
        .with_upgrades();
    let has_ended = tokio::select! {
        biased;
        _ = &mut http => true,
        _ = stop.run_until_cancelled(evicted) => false,
    };
    if !has_ended {
        Pin::new(&mut http).graceful_shutdown();
        let _ = (&mut http).await;
    }
    let Some(stream) = http.into_parts().map(|parts| parts.io.into_inner()) else {
        return Served::Upgraded;
    };
    // Closing on unread input resets the connection, and the client would never see its 413.
    let (mut unread, mut nowhere) = (stream.take(DRAIN_BYTES), sink());
    stop.run_until_cancelled(timeout(DRAIN_TIME, tokio::io::copy(&mut unread, &mut nowhere))).await;
    Served::Closed
}

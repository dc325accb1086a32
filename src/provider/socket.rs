//! A provider that serves whoever connects to its socket, until it has been idle for long enough.

use std::io;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::net::{UnixListener, UnixStream};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::server::Server;
use super::{OnEndOfInput, Provider};

/// A gateway holds one, but one whose network went away stays open until sshd times it out.
const MAX_CONNECTIONS: usize = 256;
/// How often a provider with no connection checks whether its jobs have ended.
const IDLE_CHECK_INTERVAL: Duration = Duration::from_secs(30);

/// Serves until `stop` fires, or until `idle` has passed with no connection and no running job.
pub(crate) async fn serve_socket(
    provider: &Provider,
    listener: std::os::unix::net::UnixListener,
    idle: Duration,
    stop: &CancellationToken,
) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let listener = UnixListener::from_std(listener)?;
    let mut connections = JoinSet::new();
    let mut last_busy = Instant::now();
    loop {
        tokio::select! {
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((connection, _)) => drop(connections.spawn(serve_connection(provider.server.clone(), connection, stop.clone()))),
                // Most likely out of descriptors, which is no reason to end the jobs.
                Err(error) => {
                    tracing::warn!("can't accept a connection: {error}");
                    sleep(Duration::from_secs(1)).await;
                }
            },
            Some(_) = connections.join_next() => last_busy = Instant::now(),
            () = sleep(idle.min(IDLE_CHECK_INTERVAL)), if connections.is_empty() => {
                if provider.has_running_job() {
                    last_busy = Instant::now();
                } else if last_busy.elapsed() >= idle {
                    break;
                }
            }
            () = stop.cancelled() => break,
        }
    }
    drop(listener);
    while connections.join_next().await.is_some() {}
    Ok(())
}

async fn serve_connection(server: Server, mut connection: UnixStream, stop: CancellationToken) {
    // The supervisor hands the connection on only after this byte, so no call is ever sent to a
    // provider that was about to stop.
    if connection.write_all(b"\n").await.is_err() {
        return;
    }
    let (input, output) = connection.into_split();
    if let Err(error) = server.serve(input, output, OnEndOfInput::FinishCalls, &stop).await {
        tracing::debug!("{error}");
    }
}

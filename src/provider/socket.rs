//! A provider that serves whoever connects to its socket, until it has been idle for long enough.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use super::api::Api;
use super::link::{FROM_API, FROM_GATEWAY, FROM_OPERATOR, answer_operator};
use super::server::Server;
use super::{OnEndOfInput, Provider};
use crate::shell::Sessions;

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
    let (mut last_busy, mut last_check) = (Instant::now(), Instant::now());
    loop {
        tokio::select! {
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((connection, _)) => {
                    let (server, sessions) = (provider.server.clone(), provider.sessions().cloned());
                    connections.spawn(serve_connection(server, sessions, Arc::clone(&provider.api), connection, stop.clone()));
                }
                // Most likely out of descriptors, which is no reason to end the jobs.
                Err(error) => {
                    tracing::warn!("can't accept a connection: {error}");
                    sleep(Duration::from_secs(1)).await;
                }
            },
            Some(was_a_client) = connections.join_next() => if was_a_client.unwrap_or(true) {
                (last_busy, last_check) = (Instant::now(), Instant::now());
            },
            () = sleep_until(last_check + idle.min(IDLE_CHECK_INTERVAL)), if connections.is_empty() => {
                last_check = Instant::now();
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

/// Says whether it was a client's. The operator's questions keep no provider from going idle.
async fn serve_connection(
    server: Server,
    sessions: Option<Arc<Sessions>>,
    api: Arc<Api>,
    mut connection: UnixStream,
    stop: CancellationToken,
) -> bool {
    // The supervisor hands the connection on only after this byte, so no call is ever sent to a
    // provider that was about to stop.
    let greeting = async {
        connection.write_all(b"\n").await?;
        connection.read_u8().await
    };
    let Some(Ok(mut first)) = stop.run_until_cancelled(greeting).await else { return false };
    if first == FROM_OPERATOR {
        stop.run_until_cancelled(answer_operator(connection, sessions.as_deref())).await;
        return false;
    }
    if first == FROM_API {
        let Some(Ok(Some(for_mcp))) = stop.run_until_cancelled(api.serve(connection)).await else {
            return true;
        };
        (connection, first) = (for_mcp, FROM_GATEWAY);
    }
    let server = if first == FROM_GATEWAY { server.behind_gateway() } else { server };
    let (input, output) = connection.into_split();
    // From a gateway of the first release, the byte is the start of a message.
    let input = io::Cursor::new([first]).chain(input);
    if let Err(error) = server.serve(input, output, OnEndOfInput::FinishCalls, &stop).await {
        tracing::debug!("{error}");
    }
    true
}

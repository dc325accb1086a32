//! Accepts connections, up to a limit.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use super::error::{ProxyError, Refusal};
use super::handler::Handler;
use super::proxy::{ListenerKind, Proxy};
use super::report::Reporter;
use super::transport::undelayed;

/// For each session, and for each published port.
pub(super) const MAX_CONNECTIONS: usize = 256;
/// `accept` fails at once while descriptors are short; without a pause the loop would spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

impl Proxy {
    /// Serves one session's listeners. Dropping the future closes them and every connection.
    pub(crate) async fn serve(
        self: Arc<Self>,
        listeners: Vec<(ListenerKind, TcpListener)>,
        reporter: Reporter,
    ) {
        let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        let reporter = Arc::new(reporter);
        let (proxy, permits, reporter) = (&self, &permits, &reporter);
        let accepting = listeners.into_iter().map(|(kind, listener)| {
            accept_each(listener, move |client| {
                let handler = Handler { proxy: proxy.clone(), reporter: reporter.clone() };
                let permit = permits.clone().try_acquire_owned();
                async move {
                    let mut client = undelayed(client)?;
                    if permit.is_ok() {
                        return handler.serve(kind, client).await;
                    }
                    let full = ProxyError::from(Refusal::TooManyConnections(MAX_CONNECTIONS));
                    handler.reporter.failed(None, &full);
                    if kind == ListenerKind::Proxy {
                        let head = format!("HTTP/1.1 {} {full}\r\n\r\n", full.status().as_str());
                        client.write_all(head.as_bytes()).await?;
                    }
                    Ok(())
                }
            })
        });
        join_all(accepting).await;
    }
}

/// Runs `handle` on each client in a task of its own, which ends when this future is dropped.
pub(super) async fn accept_each<F>(listener: TcpListener, handle: impl Fn(TcpStream) -> F)
where
    F: Future<Output = io::Result<()>> + Send + 'static,
{
    let mut tasks = JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept() => match accepted {
                Ok((client, _)) => drop(tasks.spawn(handle(client))),
                Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
            },
            Some(ended) = tasks.join_next() => {
                if let Ok(Err(error)) = ended {
                    tracing::debug!(%error, "a connection failed");
                }
            }
        }
    }
}

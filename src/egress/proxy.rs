//! The proxy: what all sessions share, and the listeners of one session.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use super::authority::Authority;
use super::client::Trust;
use super::credentials::Secret;
use super::exchange::Exchange;
use super::guard::Guard;
use super::network::undelayed;
use super::refusal::{Failure, Refusal};
use super::report::Reporter;
use crate::policy::hosts::{HostPattern, Target};

/// For each session, and for each published port.
pub(super) const MAX_CONNECTIONS: usize = 256;
/// `accept` fails at once while descriptors are short; without a pause the loop would spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub(crate) struct Proxy {
    pub(crate) allow: Vec<HostPattern>,
    pub(crate) guard: Guard,
    /// For the origins that are sent a secret. Other TLS passes through unread.
    pub(crate) trust: Trust,
    pub(crate) secrets: Vec<Secret>,
    pub(crate) authority: Authority,
}

/// What a listener inside a session stands for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// The port that `HTTP_PROXY` names.
    Proxy,
    /// This listed address on the host's loopback.
    Loopback(SocketAddr),
}

impl Proxy {
    /// Serves one session's listeners. Dropping the future closes them and every connection.
    pub(crate) async fn serve(
        self: Arc<Self>,
        listeners: Vec<(Purpose, TcpListener)>,
        reporter: Reporter,
    ) {
        let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        let reporter = Arc::new(reporter);
        let (proxy, room, reporter) = (&self, &room, &reporter);
        let accepting = listeners.into_iter().map(|(purpose, listener)| {
            accept_each(listener, move |client| {
                let exchange = Exchange { proxy: proxy.clone(), reporter: reporter.clone() };
                let place = room.clone().try_acquire_owned();
                async move {
                    let mut client = undelayed(client)?;
                    if place.is_ok() {
                        return exchange.serve(purpose, client).await;
                    }
                    let full = Failure::from(Refusal::TooManyConnections(MAX_CONNECTIONS));
                    exchange.reporter.failed(None, &full);
                    if purpose == Purpose::Proxy {
                        let head = format!("HTTP/1.1 {} {full}\r\n\r\n", full.status().as_str());
                        client.write_all(head.as_bytes()).await?;
                    }
                    Ok(())
                }
            })
        });
        join_all(accepting).await;
    }

    pub(super) fn has_secret_for(&self, target: &Target) -> bool {
        self.secrets.iter().any(|secret| secret.is_for(target))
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

//! Accepts connections, up to a limit.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join, join_all};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use super::error::{ProxyError, Refusal};
use super::handler::Handler;
use super::proxy::Proxy;
use super::report::Reporter;
use super::resolver::Resolver;
use super::transport::undelayed;
use crate::policy::hosts::Target;

/// For each session, and for each published port.
pub(super) const MAX_CONNECTIONS: usize = 256;
/// `accept` fails at once while descriptors are short; without a pause the loop would spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Sockets that belong to one session's network.
pub(crate) struct SessionSockets {
    /// The first is the one that the proxy variables name.
    pub(crate) listeners: Vec<TcpListener>,
    pub(crate) dns: UdpSocket,
    /// Why connections to outside addresses don't arrive at a listener, if they don't.
    pub(crate) redirect_error: Option<String>,
}

impl Proxy {
    /// Serves one session. Dropping the future closes its sockets and every connection.
    pub(crate) async fn serve(self: Arc<Self>, sockets: SessionSockets, reporter: Reporter) {
        let SessionSockets { listeners, dns, redirect_error } = sockets;
        let proxy_address = listeners.first().and_then(|first| first.local_addr().ok());
        let (resolver, reporter) = (&Resolver::new(redirect_error), &Arc::new(reporter));
        let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        let serve = |mut client: TcpStream| {
            let handler = Handler::new(self.clone(), reporter.clone());
            let permit = permits.clone().try_acquire_owned();
            // TPROXY rewrites nothing, so this is the address that the client dialled.
            let direct = client.local_addr().map(|dialled| {
                let target =
                    || Target { host: resolver.host_at(dialled.ip()), port: dialled.port() };
                (Some(dialled) != proxy_address).then(target)
            });
            async move {
                let full = ProxyError::from(Refusal::TooManyConnections(MAX_CONNECTIONS));
                match (direct?, &permit) {
                    (None, Ok(_)) => {
                        handler.unless_revoked(handler.serve_proxy(undelayed(client)?)).await
                    }
                    (Some(target), Ok(_)) => {
                        handler.unless_revoked(handler.serve_direct(client, target)).await
                    }
                    (Some(target), Err(_)) => handler.reset(client, &target, &full),
                    (None, Err(_)) => {
                        handler.reporter.failed("", &full);
                        let head = format!("HTTP/1.1 {} {full}\r\n\r\n", full.status().as_str());
                        client.write_all(head.as_bytes()).await
                    }
                }
            }
        };
        let accepting = listeners.into_iter().map(|listener| accept_each(listener, &serve));
        // A name that may be asked for gets an address too. The question comes with the port.
        let mut names = [self.allow.as_slice(), &self.asked().ceiling].concat();
        // So does any name for an observer, which wants the port. The connection is still refused.
        names.extend(reporter.observe.as_ref().and_then(|_| "*".parse().ok()));
        join(join_all(accepting), resolver.serve(dns, &names, reporter)).await;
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

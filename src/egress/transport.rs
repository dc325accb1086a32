//! Resolving and dialling, as a trait, so that tests and fuzzers can do without a network.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

/// Each direction of a tunnel has one buffer of this size.
const TUNNEL_BUFFER: usize = 64 << 10;

pub(crate) trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub(crate) type Stream = Box<dyn Duplex>;

/// A resolver and a dialler. The dialler takes no name, so it can't look one up again.
pub(crate) trait Transport: Send + Sync {
    fn resolve<'a>(
        &'a self,
        name: &'a str,
        port: u16,
    ) -> BoxFuture<'a, io::Result<Vec<SocketAddr>>>;

    fn dial(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Stream>>;
}

/// The host's resolver, and TCP.
pub(crate) struct HostTransport;

impl Transport for HostTransport {
    fn resolve<'a>(
        &'a self,
        name: &'a str,
        port: u16,
    ) -> BoxFuture<'a, io::Result<Vec<SocketAddr>>> {
        Box::pin(async move { Ok(tokio::net::lookup_host((name, port)).await?.collect()) })
    }

    fn dial(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Stream>> {
        Box::pin(async move { undelayed(TcpStream::connect(address).await?) })
    }
}

/// The ends have already batched their writes; a second Nagle delay would only add latency.
pub(super) fn undelayed(stream: TcpStream) -> io::Result<Stream> {
    stream.set_nodelay(true)?;
    Ok(Box::new(stream))
}

pub(super) async fn within<T>(
    limit: Duration,
    work: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    tokio::time::timeout(limit, work).await.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
}

/// Carries bytes both ways until both ends have finished, or one fails.
pub(super) async fn tunnel(mut one: impl Duplex, mut other: impl Duplex) {
    let size = TUNNEL_BUFFER;
    let copied = tokio::io::copy_bidirectional_with_sizes(&mut one, &mut other, size, size).await;
    if let Err(error) = copied {
        tracing::debug!(%error, "a tunnel broke");
    }
}

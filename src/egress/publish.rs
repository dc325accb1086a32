//! `network.publish`: a session's port, brought to the host's loopback.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::Semaphore;

use super::listen::{MAX_CONNECTIONS, accept_each};
use super::transport::{Stream, tunnel, undelayed, within};
use crate::audit::{Event, Log};

const CONNECT_TIME: Duration = Duration::from_secs(5);

/// Servers told to listen on `localhost` choose either.
const LOOPBACKS: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

/// A source of sockets that belong to one session's network.
pub(crate) trait SessionNetwork: Send + Sync {
    /// An unconnected TCP socket of the family of `ip`.
    fn socket(&self, ip: IpAddr) -> BoxFuture<'_, io::Result<TcpSocket>>;
}

/// The live sessions. A connection goes to the newest one that listens on its port.
#[derive(Default)]
pub(crate) struct Publisher(Mutex<Vec<Weak<dyn SessionNetwork>>>);

impl Publisher {
    /// The session is forgotten when it is dropped.
    pub(crate) fn add(&self, session: Weak<dyn SessionNetwork>) {
        let mut sessions = self.0.lock();
        sessions.retain(|session| session.strong_count() > 0);
        sessions.insert(0, session);
    }

    /// Serves one listener on the host, and records each connection that a session takes.
    pub(crate) async fn serve(self: Arc<Self>, listener: TcpListener, audit: Log) {
        let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        accept_each(listener, |client| {
            let (publisher, audit) = (self.clone(), audit.clone());
            let permit = permits.clone().try_acquire_owned();
            async move {
                let _permit = permit.map_err(io::Error::other)?;
                let published = client.local_addr()?;
                let server = publisher.find_server(published.port()).await?;
                audit.record(Event::Connection {
                    host: "publish",
                    port: published.port(),
                    address: client.peer_addr().ok(),
                    credential: None,
                });
                tunnel(undelayed(client)?, server).await;
                Ok(())
            }
        })
        .await;
    }

    async fn find_server(&self, port: u16) -> io::Result<Stream> {
        let sessions = self.0.lock().clone();
        for session in sessions {
            let Some(session) = session.upgrade() else { continue };
            for ip in LOOPBACKS {
                let connecting =
                    async { session.socket(ip).await?.connect((ip, port).into()).await };
                if let Ok(server) = within(CONNECT_TIME, connecting).await {
                    return undelayed(server);
                }
            }
        }
        Err(io::ErrorKind::ConnectionRefused.into())
    }
}

//! The proxy process's main loop: it takes each session's sockets, and serves them until the
//! session ends.

use std::io;
use std::net::{IpAddr, TcpListener, UdpSocket};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use futures_util::future::{BoxFuture, TryFutureExt};
use serde::de::DeserializeOwned;
use tokio::io::Interest;
use tokio::net::{TcpSocket, UnixStream};
use tokio::sync::{Mutex, mpsc};

use crate::audit::Log;
use crate::egress::{Proxy, Publisher, Reporter, SessionNetwork, SessionSockets};
use crate::sandbox::egress::SessionSocket;
use crate::sandbox::{channel, polled_socket};

/// Look-ups block, each on a thread.
const RESOLVER_THREADS: usize = 16;
const NO_DESCRIPTORS: &[OwnedFd] = &[];

#[derive(Clone)]
pub(super) struct Service {
    proxy: Arc<Proxy>,
    publisher: Arc<Publisher>,
    audit: Log,
    /// `policy suggest`, which is told each host that is refused.
    observer: Option<Arc<OwnedFd>>,
}

/// The proxy's end of its channel to a session's init.
struct SessionChannel {
    init: UnixStream,
    sockets: Mutex<mpsc::Receiver<Option<OwnedFd>>>,
}

impl Service {
    pub(super) fn new(proxy: Proxy, audit: Log, observer: Option<Arc<OwnedFd>>) -> Self {
        Self { proxy: Arc::new(proxy), publisher: Arc::default(), audit, observer }
    }

    pub(super) fn certificate(&self) -> Vec<u8> {
        self.proxy.authority.certificate().to_vec()
    }

    /// Returns when nobody is left who could open a session.
    pub(super) fn run(
        self,
        sessions: &OwnedFd,
        provider: Option<&OwnedFd>,
        published: &[TcpListener],
    ) -> io::Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .max_blocking_threads(RESOLVER_THREADS)
            .enable_all()
            .build()?;
        let served = runtime.block_on(async {
            for listener in published {
                let listener = polled_listener(listener.try_clone()?)?;
                tokio::spawn(self.publisher.clone().serve(listener, self.audit.clone()));
            }
            if let Some(provider) = provider {
                let (proxy, provider) = (self.proxy.clone(), polled_socket(provider.try_clone()?)?);
                tokio::spawn(async move { proxy.asked().serve(provider).await });
            }
            let sessions = polled_socket(sessions.try_clone()?)?;
            loop {
                let descriptors = match receive(&sessions).await {
                    Ok((None, descriptors)) => descriptors,
                    Ok((Some(narrowing), _)) => {
                        self.proxy.narrow(narrowing);
                        continue;
                    }
                    Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(()),
                    Err(error) => return Err(error),
                };
                let session = self.clone().serve_session(descriptors);
                tokio::spawn(session.inspect_err(|error| {
                    tracing::error!("the proxy can't serve a session: {error}");
                }));
            }
        });
        runtime.shutdown_background();
        served
    }

    async fn serve_session(self, descriptors: Vec<OwnedFd>) -> io::Result<()> {
        let [init, notices] = descriptors.try_into().map_err(|_| no_descriptor())?;
        let (init, notices) = (polled_socket(init)?, polled_socket(notices)?);
        let inside = receive_sockets(&init).await?;
        let reporter = Reporter {
            audit: self.audit,
            observe: self.observer.map(|observer| {
                Box::new(move |host| drop(channel::send(&observer, &host, NO_DESCRIPTORS))) as _
            }),
            // When the channel is full, the notice is dropped; the log still has it.
            notify: Box::new(move |note| drop(channel::send(&notices, &note, NO_DESCRIPTORS))),
        };
        let (arrived, sockets) = mpsc::channel(1);
        let session = Arc::new(SessionChannel { init, sockets: Mutex::new(sockets) });
        self.publisher.add(Arc::downgrade(&session) as _);
        let until_closed = async {
            while let Ok(((), mut sockets)) = receive(&session.init).await {
                drop(arrived.try_send(sockets.pop()));
            }
        };
        tokio::select! {
            () = self.proxy.serve(inside, reporter) => {}
            () = until_closed => {}
        }
        Ok(())
    }
}

impl SessionNetwork for SessionChannel {
    fn socket(&self, ip: IpAddr) -> BoxFuture<'_, io::Result<TcpSocket>> {
        Box::pin(async move {
            let mut sockets = self.sockets.lock().await;
            // The answer to a request that was given up on.
            drop(sockets.try_recv());
            channel::send(&self.init, &ip, NO_DESCRIPTORS)?;
            let socket = sockets.recv().await.flatten().ok_or(io::ErrorKind::NotConnected)?;
            let socket = std::net::TcpStream::from(socket);
            socket.set_nonblocking(true)?;
            Ok(TcpSocket::from_std_stream(socket))
        })
    }
}

async fn receive<T: DeserializeOwned>(from: &UnixStream) -> io::Result<(T, Vec<OwnedFd>)> {
    from.async_io(Interest::READABLE, || channel::receive(from)).await
}

async fn receive_sockets(init: &UnixStream) -> io::Result<SessionSockets> {
    let mut listeners = Vec::new();
    loop {
        let (kind, mut sockets) = receive(init).await?;
        let socket = sockets.pop().ok_or_else(no_descriptor)?;
        match kind {
            SessionSocket::Listener => listeners.push(polled_listener(socket.into())?),
            SessionSocket::Dns { redirect_error } => {
                let dns = UdpSocket::from(socket);
                dns.set_nonblocking(true)?;
                let dns = tokio::net::UdpSocket::from_std(dns)?;
                return Ok(SessionSockets { listeners, dns, redirect_error });
            }
        }
    }
}

/// The kernel drops a descriptor that the receiver has no room for.
fn no_descriptor() -> io::Error {
    io::Error::other("no descriptor is free")
}

fn polled_listener(listener: TcpListener) -> io::Result<tokio::net::TcpListener> {
    listener.set_nonblocking(true)?;
    tokio::net::TcpListener::from_std(listener)
}

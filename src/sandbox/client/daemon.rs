//! The provider's way to a session's daemon, and to its ports.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::fd::OwnedFd;
use std::time::Duration;

use tokio::io::Interest;
use tokio::net::{TcpStream, UnixStream};
use tokio::time::timeout;

use super::session::SessionHandle;
use crate::sandbox::protocol::{CallNote, CallTerms, ToInit};
use crate::sandbox::{SandboxError, Step, channel, polled_socket};

/// On loopback, only a server whose queue is full makes a connection wait.
const CONNECT_TIME: Duration = Duration::from_secs(10);
const NONE: &[OwnedFd] = &[];

/// Beside a call's connection. The daemon closes it when it has finished with the call.
pub(crate) struct CallChannel(UnixStream);

impl SessionHandle {
    pub(crate) async fn call_daemon(
        &self,
        terms: &CallTerms,
    ) -> Result<(UnixStream, CallChannel), SandboxError> {
        const STEP: &str = "reach the sandbox's daemon";
        let ((), ends) = self.rpc.ask(&ToInit::CallDaemon).await?;
        let [http, notes] = ends.try_into().map_err(|_| "no descriptor is free").step(STEP)?;
        let (http, notes) = (polled_socket(http).step(STEP)?, polled_socket(notes).step(STEP)?);
        channel::send(&notes, terms, NONE).step(STEP)?;
        Ok((http, CallChannel(notes)))
    }

    /// A server that is told `localhost` may listen on either family.
    pub(crate) async fn dial(&self, port: u16) -> io::Result<TcpStream> {
        match self.dial_at(Ipv4Addr::LOCALHOST.into(), port).await {
            Err(first) => self.dial_at(Ipv6Addr::LOCALHOST.into(), port).await.map_err(|_| first),
            connected => connected,
        }
    }

    async fn dial_at(&self, ip: IpAddr, port: u16) -> io::Result<TcpStream> {
        let request = ToInit::Dial { address: (ip, port).into() };
        let ((), mut socket) = self.rpc.ask(&request).await.map_err(io::Error::other)?;
        let socket = socket.pop().ok_or(io::ErrorKind::ConnectionRefused)?;
        rustix::io::ioctl_fionbio(&socket, true)?;
        let stream = TcpStream::from_std(socket.into())?;
        timeout(CONNECT_TIME, stream.writable()).await??;
        stream.set_nodelay(true)?;
        stream.take_error()?.map_or(Ok(stream), Err)
    }
}

impl CallChannel {
    pub(crate) async fn next_note(&self) -> Option<CallNote> {
        let received = self.0.async_io(Interest::READABLE, || channel::receive(&self.0)).await;
        received.ok().map(|(note, _)| note)
    }

    pub(crate) fn disk_is_full(&self) {
        let _ = channel::send(&self.0, &(), NONE);
    }
}

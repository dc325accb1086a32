//! A session's way to the egress proxy.
//!
//! The session's network has only loopback. A socket stays in the network that it was made in,
//! whoever holds it: so init makes sockets here, and the proxy, outside, uses them.

use std::io;
use std::net::{IpAddr, Ipv6Addr, TcpListener, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};

use crate::egress::environment::DNS_SERVER;
use crate::sandbox::egress::SessionSocket;
use crate::sandbox::{Egress, SandboxError, Step, channel};

/// Held by init. When it closes, the proxy drops the session's listeners and connections.
pub(crate) struct ProxySockets {
    requests: OwnedFd,
    /// For the provider: why connections were turned away.
    pub(super) notices: OwnedFd,
}

impl ProxySockets {
    /// Call it once loopback is up, and while low ports can still be bound. `redirect` makes
    /// a listener the end of every connection to an outside address of its family.
    pub(crate) fn open(
        egress: &Egress,
        redirect: fn(&TcpListener) -> io::Result<()>,
    ) -> Result<Self, SandboxError> {
        const STEP: &str = "connect the session to the egress proxy";
        let (requests, proxy_requests) = channel::pair().step(STEP)?;
        let (notices, proxy_notices) = channel::pair().step(STEP)?;
        channel::send(&egress.link, &(), &[proxy_requests, proxy_notices]).step(STEP)?;
        let send = |kind, socket: BorrowedFd| channel::send(&requests, &kind, &[socket]).step(STEP);
        let listen = |address| TcpListener::bind(address).step(format_args!("listen on {address}"));
        let mut redirect_error = None;
        for (index, &address) in egress.addresses.iter().enumerate() {
            let listener = listen(address)?;
            send(SessionSocket::Listener, listener.as_fd())?;
            if index == 0 {
                // Without it the proxy variables still work, so the session starts.
                redirect_error = redirect(&listener).err().map(|error| error.to_string());
                // Names get IPv4 addresses, so this serves only IPv6 literals. IPv6 may be off.
                if let Ok(listener) = listen((Ipv6Addr::LOCALHOST, address.port()).into())
                    && redirect(&listener).is_ok()
                {
                    send(SessionSocket::Listener, listener.as_fd())?;
                }
            }
        }
        let dns = UdpSocket::bind(DNS_SERVER).step("open the session's DNS server")?;
        send(SessionSocket::Dns { redirect_error }, dns.as_fd())?;
        Ok(Self { requests, notices })
    }

    pub(crate) fn descriptors(&self) -> [BorrowedFd<'_>; 2] {
        [self.requests.as_fd(), self.notices.as_fd()]
    }

    /// Answers the proxy until `other` is readable, or the proxy has gone.
    pub(super) fn serve_until_readable(&self, other: BorrowedFd) {
        loop {
            let mut waiting = [other, self.requests.as_fd()]
                .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
            let is_for_us = retry_on_intr(|| poll(&mut waiting, None)).is_ok()
                && waiting[0].revents().is_empty();
            if !is_for_us || self.answer().is_err() {
                return;
            }
        }
    }

    /// Gives the proxy a socket with which to reach a published port.
    fn answer(&self) -> io::Result<()> {
        let family = match channel::receive(self.requests.as_fd())? {
            (IpAddr::V4(_), _) => AddressFamily::INET,
            (IpAddr::V6(_), _) => AddressFamily::INET6,
        };
        let socket = socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None).ok();
        channel::send(&self.requests, &(), socket.as_slice())
    }
}

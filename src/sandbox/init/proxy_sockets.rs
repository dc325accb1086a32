//! A session's way to the egress proxy.
//!
//! The session's network has only loopback. A socket stays in the network that it was made in,
//! whoever holds it: so init makes sockets here, and the proxy, outside, uses them.

use std::io;
use std::net::{IpAddr, TcpListener};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};

use crate::sandbox::{Egress, SandboxError, Step, channel};

/// Held by init. When it closes, the proxy drops the session's listeners and connections.
pub(crate) struct ProxySockets {
    requests: OwnedFd,
    /// For the provider: why connections were turned away.
    pub(super) notices: OwnedFd,
}

impl ProxySockets {
    /// Call it once loopback is up, and while low ports can still be bound.
    pub(crate) fn open(egress: &Egress) -> Result<Self, SandboxError> {
        const STEP: &str = "connect the session to the egress proxy";
        let (requests, proxy_requests) = channel::pair().step(STEP)?;
        let (notices, proxy_notices) = channel::pair().step(STEP)?;
        channel::send(&egress.link, &(), &[proxy_requests, proxy_notices]).step(STEP)?;
        for address in &egress.addresses {
            let listener = TcpListener::bind(address).step(format_args!("listen on {address}"))?;
            channel::send(&requests, &(), &[listener]).step(STEP)?;
        }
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

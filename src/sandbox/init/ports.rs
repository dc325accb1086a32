//! Connections to the session's own servers, for the sandbox API.

use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;

use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType, connect, socket_with};

use crate::sandbox::Plan;

/// A socket that is connected, or about to be. Init never waits for it.
pub(super) fn dial(plan: &Plan, address: SocketAddr) -> io::Result<OwnedFd> {
    // The proxy listens on this loopback too. Through it, a visitor would have the policy's
    // network, the credentials and the host's allowed ports.
    let mut proxys = plan.egress.iter().flat_map(|egress| &egress.addresses);
    if proxys.any(|it| it.port() == address.port()) {
        return Err(io::ErrorKind::ConnectionRefused.into());
    }
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = socket_with(family, SocketType::STREAM, flags, None)?;
    match connect(&socket, &address) {
        Ok(()) | Err(Errno::INPROGRESS) => Ok(socket),
        Err(error) => Err(error.into()),
    }
}

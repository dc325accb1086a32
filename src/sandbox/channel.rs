//! Typed messages, with descriptors, between our own processes.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) use self::socket::pair;

const MAX_MESSAGE: usize = 48 << 10;
const MAX_DESCRIPTORS: usize = 8;
const CONTROL_SPACE: usize = rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS));

/// Sockets, unlike pipes, can't be opened again through /proc.
#[cfg(not(target_vendor = "apple"))]
mod socket {
    use rustix::net::{AddressFamily, SocketFlags, SocketType, socketpair, sockopt};

    use super::*;

    /// FreeBSD 15 runs messages together unless each is marked as a record's end.
    pub(super) const SEND: SendFlags = SendFlags::NOSIGNAL.union(SendFlags::EOR);
    pub(super) const RECEIVE: RecvFlags = RecvFlags::CMSG_CLOEXEC;

    pub(crate) fn pair() -> io::Result<(OwnedFd, OwnedFd)> {
        let (one, other) =
            socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        // There a message must fit the buffers, which start smaller.
        if cfg!(target_os = "freebsd") {
            for end in [&one, &other] {
                sockopt::set_socket_send_buffer_size(end, 2 * MAX_MESSAGE)?;
                sockopt::set_socket_recv_buffer_size(end, 2 * MAX_MESSAGE)?;
            }
        }
        Ok((one, other))
    }
}

/// macOS has no such sockets. A stream does there, as all that it carries is one short request and
/// its refusal at a time.
#[cfg(target_vendor = "apple")]
mod socket {
    use super::*;

    pub(super) const SEND: SendFlags = SendFlags::empty();
    pub(super) const RECEIVE: RecvFlags = RecvFlags::empty();

    pub(crate) fn pair() -> io::Result<(OwnedFd, OwnedFd)> {
        std::os::unix::net::UnixStream::pair().map(|(one, other)| (one.into(), other.into()))
    }
}

pub(crate) fn send(
    socket: impl AsFd,
    message: &impl Serialize,
    descriptors: &[impl AsFd],
) -> io::Result<()> {
    let bytes = serde_json::to_vec(message)?;
    let descriptors: Vec<BorrowedFd> = descriptors.iter().map(AsFd::as_fd).collect();
    let mut space = [MaybeUninit::uninit(); CONTROL_SPACE];
    let mut control = SendAncillaryBuffer::new(&mut space);
    let fits =
        descriptors.is_empty() || control.push(SendAncillaryMessage::ScmRights(&descriptors));
    if !fits || bytes.len() > MAX_MESSAGE {
        return Err(rustix::io::Errno::MSGSIZE.into());
    }
    let parts = [IoSlice::new(&bytes)];
    retry_on_intr(|| sendmsg(&socket, &parts, &mut control, socket::SEND))?;
    Ok(())
}

/// The other side's closing is `UnexpectedEof`.
pub(crate) fn receive<T: DeserializeOwned>(socket: impl AsFd) -> io::Result<(T, Vec<OwnedFd>)> {
    let mut bytes = [0; MAX_MESSAGE];
    let mut space = [MaybeUninit::uninit(); CONTROL_SPACE];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let mut parts = [IoSliceMut::new(&mut bytes)];
    let received = retry_on_intr(|| recvmsg(&socket, &mut parts, &mut control, socket::RECEIVE))?;
    let mut descriptors = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = message {
            descriptors.extend(rights);
        }
    }
    if received.bytes == 0 {
        return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the process has ended"));
    }
    Ok((serde_json::from_slice(&bytes[..received.bytes])?, descriptors))
}

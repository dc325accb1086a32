//! What the gateway and the supervisor say to each other.
//!
//! The gateway writes a request and a newline. The supervisor answers at once with a socket,
//! on which one reply follows when it is ready: a slow start holds up no other tenant.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::{Deserialize, Serialize};

/// Follows the stream, if it has one, as JSON up to the end of the socket.
#[derive(Serialize, Deserialize)]
pub(super) enum SupervisorReply {
    Provider,
    Worker { idle: Duration },
    Url { url: String, bearer: Option<String> },
    UnknownTenant,
    BackingOff { retry_after: Duration },
    Failed(String),
}

/// Sends one byte, which carries `stream` if there is one.
pub(super) fn send_stream(socket: &UnixStream, stream: Option<&UnixStream>) -> io::Result<()> {
    let descriptors: Vec<BorrowedFd> = stream.iter().map(AsFd::as_fd).collect();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !descriptors.is_empty() {
        control.push(SendAncillaryMessage::ScmRights(&descriptors));
    }
    retry_on_intr(|| sendmsg(socket, &[IoSlice::new(&[0])], &mut control, SendFlags::empty()))?;
    Ok(())
}

pub(super) fn receive_stream(socket: &UnixStream) -> io::Result<Option<UnixStream>> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let received = retry_on_intr(|| {
        recvmsg(socket, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::empty())
    })?;
    if received.bytes == 0 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next().map(Into::into),
        _ => None,
    }))
}

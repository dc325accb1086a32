//! Standard input and output on the runtime's own thread.
//!
//! tokio's versions hop through a blocking thread, which doubles the cost of a small call and
//! holds up shutdown until the client sends another line.

use std::io;
use std::os::fd::BorrowedFd;
use std::pin::Pin;
use std::task::{Context, Poll};

use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};
use rustix::stdio::{stdin, stdout};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::unix::pipe::{Receiver, Sender};

/// A pipe, socket or terminal; or a regular file, which can't be polled and never has to be.
pub(crate) struct Stdio<Polled> {
    fd: BorrowedFd<'static>,
    polled: Option<Polled>,
    original_flags: OFlags,
}

pub(crate) fn open() -> io::Result<(Stdio<Receiver>, Stdio<Sender>)> {
    let input = Stdio {
        fd: stdin(),
        polled: Receiver::from_owned_fd_unchecked(stdin().try_clone_to_owned()?).ok(),
        original_flags: fcntl_getfl(stdin())?,
    };
    let output = Stdio {
        fd: stdout(),
        polled: Sender::from_owned_fd_unchecked(stdout().try_clone_to_owned()?).ok(),
        original_flags: fcntl_getfl(stdout())?,
    };
    fcntl_setfl(input.fd, input.original_flags | OFlags::NONBLOCK)?;
    fcntl_setfl(output.fd, output.original_flags | OFlags::NONBLOCK)?;
    Ok((input, output))
}

impl<Polled> Drop for Stdio<Polled> {
    /// A terminal is shared with the user's shell, which expects it as it was.
    fn drop(&mut self) {
        let _ = fcntl_setfl(self.fd, self.original_flags);
    }
}

impl AsyncRead for Stdio<Receiver> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if let Some(polled) = &mut self.polled {
            return Pin::new(polled).poll_read(context, buffer);
        }
        let count = rustix::io::read(self.fd, buffer.initialize_unfilled())?;
        buffer.advance(count);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Stdio<Sender> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        match &mut self.polled {
            Some(polled) => Pin::new(polled).poll_write(context, bytes),
            None => Poll::Ready(Ok(rustix::io::write(self.fd, bytes)?)),
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

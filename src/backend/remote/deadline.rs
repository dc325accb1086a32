//! Reading with a limit on the whole. A socket's own timeout starts anew with each byte, so a peer
//! that trickles never meets it.

use std::io::{self, ErrorKind, Read};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

pub(super) struct Deadline {
    pub(super) socket: UnixStream,
    since: Instant,
    allowed: Duration,
}

impl Deadline {
    pub(super) fn new(socket: UnixStream, allowed: Duration) -> Self {
        Self { socket, since: Instant::now(), allowed }
    }

    pub(super) fn restart(&mut self, allowed: Duration) {
        (self.since, self.allowed) = (Instant::now(), allowed);
    }
}

impl Read for Deadline {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let left = self.allowed.saturating_sub(self.since.elapsed());
        if left.is_zero() {
            return Err(ErrorKind::TimedOut.into());
        }
        // macOS refuses this once the peer has closed, and then the read can't wait anyway.
        let _ = self.socket.set_read_timeout(Some(left));
        self.socket.read(buffer).map_err(|error| match error.kind() {
            ErrorKind::WouldBlock => ErrorKind::TimedOut.into(),
            _ => error,
        })
    }
}

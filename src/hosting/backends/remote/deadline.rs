//! Reading and writing with a limit on the whole. A socket's own timeout starts anew with each
//! byte, so a peer that trickles never meets it.

use std::io::{self, ErrorKind, Read, Write};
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

    fn left(&self) -> io::Result<Duration> {
        let left = self.allowed.saturating_sub(self.since.elapsed());
        if left.is_zero() { Err(ErrorKind::TimedOut.into()) } else { Ok(left) }
    }
}

// macOS refuses a timeout once the peer has closed, and then nothing can wait anyway.
impl Read for Deadline {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let _ = self.socket.set_read_timeout(Some(self.left()?));
        self.socket.read(buffer).map_err(as_time_out)
    }
}

impl Write for Deadline {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let _ = self.socket.set_write_timeout(Some(self.left()?));
        self.socket.write(bytes).map_err(as_time_out)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn as_time_out(error: io::Error) -> io::Error {
    if error.kind() == ErrorKind::WouldBlock { ErrorKind::TimedOut.into() } else { error }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_that_reads_slowly_meets_the_deadline() {
        let (ours, mut theirs) = UnixStream::pair().unwrap();
        let reader = std::thread::spawn(move || {
            while theirs.read(&mut [0; 64 << 10]).unwrap() > 0 {
                std::thread::sleep(Duration::from_millis(5));
            }
        });
        let mut deadline = Deadline::new(ours, Duration::from_millis(100));
        let sent = io::copy(&mut io::repeat(0).take(16 << 20), &mut deadline);
        assert_eq!(sent.unwrap_err().kind(), ErrorKind::TimedOut);
        drop(deadline);
        reader.join().unwrap();
    }
}

//! Drains a job's streams into its output, so that no program ever waits on a full pipe.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Weak;
use std::time::Duration;

use encoding_rs::{Decoder, UTF_8};
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::job::Job;
use super::output::OutputStream;

const READ_SIZE: usize = 32 << 10;
/// The most that a pipe can hold. What comes after it was written after the command ended.
const LARGEST_PIPE: usize = 1 << 20;
/// Most commands end sooner, and what they wrote waits in the pipe. Waking for each write and
/// close would only take the processor from them.
const POLL_AFTER: Duration = Duration::from_millis(4);

/// Lets the job wait until all that its command wrote has been taken in.
pub(super) struct Flush(oneshot::Sender<oneshot::Sender<()>>);

struct Pump {
    source: OutputStream,
    decoder: Decoder,
    /// Weak, so that a process left running doesn't keep an expired job's output.
    job: Weak<Job>,
}

pub(super) fn pump(job: Weak<Job>, source: OutputStream, stream: OwnedFd) -> io::Result<Flush> {
    rustix::io::ioctl_fionbio(&stream, true)?;
    let (flush, flush_asked) = oneshot::channel();
    let decoder = UTF_8.new_decoder_without_bom_handling();
    tokio::spawn(Pump { source, decoder, job }.run(stream, flush_asked));
    Ok(Flush(flush))
}

pub(super) fn writer(stream: OwnedFd) -> io::Result<Sender> {
    rustix::io::ioctl_fionbio(&stream, true)?;
    Sender::from_owned_fd_unchecked(stream)
}

impl Flush {
    pub(super) async fn wait(self) {
        let (done, is_done) = oneshot::channel();
        if self.0.send(done).is_ok() {
            let _ = is_done.await;
        }
    }
}

impl Pump {
    async fn run(mut self, stream: OwnedFd, flush_asked: oneshot::Receiver<oneshot::Sender<()>>) {
        if let Err(error) = self.until_the_end(stream, flush_asked).await
            && let Some(job) = self.job.upgrade()
        {
            job.note([format!("The command's output can't be read: {error}.")]);
        }
        self.decode(&[], true);
    }

    async fn until_the_end(
        &mut self,
        stream: OwnedFd,
        mut flush_asked: oneshot::Receiver<oneshot::Sender<()>>,
    ) -> io::Result<()> {
        let (stream, flushed) = match timeout(POLL_AFTER, &mut flush_asked).await {
            Ok(flushed) => (stream, flushed.ok()),
            Err(_) => {
                let stream = Receiver::from_owned_fd_unchecked(stream)?;
                let flushed = tokio::select! {
                    () = self.until_closed(&stream) => return Ok(()),
                    Ok(flushed) = flush_asked => flushed,
                };
                (stream.into_nonblocking_fd()?, Some(flushed))
            }
        };
        // Read without waiting for readiness: epoll may not have reported the last bytes yet.
        if self.take_waiting(&stream) {
            drop(flushed);
            // What the command left running may write on.
            self.until_closed(&Receiver::from_owned_fd_unchecked(stream)?).await;
        }
        Ok(())
    }

    async fn until_closed(&mut self, stream: &Receiver) {
        while stream.readable().await.is_ok() && self.take(|bytes| stream.try_read(bytes)).is_some()
        {
            // A flood must not keep the provider's one thread from other calls.
            tokio::task::yield_now().await;
        }
    }

    /// False if the stream has ended.
    fn take_waiting(&mut self, stream: impl AsFd) -> bool {
        for _ in 0..=LARGEST_PIPE / READ_SIZE {
            match self.take(|bytes| Ok(rustix::io::read(&stream, bytes)?)) {
                None => return false,
                Some(0) => break,
                Some(_) => {}
            }
        }
        true
    }

    /// The number of bytes taken, or `None` at the end, which a terminal gives as an error.
    fn take(&mut self, read: impl Fn(&mut [u8]) -> io::Result<usize>) -> Option<usize> {
        let mut bytes = [0; READ_SIZE];
        match read(&mut bytes) {
            Ok(count @ 1..) => {
                self.decode(&bytes[..count], false);
                Some(count)
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Some(0),
            Ok(0) | Err(_) => None,
        }
    }

    fn decode(&mut self, bytes: &[u8], is_last: bool) {
        let Some(job) = self.job.upgrade() else { return };
        let mut text =
            String::with_capacity(self.decoder.max_utf8_buffer_length(bytes.len()).unwrap_or(0));
        let (_, _, had_errors) = self.decoder.decode_to_string(bytes, &mut text, is_last);
        job.record(self.source, &text, had_errors);
    }
}

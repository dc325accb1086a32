//! Carries a command's output to those who listen. Nothing is kept for one who comes later.

use std::cell::RefCell;
use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::net::unix::pipe::Receiver;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::wire::{EventSender, Events, binary};

const READ_SIZE: usize = 32 << 10;
/// Messages that wait for a listener. Past that the command waits, so no output is ever dropped.
const BACKLOG: usize = 4;
/// The most that a pipe can hold. What comes after it was written after the command ended.
const LARGEST_PIPE: usize = 1 << 20;
/// How long after a command's end its output may stay open, as through `> >(tee log)`.
pub(super) const LINGER: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Listeners(RefCell<Vec<EventSender>>);

impl Listeners {
    /// A new listener's stream, which begins with `first`.
    pub(super) fn add(&self, first: Value) -> Events {
        let (sender, events) = mpsc::channel(BACKLOG);
        let _ = sender.try_send(Ok(json!({ "event": first })));
        let mut all = self.0.borrow_mut();
        all.retain(|it| !it.is_closed());
        all.push(sender);
        events
    }

    pub(super) async fn send(&self, event: Value) {
        let (all, message) = (self.0.borrow().clone(), json!({ "event": event }));
        for listener in all {
            let _ = listener.send(Ok(message.clone())).await;
        }
    }

    pub(super) fn close(&self) {
        self.0.take();
    }
}

/// One of a command's streams, by the name that the protocol has for it.
pub(super) struct Output {
    name: &'static str,
    pipe: Receiver,
}

impl Output {
    pub(super) fn new(name: &'static str, end: OwnedFd) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&end, true)?;
        Ok(Self { name, pipe: Receiver::from_owned_fd_unchecked(end)? })
    }

    /// Returns at the stream's end, or once `is_over` has fired and what waited has been sent.
    pub(super) async fn pump(&self, listeners: &Listeners, is_over: &CancellationToken) {
        let send = |bytes: &[u8]| listeners.send(json!({ "data": { self.name: binary(bytes) } }));
        while let Some(chunk) = is_over.run_until_cancelled(self.read()).await {
            match chunk {
                Some(bytes) => send(&bytes).await,
                None => return,
            }
        }
        let (mut buffer, mut left) = (vec![0; READ_SIZE], LARGEST_PIPE);
        while left > 0
            && let Ok(length @ 1..) = rustix::io::read(&self.pipe, &mut buffer[..])
        {
            left = left.saturating_sub(length);
            send(&buffer[..length]).await;
        }
    }

    /// A server that the command has left running must not die of writing to its log.
    pub(super) async fn discard(self) {
        while self.read().await.is_some() {}
    }

    /// `None` at the end, which a terminal reports as an error.
    async fn read(&self) -> Option<Vec<u8>> {
        loop {
            // A command that never stops writing must not keep the one thread.
            tokio::task::consume_budget().await;
            self.pipe.readable().await.ok()?;
            let mut buffer = Vec::with_capacity(READ_SIZE);
            match self.pipe.try_read_buf(&mut buffer) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Ok(1..) => return Some(buffer),
                Ok(0) | Err(_) => return None,
            }
        }
    }
}

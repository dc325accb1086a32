//! A request's body on its way to the origin.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};

/// What the proxy has read of a body, and then the rest as it comes.
pub(in crate::egress) struct Outgoing {
    pub(super) read: Bytes,
    pub(super) rest: Incoming,
}

impl From<Incoming> for Outgoing {
    fn from(rest: Incoming) -> Self {
        Self { read: Bytes::new(), rest }
    }
}

impl Body for Outgoing {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        if self.read.is_empty() {
            return Pin::new(&mut self.rest).poll_frame(context);
        }
        Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut self.read)))))
    }

    fn is_end_stream(&self) -> bool {
        self.read.is_empty() && self.rest.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let whole = |rest: u64| SizeHint::with_exact(rest.saturating_add(self.read.len() as u64));
        self.rest.size_hint().exact().map(whole).unwrap_or_default()
    }
}

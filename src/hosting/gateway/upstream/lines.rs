//! Carries a link over a stream, one message a line.

use std::sync::Arc;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::mpsc;

use super::calls::{Outgoing, PendingCalls};
use crate::hosting::http::MAX_MESSAGE;

pub(super) async fn carry(
    mut stream: UnixStream,
    calls: Arc<PendingCalls>,
    mut outgoing: mpsc::Receiver<Outgoing>,
) {
    let (input, mut output) = stream.split();
    let reading = async {
        let mut input = BufReader::new(input);
        loop {
            let (mut line, mut bounded) = (Vec::new(), (&mut input).take(MAX_MESSAGE as u64));
            if bounded.read_until(b'\n', &mut line).await.is_err() || !line.ends_with(b"\n") {
                return;
            }
            calls.receive(&line);
        }
    };
    let writing = async {
        while let Some(message) = outgoing.recv().await {
            if output.write_all(&message.line).await.is_err() {
                return message.request;
            }
        }
        None
    };
    // Reading comes first: a server's last answers count even if it can't be written to.
    let unsent = tokio::select! {
        biased;
        () = reading => None,
        unsent = writing => unsent,
        () = calls.closed.cancelled() => None,
    };
    calls.close(unsent.map(|(id, _)| id));
}

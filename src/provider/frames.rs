//! JSON-RPC messages, one a line. A bad frame is answered, and reading goes on.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use rmcp::model::{
    ClientJsonRpcMessage, ClientNotification, ErrorData, JsonRpcMessage, RequestId,
    ServerJsonRpcMessage,
};
use rmcp::{RoleServer, transport::Transport};
use serde::Deserialize;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::{Mutex, watch};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

const MAX_FRAME: usize = 16 << 20;
/// Past either bound, input waits in the pipe until a reply has gone out.
const MAX_REQUESTS_IN_FLIGHT: usize = 256;
const MAX_BYTES_IN_FLIGHT: usize = 4 * MAX_FRAME;
const READ_BUFFER: usize = 64 << 10;
/// Growing a buffer anew for each large reply costs more than filling it. A larger one is let go.
const KEPT_WRITE_BUFFER: usize = 1 << 20;

/// The size of each request that has not been answered yet.
pub(super) type InFlight = watch::Sender<HashMap<RequestId, usize>>;

pub(super) struct Frames<R, W> {
    input: BufReader<R>,
    output: Arc<Mutex<(W, Vec<u8>)>>,
    line: Vec<u8>,
    oversized: bool,
    refusal: Option<JoinHandle<io::Result<()>>>,
    in_flight: InFlight,
    /// Fires at the end of input; firing it ends the input.
    closing: CancellationToken,
}

impl<R, W> Frames<R, W>
where
    R: AsyncRead + Send + Unpin,
    W: AsyncWrite + Send + Unpin + 'static,
{
    pub(super) fn new(
        input: R,
        output: W,
        in_flight: InFlight,
        closing: CancellationToken,
    ) -> Self {
        Self {
            input: BufReader::with_capacity(READ_BUFFER, input),
            output: Arc::new(Mutex::new((output, Vec::new()))),
            line: Vec::new(),
            oversized: false,
            refusal: None,
            in_flight,
            closing,
        }
    }

    /// rmcp drops this future whenever it has something to send, so all progress lives in `self`.
    async fn next_message(&mut self) -> Option<ClientJsonRpcMessage> {
        loop {
            if let Some(refusal) = &mut self.refusal {
                let _ = refusal.await;
                self.refusal = None;
            }
            let mut in_flight = self.in_flight.subscribe();
            drop(in_flight.wait_for(has_room).await);
            if !self.read_line().await {
                return None;
            }
            let line = std::mem::take(&mut self.line);
            let parsed = if std::mem::take(&mut self.oversized) {
                Err(too_large(&line))
            } else if line.trim_ascii().is_empty() {
                continue;
            } else {
                parse(&line)
            };
            match parsed {
                Ok(message) => {
                    self.track(&message, line.len());
                    return Some(message);
                }
                Err(refusal) => {
                    let refusal = self.send(*refusal);
                    self.refusal = Some(tokio::spawn(refusal));
                }
            }
        }
    }

    /// False at the end of input. The excess of an oversized line is dropped as it arrives.
    async fn read_line(&mut self) -> bool {
        loop {
            let available = self.input.fill_buf().await.unwrap_or_default();
            if available.is_empty() {
                return !self.line.is_empty();
            }
            let end = memchr::memchr(b'\n', available);
            let part = &available[..end.unwrap_or(available.len())];
            self.oversized |= self.line.len() + part.len() > MAX_FRAME;
            if self.oversized {
                // Some clients write the id last, so keep both ends of the line.
                let keep_from = self.line.len().saturating_sub(ID_WINDOW).max(ID_WINDOW);
                self.line.drain(ID_WINDOW..keep_from);
            }
            self.line.extend_from_slice(part);
            let used = part.len() + usize::from(end.is_some());
            self.input.consume(used);
            if end.is_some() {
                return true;
            }
        }
    }

    fn track(&self, message: &ClientJsonRpcMessage, size: usize) {
        match message {
            JsonRpcMessage::Request(request) => self.in_flight.send_modify(|requests| {
                requests.insert(request.id.clone(), size);
            }),
            JsonRpcMessage::Notification(it) => {
                if let ClientNotification::CancelledNotification(it) = &it.notification {
                    forget(&self.in_flight, it.params.request_id.as_ref());
                }
            }
            _ => {}
        }
    }
}

impl<R, W> Transport<RoleServer> for Frames<R, W>
where
    R: AsyncRead + Send + Unpin,
    W: AsyncWrite + Send + Unpin + 'static,
{
    type Error = io::Error;

    fn send(
        &mut self,
        message: ServerJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let (output, in_flight) = (Arc::clone(&self.output), self.in_flight.clone());
        let closing = self.closing.clone();
        async move {
            let (writer, line) = &mut *output.lock().await;
            line.clear();
            serde_json::to_writer(&mut *line, &message)?;
            line.push(b'\n');
            let written = writer.write_all(line).await;
            if line.capacity() > KEPT_WRITE_BUFFER {
                *line = Vec::new();
            }
            match &message {
                JsonRpcMessage::Response(response) => forget(&in_flight, Some(&response.id)),
                JsonRpcMessage::Error(error) => forget(&in_flight, error.id.as_ref()),
                _ => {}
            }
            written.inspect_err(|_| closing.cancel())
        }
    }

    /// Never reports the end of input, at which rmcp would abandon slow replies.
    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        let closing = self.closing.clone();
        if let Some(Some(message)) = closing.run_until_cancelled(self.next_message()).await {
            return Some(message);
        }
        closing.cancel();
        std::future::pending().await
    }

    async fn close(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn has_room(requests: &HashMap<RequestId, usize>) -> bool {
    requests.len() < MAX_REQUESTS_IN_FLIGHT
        && requests.values().sum::<usize>() < MAX_BYTES_IN_FLIGHT
}

fn forget(in_flight: &InFlight, id: Option<&RequestId>) {
    in_flight.send_if_modified(|requests| id.and_then(|id| requests.remove(id)).is_some());
}

type Refusal = Box<ServerJsonRpcMessage>;

fn refusal(error: ErrorData, id: Option<RequestId>) -> Refusal {
    Box::new(JsonRpcMessage::error(error, id))
}

fn parse(line: &[u8]) -> Result<ClientJsonRpcMessage, Refusal> {
    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
    let mut frame: Value = serde_json::from_slice(line).map_err(|cause| {
        let message = format!("Not JSON: {cause}. Send one JSON-RPC message a line.");
        refusal(ErrorData::parse_error(message, None), id_near_an_end(line))
    })?;
    let id = frame.get("id").and_then(|id| RequestId::deserialize(id).ok());
    if frame["method"] == "tools/call"
        && let Some(id) = id.clone()
    {
        return tool_call(frame["params"].take())
            .map(|request| JsonRpcMessage::request(request, id.clone()))
            .map_err(|cause| {
                let message =
                    format!("tools/call takes a `name` and an `arguments` object: {cause}");
                refusal(ErrorData::invalid_params(message, None), Some(id))
            });
    }
    serde_json::from_value(frame).map_err(|_| {
        let message = "Not a JSON-RPC 2.0 request, notification or response.";
        refusal(ErrorData::invalid_request(message, None), id)
    })
}

/// Read apart from other requests, for which rmcp tries each kind in turn: that is slow, and
/// ends in "method not found" for a call that is merely malformed.
fn tool_call(mut params: Value) -> Result<rmcp::model::ClientRequest, &'static str> {
    let arguments = match params.as_object_mut().and_then(|it| it.remove("arguments")) {
        None | Some(Value::Null) => None,
        Some(Value::Object(arguments)) => Some(arguments),
        Some(_) => return Err("`arguments` is not an object"),
    };
    let mut request = serde_json::json!({ "method": "tools/call" });
    request["params"] = params;
    let mut request: rmcp::model::CallToolRequest =
        serde_json::from_value(request).map_err(|_| "`name` or `_meta` is missing or malformed")?;
    request.params.arguments = arguments;
    Ok(request.into())
}

fn too_large(line: &[u8]) -> Refusal {
    let message = format!(
        "The message is larger than {} MiB. Send a large file in pieces, with append_file.",
        MAX_FRAME >> 20
    );
    refusal(ErrorData::invalid_request(message, None), id_near_an_end(line))
}

const ID_WINDOW: usize = 256;

/// The id of a frame that can't be parsed, without which its client would wait for ever.
/// Clients write it before `params` or after; inside a string its quotes would be escaped.
fn id_near_an_end(line: &[u8]) -> Option<RequestId> {
    const KEY: &[u8] = b"\"id\":";
    let head = &line[..line.len().min(ID_WINDOW)];
    let head = &head[..memchr::memmem::find(head, b"\"params\"").unwrap_or(head.len())];
    let tail = &line[line.len().saturating_sub(ID_WINDOW)..];
    let after_key = match memchr::memmem::find(head, KEY) {
        Some(at) => &head[at + KEY.len()..],
        None => &tail[memchr::memmem::rfind(tail, KEY)? + KEY.len()..],
    };
    RequestId::deserialize(&mut serde_json::Deserializer::from_slice(after_key)).ok()
}

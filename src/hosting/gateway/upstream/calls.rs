//! Matches a link's answers to its requests. Ids and progress tokens are the gateway's own, as
//! two clients of one tenant may well choose the same.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use rmcp::model::{ErrorCode, ErrorData, ProgressNotificationParam, ProtocolVersion};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use crate::audit::Caller;
use crate::hosting::gateway::client_info::ClientInfo;
use crate::provider::jsonrpc;

const OUTGOING_QUEUE: usize = 4;
/// Progress that a slow client hasn't taken is dropped beyond this.
const PROGRESS_QUEUE: usize = 16;
const NOTIFY_TIME: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub(crate) enum CallError {
    #[error("{}", .0.message)]
    Refused(ErrorData),
    #[error("the server behind the gateway can't be reached; the request did not run")]
    Undelivered,
    #[error("the server behind the gateway ended before it answered; the request may have run")]
    Lost,
    #[error("the server behind the gateway did not answer in time")]
    TimedOut,
    #[error("Cancelled.")]
    Cancelled,
    #[error("the operator has suspended or removed this playground; the request may have run")]
    Suspended,
    #[error("this credential has been revoked or has expired; the request may have run")]
    Revoked,
    #[error("a message is not valid MCP: {0}")]
    Malformed(#[from] serde_json::Error),
}

type CallAnswer = Result<Box<RawValue>, CallError>;

pub(crate) struct PendingCalls {
    pub(super) closed: CancellationToken,
    pub(super) version: OnceLock<ProtocolVersion>,
    outgoing: mpsc::Sender<Outgoing>,
    serial: AtomicU64,
    waiting: Mutex<HashMap<u64, Waiter>>,
}

pub(super) struct Outgoing {
    /// JSON, and a newline.
    pub(super) line: Vec<u8>,
    /// A request's id, and a token that fires once nobody waits for its answer.
    pub(super) request: Option<(u64, CancellationToken)>,
}

struct Waiter {
    answer: oneshot::Sender<CallAnswer>,
    progress: mpsc::Sender<ProgressNotificationParam>,
}

pub(crate) struct PendingCall {
    id: u64,
    calls: Arc<PendingCalls>,
    answer: oneshot::Receiver<CallAnswer>,
    progress: mpsc::Receiver<ProgressNotificationParam>,
    over: CancellationToken,
}

pub(crate) enum CallEvent<T> {
    Progress(ProgressNotificationParam),
    Done(Result<T, CallError>),
}

#[derive(Serialize)]
struct OutgoingRequest<'a, P> {
    jsonrpc: &'a str,
    id: u64,
    method: &'a str,
    params: Params<'a, P>,
}

#[derive(Serialize)]
struct Params<'a, P> {
    #[serde(flatten)]
    given: &'a P,
    #[serde(rename = "_meta", skip_serializing_if = "Option::is_none")]
    meta: Option<Meta<'a>>,
}

#[derive(Serialize)]
struct Meta<'a> {
    #[serde(rename = "progressToken", skip_serializing_if = "Option::is_none")]
    progress: Option<u64>,
    #[serde(
        rename = "io.modelcontextprotocol/clientInfo",
        skip_serializing_if = "Option::is_none"
    )]
    client: Option<&'a ClientInfo>,
    #[serde(rename = "playground/caller", skip_serializing_if = "Option::is_none")]
    caller: Option<&'a Caller>,
}

#[derive(Deserialize)]
struct Incoming<'a> {
    id: Option<Value>,
    method: Option<String>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
    result: Option<Box<RawValue>>,
    error: Option<ErrorData>,
}

impl Outgoing {
    fn unanswered(message: &Value) -> Self {
        Self { line: format!("{message}\n").into_bytes(), request: None }
    }
}

impl PendingCalls {
    pub(super) fn new() -> (Arc<Self>, mpsc::Receiver<Outgoing>) {
        let (outgoing, receiver) = mpsc::channel(OUTGOING_QUEUE);
        let calls = Self {
            closed: CancellationToken::new(),
            version: OnceLock::new(),
            outgoing,
            serial: AtomicU64::new(1),
            waiting: Mutex::default(),
        };
        (Arc::new(calls), receiver)
    }

    pub(crate) fn begin(self: &Arc<Self>) -> PendingCall {
        let id = self.serial.fetch_add(1, Ordering::Relaxed);
        let (answered, answer) = oneshot::channel();
        let (progressed, progress) = mpsc::channel(PROGRESS_QUEUE);
        self.waiting.lock().insert(id, Waiter { answer: answered, progress: progressed });
        PendingCall {
            id,
            calls: Arc::clone(self),
            answer,
            progress,
            over: CancellationToken::new(),
        }
    }

    pub(super) async fn notify(&self, method: &str, params: Value) {
        let message = json!({ "jsonrpc": "2.0", "method": method, "params": params });
        let _ = self.outgoing.send_timeout(Outgoing::unanswered(&message), NOTIFY_TIME).await;
    }

    /// Never waits, so that one slow client holds up no other. What isn't JSON-RPC is dropped:
    /// servers do print banners.
    pub(super) fn receive(&self, message: &[u8]) {
        if jsonrpc::parsed_size(message).is_err() {
            return self.close(None);
        }
        let Ok(message) = serde_json::from_slice::<Incoming>(message) else { return };
        match (message.method.as_deref(), message.id) {
            (None, Some(id)) => {
                let failure = || message.error.map_or(CallError::Lost, CallError::Refused);
                if let Some(id) = id.as_u64() {
                    self.settle(id, message.result.ok_or_else(failure));
                }
            }
            (Some(method), Some(id)) => self.answer(method, id),
            (Some("notifications/progress"), None) => drop(self.pass_progress(message.params)),
            _ => {}
        }
    }

    pub(super) fn settle(&self, id: u64, answer: CallAnswer) {
        if let Some(waiter) = self.waiting.lock().remove(&id) {
            let _ = waiter.answer.send(answer);
        }
    }

    /// Fails every call. `undelivered` is known not to have run, and so may go to the next link.
    pub(super) fn close(&self, undelivered: Option<u64>) {
        let mut waiting = self.waiting.lock();
        self.closed.cancel();
        if let Some(waiter) = undelivered.and_then(|id| waiting.remove(&id)) {
            let _ = waiter.answer.send(Err(CallError::Undelivered));
        }
    }

    fn answer(&self, method: &str, id: Value) {
        let error = ErrorData::new(ErrorCode::METHOD_NOT_FOUND, "not relayed by the gateway", None);
        let reply = match method {
            "ping" => json!({ "jsonrpc": "2.0", "id": id, "result": {} }),
            _ => json!({ "jsonrpc": "2.0", "id": id, "error": error }),
        };
        let _ = self.outgoing.try_send(Outgoing::unanswered(&reply));
    }

    fn pass_progress(&self, params: Option<&RawValue>) -> Option<()> {
        let progress: ProgressNotificationParam = serde_json::from_str(params?.get()).ok()?;
        let id = json!(progress.progress_token).as_u64()?;
        self.waiting.lock().get(&id)?.progress.try_send(progress).ok()
    }
}

impl PendingCall {
    pub(in crate::hosting::gateway) async fn send(
        &self,
        method: &str,
        given: &impl Serialize,
        with_progress: bool,
        client: Option<&ClientInfo>,
        caller: Option<&Caller>,
    ) -> Result<(), CallError> {
        let progress = with_progress.then_some(self.id);
        let meta = (with_progress || client.is_some() || caller.is_some()).then_some(Meta {
            progress,
            client,
            caller,
        });
        let request =
            OutgoingRequest { jsonrpc: "2.0", id: self.id, method, params: Params { given, meta } };
        let mut line = serde_json::to_vec(&request)?;
        line.push(b'\n');
        let outgoing = Outgoing { line, request: Some((self.id, self.over.clone())) };
        self.calls.outgoing.send(outgoing).await.map_err(|_| CallError::Undelivered)
    }

    /// Not to be called after `Done`.
    pub(crate) async fn next<T: DeserializeOwned>(&mut self) -> CallEvent<T> {
        let answer = tokio::select! {
            biased;
            Some(progress) = self.progress.recv() => return CallEvent::Progress(progress),
            answer = &mut self.answer => answer.unwrap_or(Err(CallError::Lost)),
            () = self.calls.closed.cancelled() => {
                let _closing_is_over = self.calls.waiting.lock();
                self.answer.try_recv().unwrap_or(Err(CallError::Lost))
            }
        };
        CallEvent::Done(answer.and_then(|raw| Ok(serde_json::from_str(raw.get())?)))
    }

    pub(crate) async fn cancel(self) {
        self.calls.notify("notifications/cancelled", json!({ "requestId": self.id })).await;
    }
}

impl Drop for PendingCall {
    fn drop(&mut self) {
        self.calls.waiting.lock().remove(&self.id);
        self.over.cancel();
    }
}

//! Puts requests to the user in the client's own dialog, by MCP elicitation.
//!
//! Until revision 2025-11-25 the server sends a request of its own. From 2026-07-28 it answers a
//! call with the questions, and the client sends the call again with the answers. The tool goes on
//! running meanwhile, so nothing runs twice.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, CustomRequest, ErrorData,
    InputRequiredResult, ProtocolVersion, ServerRequest,
};
use rmcp::service::{PeerRequestOptions, RequestContext};
use rmcp::{Peer, RoleServer};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::clients::ClientProfile;
use crate::approval::link::HOLD_TIME;
use crate::approval::{Asker, Question, Status};

const METHOD: &str = "elicitation/create";
const FIELD: &str = "allow";
const MAX_QUESTIONS_AT_ONCE: usize = 16;
/// The official clients give a call up after ten.
const MAX_ROUNDS: usize = 8;
const MAX_SUSPENDED: usize = 64;
/// How long a call waits for its client to come back with the answers.
const SUSPENDED_FOR: Duration = Duration::from_hours(1);

type Finished = Result<CallToolResult, ErrorData>;

pub(super) struct Dialogs {
    asker: Arc<Asker>,
    is_sending: AtomicBool,
    /// By their `requestState`, which is random and says nothing.
    suspended: Mutex<HashMap<String, RunningCall>>,
}

/// A call that may take several requests of the client's.
struct RunningCall {
    task: AbortOnDropHandle<Finished>,
    cancellation: CancellationToken,
    is_suspended: watch::Sender<bool>,
    asked: Vec<Question>,
    rounds: usize,
}

impl Dialogs {
    pub(super) fn new(asker: Arc<Asker>) -> Arc<Self> {
        Arc::new(Self { asker, is_sending: false.into(), suspended: Mutex::default() })
    }

    /// Runs a call by `run`, which is told whenever the call is suspended for a dialog.
    pub(super) async fn around<F: Future<Output = Finished> + Send + 'static>(
        self: &Arc<Self>,
        mut request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
        run: impl FnOnce(
            CallToolRequestParams,
            RequestContext<RoleServer>,
            Option<watch::Receiver<bool>>,
        ) -> F,
    ) -> Result<CallToolResponse, ErrorData> {
        let version = context.protocol_version().unwrap_or(ProtocolVersion::V_2024_11_05);
        let offered = context.client_capabilities().and_then(|it| it.elicitation);
        let has_dialog = version >= ProtocolVersion::V_2025_06_18
            && offered.is_some_and(|it| it.supports_form());
        let client = context.client_info().and_then(|info| ClientProfile::named(&info.name));
        let client = client.unwrap_or(&ClientProfile::OTHER);
        self.asker.set_dialog_room(has_dialog.then_some(client.dialog_room));
        if !has_dialog || version < ProtocolVersion::V_2026_07_28 {
            if has_dialog && !self.is_sending.swap(true, Ordering::Relaxed) {
                tokio::spawn(send_questions(self.asker.clone(), context.peer.clone(), client));
            }
            return run(request, context, None).await.map(Into::into);
        }
        let this_request = context.ct.clone();
        let call = match request.request_state.take() {
            Some(state) => self.resume(&state, &request, client)?,
            None => {
                let (cancellation, is_suspended) =
                    (CancellationToken::new(), watch::Sender::new(false));
                // rmcp fires a request's own token when it has been answered.
                let mut context = context;
                context.ct = cancellation.clone();
                let task = tokio::spawn(run(request, context, Some(is_suspended.subscribe())));
                let task = AbortOnDropHandle::new(task);
                RunningCall { task, cancellation, is_suspended, asked: Vec::new(), rounds: 0 }
            }
        };
        self.finish_or_suspend(call, &this_request).await
    }

    fn resume(
        &self,
        state: &str,
        request: &CallToolRequestParams,
        client: &ClientProfile,
    ) -> Result<RunningCall, ErrorData> {
        let mut call = self.suspended.lock().remove(state).ok_or_else(|| {
            let message = "This requestState is unknown, used or too old. Nothing was run again.";
            ErrorData::invalid_params(message, None)
        })?;
        for asked in call.asked.drain(..) {
            let result = request
                .input_responses
                .as_ref()
                .and_then(|it| it.get(&asked.request.id.to_string()));
            let answer = answer_in(result.unwrap_or(&Value::Null), &asked, client);
            self.asker.close_question(asked.request, answer);
        }
        call.is_suspended.send_replace(false);
        Ok(call)
    }

    async fn finish_or_suspend(
        self: &Arc<Self>,
        mut call: RunningCall,
        this_request: &CancellationToken,
    ) -> Result<CallToolResponse, ErrorData> {
        let may_ask = call.rounds < MAX_ROUNDS && self.suspended.lock().len() < MAX_SUSPENDED;
        let finished = tokio::select! {
            biased;
            finished = &mut call.task => finished,
            () = this_request.cancelled() => {
                call.cancellation.cancel();
                (&mut call.task).await
            }
            questions = self.asker.next_questions(MAX_QUESTIONS_AT_ONCE), if may_ask => {
                return self.suspend(call, questions).map(Into::into);
            }
        };
        finished.map_err(internal)?.map(Into::into)
    }

    fn suspend(
        self: &Arc<Self>,
        mut call: RunningCall,
        questions: Vec<Question>,
    ) -> Result<InputRequiredResult, ErrorData> {
        let random = || getrandom::u64().map_err(internal);
        let state = format!("{:016x}{:016x}", random()?, random()?);
        let entry = |it: &Question| {
            (it.request.id.to_string(), json!({ "method": METHOD, "params": form(it) }))
        };
        let inputs = serde_json::from_value(Value::Object(questions.iter().map(entry).collect()));
        let result = InputRequiredResult::new(Some(inputs.map_err(internal)?), Some(state.clone()));

        call.asked = questions;
        call.rounds += 1;
        call.is_suspended.send_replace(true);
        self.suspended.lock().insert(state.clone(), call);
        tokio::spawn(self.clone().expire(state));
        Ok(result)
    }

    /// A client whose user interrupts the turn never comes back, and doesn't say so.
    async fn expire(self: Arc<Self>, state: String) {
        tokio::time::sleep(HOLD_TIME).await;
        let ids = |call: &RunningCall| Vec::from_iter(call.asked.iter().map(|it| it.request.id));
        let asked = self.suspended.lock().get(&state).map(ids);
        let Some(asked) = asked else { return };
        asked.into_iter().for_each(|id| self.asker.mark_stale(id));
        tokio::time::sleep(SUSPENDED_FOR - HOLD_TIME).await;
        self.suspended.lock().remove(&state);
    }
}

/// For the revisions in which a server may send requests, at any time.
async fn send_questions(asker: Arc<Asker>, peer: Peer<RoleServer>, client: &'static ClientProfile) {
    loop {
        for question in asker.next_questions(MAX_QUESTIONS_AT_ONCE).await {
            let (asker, peer) = (asker.clone(), peer.clone());
            tokio::spawn(async move {
                let result = send(&asker, &peer, &question).await.unwrap_or_default();
                asker.close_question(question.request, answer_in(&result, &question, client));
            });
        }
    }
}

async fn send(asker: &Asker, peer: &Peer<RoleServer>, question: &Question) -> Option<Value> {
    let request = ServerRequest::CustomRequest(CustomRequest::new(METHOD, Some(form(question))));
    let mut sent =
        peer.send_cancellable_request(request, PeerRequestOptions::no_options()).await.ok()?;
    tokio::select! {
        result = &mut sent.rx => serde_json::to_value(result.ok()?.ok()?).ok(),
        () = asker.until_settled(question.request) => {
            let _ = sent.cancel(Some("It was answered elsewhere.".into())).await;
            None
        }
    }
}

/// It has a field on purpose. With its prompts off, Codex accepts by itself a form that has none.
fn form(question: &Question) -> Value {
    let mut fields = json!({});
    for (number, row) in (1..).zip(&question.text.rows) {
        fields[row_field(number)] =
            json!({ "type": "string", "title": number.to_string(), "default": row });
    }
    fields[FIELD] = json!({ "type": "boolean", "title": "Allow", "default": true });
    json!({
        "message": question.text.message,
        "requestedSchema": { "type": "object", "properties": fields, "required": [FIELD] },
    })
}

/// These sort in their order, and before [`FIELD`].
fn row_field(number: usize) -> String {
    format!("agent{number:03}")
}

/// [`Status::Waiting`] for all that isn't surely the user's yes or no.
fn answer_in(result: &Value, question: &Question, client: &ClientProfile) -> Status {
    let is_edited = (1..).zip(&question.text.rows).any(|(number, row)| {
        result["content"][row_field(number)].as_str().unwrap_or(row).trim() != row.trim()
    });
    match (result["action"].as_str(), &result["content"][FIELD]) {
        (Some("accept"), Value::Bool(false)) => Status::Denied,
        // The user meant other bytes than those that would be written.
        (Some("accept"), _) if is_edited => Status::Waiting,
        (Some("accept"), Value::Bool(true)) => Status::Allowed,
        _ if client.answers_by_itself => Status::Waiting,
        (Some("accept"), Value::Null) => Status::Allowed,
        (Some("decline"), _) => Status::Denied,
        _ => Status::Waiting,
    }
}

fn internal(error: impl std::fmt::Display) -> ErrorData {
    ErrorData::internal_error(error.to_string(), None)
}

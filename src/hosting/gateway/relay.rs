//! The MCP server that clients see. rmcp checks each request against its protocol revision and
//! shapes the result for it; in between, the request is passed to the tenant's link.

use std::net::SocketAddr;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use rmcp::model::{
    CacheScope, CallToolRequestParams, CallToolResponse, CallToolResult, CompleteRequestParams,
    CompleteResult, ContentBlock, DiscoverResult, ErrorCode, ErrorData, GetPromptRequestParams,
    GetPromptResponse, GetPromptResult, InitializeRequestParams, InitializeResult,
    ListPromptsResult, ListResourceTemplatesResult, ListResourcesResult, ListToolsResult,
    PaginatedRequestParams, ReadResourceRequestParams, ReadResourceResponse, ReadResourceResult,
    Tool,
};
use rmcp::{RoleServer, ServerHandler};
use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::client_info::ClientInfo;
use super::state::Gateway;
use super::tenant_table::{RequestPermit, TenantState};
use super::upstream::{CallError, CallEvent, OpenError, ServerKind, Upstream};
use crate::hosting::http::ActiveRequest;
use crate::hosting::supervisor::LinkError;
use crate::hosting::tenants::database::{Identity, Standing};

/// So that a worker that never answers doesn't keep its tenant's permits for ever.
const CALL_TIME: Duration = Duration::from_secs(3600);
const MAX_NAME_LOGGED: usize = 64;
const MAX_CAUSE_LOGGED: usize = 1024;
/// A worker chooses how long its list of tools goes on.
const MOST_PAGES: usize = 64;
/// How soon a call is cancelled once its credential is revoked, or its tenant suspended.
const CHECK_STANDING_EVERY: Duration = Duration::from_millis(200);
const CANCELLED: ErrorCode = ErrorCode(-32800);

type RequestContext = rmcp::service::RequestContext<RoleServer>;
type Page = Option<PaginatedRequestParams>;
type Reply<T> = Result<T, ErrorData>;

pub(super) struct Relay(pub(super) Arc<Gateway>);

/// Attached to a request on its way through rmcp. It holds the permit until the relay is done.
pub(super) struct Admitted {
    pub(super) caller: Arc<TenantState>,
    pub(super) identity: Identity,
    pub(super) peer: SocketAddr,
    /// Only for a request in a session.
    pub(super) cancelled: Option<CancellationToken>,
    /// From the session's `initialize`.
    pub(super) client: Option<ClientInfo>,
    /// A sandbox's request has a permit of its key's too.
    pub(super) _held: (Option<(RequestPermit, Option<OwnedSemaphorePermit>)>, ActiveRequest),
}

impl Drop for Admitted {
    fn drop(&mut self) {
        self.cancelled.iter().for_each(CancellationToken::cancel);
    }
}

/// Results differ by tenant, so no shared cache may keep one, whatever their server says.
macro_rules! private {
    ($result:expr) => {{
        let mut result = $result;
        result.cache_scope = Some(CacheScope::Private);
        result
    }};
}

impl ServerHandler for Relay {
    async fn initialize(
        &self,
        _: InitializeRequestParams,
        context: RequestContext,
    ) -> Reply<InitializeResult> {
        Ok(self.link(admitted(&context)?).await?.server_info.clone())
    }

    async fn discover(&self, context: RequestContext) -> Reply<DiscoverResult> {
        let server_info = self.link(admitted(&context)?).await?.server_info.clone();
        Ok(DiscoverResult::from_server_info(
            self.supported_protocol_versions().into_owned(),
            server_info,
        ))
    }

    async fn list_tools(&self, page: Page, context: RequestContext) -> Reply<ListToolsResult> {
        let mut listed: ListToolsResult = self.forward("tools/list", &page, &context).await?;
        if admitted(&context)?.identity.credential.read_only {
            listed.tools.retain(only_reads);
        }
        Ok(private!(listed))
    }

    async fn call_tool(
        &self,
        mut call: CallToolRequestParams,
        context: RequestContext,
    ) -> Reply<CallToolResponse> {
        let admitted = admitted(&context)?;
        // A provider believes the credential that `_meta` names, so none may be the client's.
        call.meta = None;
        if admitted.identity.credential.read_only && !self.only_reads(&call.name, &context).await? {
            return Ok(self.refuse_as_read_only(admitted, &call.name).into());
        }
        let is_worker = self.link(admitted).await?.kind != ServerKind::Provider;
        let mut record = is_worker.then(|| WorkerCall {
            gateway: &self.0,
            admitted,
            tool: printable(&call.name, MAX_NAME_LOGGED),
            outcome: "unfinished",
        });
        let answer = self.deliver::<CallToolResult>("tools/call", &call, &context).await;
        if let Some(record) = &mut record {
            record.outcome = outcome_of(&answer);
        }
        Ok(answer?.map_err(into_error)?.into())
    }

    async fn list_prompts(&self, page: Page, context: RequestContext) -> Reply<ListPromptsResult> {
        Ok(private!(self.forward::<ListPromptsResult>("prompts/list", &page, &context).await?))
    }

    async fn get_prompt(
        &self,
        prompt: GetPromptRequestParams,
        context: RequestContext,
    ) -> Reply<GetPromptResponse> {
        Ok(self.forward::<GetPromptResult>("prompts/get", &prompt, &context).await?.into())
    }

    async fn list_resources(
        &self,
        page: Page,
        context: RequestContext,
    ) -> Reply<ListResourcesResult> {
        Ok(private!(self.forward::<ListResourcesResult>("resources/list", &page, &context).await?))
    }

    async fn list_resource_templates(
        &self,
        page: Page,
        context: RequestContext,
    ) -> Reply<ListResourceTemplatesResult> {
        let method = "resources/templates/list";
        Ok(private!(self.forward::<ListResourceTemplatesResult>(method, &page, &context).await?))
    }

    async fn read_resource(
        &self,
        resource: ReadResourceRequestParams,
        context: RequestContext,
    ) -> Reply<ReadResourceResponse> {
        let result: ReadResourceResult =
            self.forward("resources/read", &resource, &context).await?;
        Ok(private!(result).into())
    }

    async fn complete(
        &self,
        start: CompleteRequestParams,
        context: RequestContext,
    ) -> Reply<CompleteResult> {
        self.forward("completion/complete", &start, &context).await
    }
}

/// A worker keeps no audit log, so the gateway records each call to one, however it ends.
struct WorkerCall<'a> {
    gateway: &'a Gateway,
    admitted: &'a Admitted,
    tool: String,
    outcome: &'static str,
}

impl Drop for WorkerCall<'_> {
    fn drop(&mut self) {
        let (Admitted { identity, peer, .. }, tool) = (self.admitted, Some(self.tool.as_str()));
        self.gateway.log.record(Some(identity), *peer, "worker_call", self.outcome, tool);
    }
}

fn outcome_of(answer: &Reply<Result<CallToolResult, CallError>>) -> &'static str {
    match answer {
        Ok(Ok(result)) if result.is_error == Some(true) => "tool_error",
        Ok(Ok(_)) => "ok",
        Ok(Err(CallError::Refused(_))) => "protocol_error",
        Ok(Err(CallError::Malformed(_))) => "malformed",
        Ok(Err(CallError::Lost)) => "lost",
        Ok(Err(CallError::TimedOut)) => "timed_out",
        Ok(Err(CallError::Cancelled)) => "cancelled",
        Ok(Err(CallError::Suspended)) => "suspended",
        Ok(Err(CallError::Revoked)) => "revoked",
        Ok(Err(CallError::Undelivered)) | Err(_) => "undelivered",
    }
}

/// A tool that declares nothing counts as one that changes things.
fn only_reads(tool: &Tool) -> bool {
    tool.annotations.as_ref().is_some_and(|it| it.read_only_hint == Some(true))
}

impl Relay {
    /// Asks the tenant's server each time, since a worker's tools can change without notice.
    async fn only_reads(&self, name: &str, context: &RequestContext) -> Reply<bool> {
        let mut cursor = None;
        for _ in 0..MOST_PAGES {
            let page = PaginatedRequestParams::default().with_cursor(cursor);
            let listed: ListToolsResult = self.forward("tools/list", &page, context).await?;
            match (listed.tools.iter().find(|tool| tool.name == name), listed.next_cursor) {
                (None, Some(next)) => cursor = Some(next),
                (tool, _) => return Ok(tool.is_some_and(only_reads)),
            }
        }
        Ok(false)
    }

    fn refuse_as_read_only(&self, admitted: &Admitted, tool: &str) -> CallToolResult {
        let (Admitted { caller, identity, peer, .. }, tool) =
            (admitted, printable(tool, MAX_NAME_LOGGED));
        if caller.log_rate.take() {
            self.0.log.record(Some(identity), *peer, "request", "read_only", Some(&tool));
        }
        CallToolResult::error(vec![ContentBlock::text(format!(
            "This credential is read-only, and {tool} is not among the tools that only read. \
             Nothing was done. tools/list names those on offer."
        ))])
    }

    async fn link(&self, admitted: &Admitted) -> Reply<Arc<Upstream>> {
        // rmcp runs a handler in a task of its own, outside the endpoint's span.
        let caller = &admitted.caller;
        let reloads = self.0.reloads.load(Ordering::Relaxed);
        let generation = admitted.identity.tenant.stops.saturating_add(reloads);
        let opening = caller.link(&self.0.supervisor, &self.0.store, generation);
        opening.instrument(caller.span.clone()).await.map_err(|cause| {
            let _span = caller.span.enter();
            // A worker chooses this text, and a tenant can cause it at will: clean and limit it.
            if caller.log_rate.take() {
                let cause = printable(&cause.to_string(), MAX_CAUSE_LOGGED);
                tracing::error!("can't reach the server of {}: {cause}", caller.tenant.name);
            }
            self.0.metrics.count_link_failure();
            let message = match cause {
                OpenError::Backend(LinkError::BackingOff { retry_after }) => {
                    let seconds = retry_after.as_secs() + 1;
                    format!("This playground's server has crashed. Try again in {seconds} s.")
                }
                _ => {
                    "This playground's server can't be reached. The gateway's log says why.".into()
                }
            };
            ErrorData::internal_error(message, None)
        })
    }

    async fn forward<T: DeserializeOwned>(
        &self,
        method: &str,
        params: &impl Serialize,
        context: &RequestContext,
    ) -> Reply<T> {
        self.deliver(method, params, context).await?.map_err(into_error)
    }

    /// The outer error is that no link could be opened.
    async fn deliver<T: DeserializeOwned>(
        &self,
        method: &str,
        params: &impl Serialize,
        context: &RequestContext,
    ) -> Reply<Result<T, CallError>> {
        let (admitted, started) = (admitted(context)?, Instant::now());
        let client = context.meta.client_info().map(|it| ClientInfo::new(&it.name, &it.version));
        let client = client.as_ref().or(admitted.client.as_ref());
        let attempt = async || -> Reply<Result<T, CallError>> {
            let link = self.link(admitted).await?;
            Ok(self.exchange(&link, admitted, method, params, client, context).await)
        };
        let attempts = async {
            match attempt().await? {
                // The one case in which sending again can't run anything twice.
                Err(CallError::Undelivered) => attempt().await,
                outcome => Ok(outcome),
            }
        };
        // rmcp sends no reply at all for a handler that panics.
        let outcome = AssertUnwindSafe(attempts).catch_unwind().await;
        let took = started.elapsed();
        self.0.metrics.time_call(took);
        tracing::debug!(parent: &admitted.caller.span, ?took, "relayed {method}");
        outcome.unwrap_or(Ok(Err(CallError::Lost)))
    }

    async fn exchange<T: DeserializeOwned>(
        &self,
        link: &Upstream,
        admitted: &Admitted,
        method: &str,
        params: &impl Serialize,
        client: Option<&ClientInfo>,
        context: &RequestContext,
    ) -> Result<T, CallError> {
        // In a session, only `notifications/cancelled` cancels. Without one, hanging up does.
        let cancelled = admitted.cancelled.as_ref().unwrap_or(&context.ct);
        let token = context.meta.get_progress_token();
        let caller =
            (link.kind == ServerKind::Provider).then(|| admitted.identity.credential.caller());
        // A call can wait for an hour, and must bring nothing to one who is out by then.
        let check_standing = || match self.0.store.standing(&admitted.identity) {
            Ok(Standing::Good) => Ok(()),
            Ok(Standing::Revoked) => Err(CallError::Revoked),
            Ok(Standing::Suspended) | Err(_) => Err(CallError::Suspended),
        };
        let mut call = link.calls.begin();
        let answered = async {
            check_standing()?;
            if let Err(error) =
                call.send(method, params, token.is_some(), client, caller.as_deref()).await
            {
                return Ok(Err(error));
            }
            loop {
                let event = call.next().await;
                check_standing()?;
                match (event, &token) {
                    (CallEvent::Done(answer), _) => return Ok(answer),
                    (CallEvent::Progress(mut progress), Some(token)) => {
                        progress.progress_token = token.clone();
                        context
                            .ct
                            .run_until_cancelled(context.peer.notify_progress(progress))
                            .await;
                    }
                    (CallEvent::Progress(_), None) => {}
                }
            }
        };
        let cut_off = async {
            loop {
                tokio::time::sleep(CHECK_STANDING_EVERY).await;
                if let Err(failure) = check_standing() {
                    return failure;
                }
            }
        };
        let failure = tokio::select! {
            biased;
            () = cancelled.cancelled() => CallError::Cancelled,
            answer = answered => match answer {
                Ok(answer) => return answer,
                Err(failure) => failure,
            },
            failure = cut_off => failure,
            () = tokio::time::sleep(CALL_TIME) => CallError::TimedOut,
        };
        call.cancel().await;
        Err(failure)
    }
}

fn into_error(failure: CallError) -> ErrorData {
    match failure {
        CallError::Refused(error) => error,
        CallError::Cancelled => ErrorData::new(CANCELLED, failure.to_string(), None),
        _ => ErrorData::internal_error(failure.to_string(), None),
    }
}

fn printable(text: &str, most: usize) -> String {
    text.chars().take(most).map(|it| if it.is_control() { ' ' } else { it }).collect()
}

fn admitted(context: &RequestContext) -> Reply<&Admitted> {
    let parts = context.extensions.get::<http::request::Parts>();
    let admitted = parts.and_then(|parts| parts.extensions.get::<Arc<Admitted>>());
    admitted.map(Arc::as_ref).ok_or_else(|| ErrorData::internal_error("not admitted", None))
}

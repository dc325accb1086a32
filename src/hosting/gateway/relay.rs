//! The MCP server that clients see. rmcp checks each request against its protocol revision and
//! shapes the result for it; in between, the request is passed to the tenant's link.

use std::io::ErrorKind::BrokenPipe;
use std::net::SocketAddr;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use rmcp::model::{
    CacheScope, CallToolRequestParams, CallToolResponse, CallToolResult, CompleteRequestParams,
    CompleteResult, DiscoverResult, ErrorCode, ErrorData, GetPromptRequestParams,
    GetPromptResponse, GetPromptResult, InitializeRequestParams, InitializeResult,
    ListPromptsResult, ListResourceTemplatesResult, ListResourcesResult, ListToolsResult,
    PaginatedRequestParams, ReadResourceRequestParams, ReadResourceResponse, ReadResourceResult,
};
use rmcp::{RoleServer, ServerHandler};
use serde::{Serialize, de::DeserializeOwned};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::client_info::ClientInfo;
use super::state::Gateway;
use super::tenant_table::{RequestPermit, TenantState};
use super::upstream::{CallError, CallEvent, OpenError, Upstream};
use crate::hosting::http::ActiveRequest;
use crate::hosting::supervisor::LinkError;

/// So that a worker that never answers doesn't keep its tenant's permits for ever.
const CALL_TIME: Duration = Duration::from_secs(3600);
const MAX_NAME_LOGGED: usize = 64;
const MAX_CAUSE_LOGGED: usize = 1024;
const CANCELLED: ErrorCode = ErrorCode(-32800);

type RequestContext = rmcp::service::RequestContext<RoleServer>;
type Page = Option<PaginatedRequestParams>;
type Reply<T> = Result<T, ErrorData>;

pub(super) struct Relay(pub(super) Arc<Gateway>);

/// Attached to a request on its way through rmcp. It holds the permit until the relay is done.
pub(super) struct Admitted {
    pub(super) caller: Arc<TenantState>,
    pub(super) peer: SocketAddr,
    /// Only for a request in a session.
    pub(super) cancelled: Option<CancellationToken>,
    /// From the session's `initialize`.
    pub(super) client: Option<ClientInfo>,
    pub(super) _held: (Option<RequestPermit>, ActiveRequest),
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
        Ok(private!(self.forward::<ListToolsResult>("tools/list", &page, &context).await?))
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        context: RequestContext,
    ) -> Reply<CallToolResponse> {
        let admitted = admitted(&context)?;
        let is_worker = self.link(admitted).await?.is_worker;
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
        let Admitted { caller, peer, .. } = self.admitted;
        let (tenant, tool) = (Some(&caller.tenant.name), Some(self.tool.as_str()));
        self.gateway.log.record(tenant, *peer, "worker_call", self.outcome, tool);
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
        Ok(Err(CallError::Undelivered)) | Err(_) => "undelivered",
    }
}

impl Relay {
    async fn link(&self, admitted: &Admitted) -> Reply<Arc<Upstream>> {
        // rmcp runs a handler in a task of its own, outside the endpoint's span.
        let caller = &admitted.caller;
        let opening = caller.link(&self.0.supervisor, &self.0.store);
        opening.instrument(caller.span.clone()).await.map_err(|cause| {
            let _span = caller.span.enter();
            // A worker chooses this text, and a tenant can cause it at will: clean and limit it.
            if caller.log_rate.take() {
                let cause = printable(&cause.to_string(), MAX_CAUSE_LOGGED);
                tracing::error!("can't reach the server of {}: {cause}", caller.tenant.name);
            }
            self.0.metrics.count_link_failure();
            if let OpenError::Backend(LinkError::Supervisor(cause)) = &cause {
                self.0.supervisor_lost.fetch_or(cause.kind() == BrokenPipe, Ordering::Relaxed);
            }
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
        // In a session, only `notifications/cancelled` cancels. Without one, hanging up does.
        let cancelled = admitted.cancelled.as_ref().unwrap_or(&context.ct);
        let client = context.meta.client_info().map(|it| ClientInfo::new(&it.name, &it.version));
        let client = client.as_ref().or(admitted.client.as_ref());
        let attempt = async || -> Reply<Result<T, CallError>> {
            let link = self.link(admitted).await?;
            Ok(exchange(&link, method, params, client, context, cancelled).await)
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
}

fn into_error(failure: CallError) -> ErrorData {
    match failure {
        CallError::Refused(error) => error,
        CallError::Cancelled => ErrorData::new(CANCELLED, failure.to_string(), None),
        _ => ErrorData::internal_error(failure.to_string(), None),
    }
}

async fn exchange<T: DeserializeOwned>(
    link: &Upstream,
    method: &str,
    params: &impl Serialize,
    client: Option<&ClientInfo>,
    context: &RequestContext,
    cancelled: &CancellationToken,
) -> Result<T, CallError> {
    let token = context.meta.get_progress_token();
    let mut call = link.calls.begin();
    let answered = async {
        call.send(method, params, token.is_some(), client).await?;
        loop {
            match (call.next().await, &token) {
                (CallEvent::Done(answer), _) => return answer,
                (CallEvent::Progress(mut progress), Some(token)) => {
                    progress.progress_token = token.clone();
                    context.ct.run_until_cancelled(context.peer.notify_progress(progress)).await;
                }
                (CallEvent::Progress(_), None) => {}
            }
        }
    };
    let failure = tokio::select! {
        biased;
        () = cancelled.cancelled() => CallError::Cancelled,
        answer = answered => return answer,
        () = tokio::time::sleep(CALL_TIME) => CallError::TimedOut,
    };
    call.cancel().await;
    Err(failure)
}

fn printable(text: &str, most: usize) -> String {
    text.chars().take(most).map(|it| if it.is_control() { ' ' } else { it }).collect()
}

fn admitted(context: &RequestContext) -> Reply<&Admitted> {
    let parts = context.extensions.get::<http::request::Parts>();
    let admitted = parts.and_then(|parts| parts.extensions.get::<Arc<Admitted>>());
    admitted.map(Arc::as_ref).ok_or_else(|| ErrorData::internal_error("not admitted", None))
}

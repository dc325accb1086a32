//! The MCP server that clients see. rmcp checks each request against its protocol revision and
//! shapes the result for it; in between, the request is passed to the tenant's link.

use std::io::ErrorKind::BrokenPipe;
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

use super::Gateway;
use super::client_info::ClientInfo;
use super::endpoint::Admitted;
use super::link::{Event, Failure, Link, OpenError};
use crate::audit;
use crate::hosting::backends::LinkError;

/// So that a worker that never answers doesn't keep its tenant's slots for ever.
const CALL_TIME: Duration = Duration::from_secs(3600);
const MAX_NAME_LOGGED: usize = 64;
const MAX_CAUSE_LOGGED: usize = 1024;
const CANCELLED: ErrorCode = ErrorCode(-32800);

type Context = rmcp::service::RequestContext<RoleServer>;
type Page = Option<PaginatedRequestParams>;
type Reply<T> = Result<T, ErrorData>;

pub(super) struct Relay(pub(super) Arc<Gateway>);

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
        context: Context,
    ) -> Reply<InitializeResult> {
        Ok(self.link(admitted(&context)?).await?.greeting.clone())
    }

    async fn discover(&self, context: Context) -> Reply<DiscoverResult> {
        let greeting = self.link(admitted(&context)?).await?.greeting.clone();
        Ok(DiscoverResult::from_server_info(
            self.supported_protocol_versions().into_owned(),
            greeting,
        ))
    }

    async fn list_tools(&self, page: Page, context: Context) -> Reply<ListToolsResult> {
        Ok(private!(self.forward::<ListToolsResult>("tools/list", &page, &context).await?))
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        context: Context,
    ) -> Reply<CallToolResponse> {
        let admitted = admitted(&context)?;
        let is_worker = self.link(admitted).await?.native;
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

    async fn list_prompts(&self, page: Page, context: Context) -> Reply<ListPromptsResult> {
        Ok(private!(self.forward::<ListPromptsResult>("prompts/list", &page, &context).await?))
    }

    async fn get_prompt(
        &self,
        prompt: GetPromptRequestParams,
        context: Context,
    ) -> Reply<GetPromptResponse> {
        Ok(self.forward::<GetPromptResult>("prompts/get", &prompt, &context).await?.into())
    }

    async fn list_resources(&self, page: Page, context: Context) -> Reply<ListResourcesResult> {
        Ok(private!(self.forward::<ListResourcesResult>("resources/list", &page, &context).await?))
    }

    async fn list_resource_templates(
        &self,
        page: Page,
        context: Context,
    ) -> Reply<ListResourceTemplatesResult> {
        let method = "resources/templates/list";
        Ok(private!(self.forward::<ListResourceTemplatesResult>(method, &page, &context).await?))
    }

    async fn read_resource(
        &self,
        resource: ReadResourceRequestParams,
        context: Context,
    ) -> Reply<ReadResourceResponse> {
        let result: ReadResourceResult =
            self.forward("resources/read", &resource, &context).await?;
        Ok(private!(result).into())
    }

    async fn complete(
        &self,
        start: CompleteRequestParams,
        context: Context,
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
        self.gateway.log_of(Some(&self.admitted.seat.tenant.name)).record(audit::Event::Gateway {
            action: "worker_call",
            outcome: self.outcome,
            detail: Some(&self.tool),
            peer: Some(&self.admitted.peer.to_string()),
        });
    }
}

fn outcome_of(answer: &Reply<Result<CallToolResult, Failure>>) -> &'static str {
    match answer {
        Ok(Ok(result)) if result.is_error == Some(true) => "tool_error",
        Ok(Ok(_)) => "ok",
        Ok(Err(Failure::Refused(_))) => "protocol_error",
        Ok(Err(Failure::Malformed(_))) => "malformed",
        Ok(Err(Failure::Lost)) => "lost",
        Ok(Err(Failure::TimedOut)) => "timed_out",
        Ok(Err(Failure::Cancelled)) => "cancelled",
        Ok(Err(Failure::Undelivered)) | Err(_) => "undelivered",
    }
}

impl Relay {
    async fn link(&self, admitted: &Admitted) -> Reply<Arc<Link>> {
        admitted.seat.link(&self.0).await.map_err(|cause| {
            // A worker words its own refusal, and a tenant can ask for it again and again.
            if admitted.seat.records.take() {
                let cause = printable(&cause.to_string(), MAX_CAUSE_LOGGED);
                tracing::error!("can't reach the server of {}: {cause}", admitted.seat.tenant.name);
            }
            self.0.metrics.count_link_failure();
            if let OpenError::Backend(LinkError::Supervisor(cause)) = &cause {
                self.0.supervisor_lost.fetch_or(cause.kind() == BrokenPipe, Ordering::Relaxed);
            }
            let message = match cause {
                OpenError::Backend(LinkError::Resting { retry_after }) => {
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
        context: &Context,
    ) -> Reply<T> {
        self.deliver(method, params, context).await?.map_err(into_error)
    }

    /// The outer error is that no link could be opened.
    async fn deliver<T: DeserializeOwned>(
        &self,
        method: &str,
        params: &impl Serialize,
        context: &Context,
    ) -> Reply<Result<T, Failure>> {
        let (admitted, started) = (admitted(context)?, Instant::now());
        // With a session, a lost connection is no cancellation; without one, nothing else is.
        let cancelled = admitted.cancelled.as_ref().unwrap_or(&context.ct);
        let client = context.meta.client_info().map(|it| ClientInfo::new(&it.name, &it.version));
        let client = client.as_ref().or(admitted.client.as_ref());
        let attempt = async || -> Reply<Result<T, Failure>> {
            let link = self.link(admitted).await?;
            Ok(exchange(&link, method, params, client, context, cancelled).await)
        };
        let attempts = async {
            match attempt().await? {
                // The one case in which sending again can't run anything twice.
                Err(Failure::Undelivered) => attempt().await,
                outcome => Ok(outcome),
            }
        };
        // rmcp sends no reply at all for a handler that panics.
        let outcome = AssertUnwindSafe(attempts).catch_unwind().await;
        self.0.metrics.time_call(started.elapsed());
        outcome.unwrap_or(Ok(Err(Failure::Lost)))
    }
}

fn into_error(failure: Failure) -> ErrorData {
    match failure {
        Failure::Refused(error) => error,
        Failure::Cancelled => ErrorData::new(CANCELLED, failure.to_string(), None),
        _ => ErrorData::internal_error(failure.to_string(), None),
    }
}

async fn exchange<T: DeserializeOwned>(
    link: &Link,
    method: &str,
    params: &impl Serialize,
    client: Option<&ClientInfo>,
    context: &Context,
    cancelled: &CancellationToken,
) -> Result<T, Failure> {
    let token = context.meta.get_progress_token();
    let mut call = link.calls.begin();
    let answered = async {
        call.send(method, params, token.is_some(), client).await?;
        loop {
            match (call.next().await, &token) {
                (Event::Done(answer), _) => return answer,
                (Event::Progress(mut progress), Some(token)) => {
                    progress.progress_token = token.clone();
                    context.ct.run_until_cancelled(context.peer.notify_progress(progress)).await;
                }
                (Event::Progress(_), None) => {}
            }
        }
    };
    let failure = tokio::select! {
        biased;
        () = cancelled.cancelled() => Failure::Cancelled,
        answer = answered => return answer,
        () = tokio::time::sleep(CALL_TIME) => Failure::TimedOut,
    };
    call.cancel().await;
    Err(failure)
}

fn printable(text: &str, most: usize) -> String {
    text.chars().take(most).map(|it| if it.is_control() { ' ' } else { it }).collect()
}

fn admitted(context: &Context) -> Reply<&Admitted> {
    let parts = context.extensions.get::<http::request::Parts>();
    let admitted = parts.and_then(|parts| parts.extensions.get::<Arc<Admitted>>());
    admitted.map(Arc::as_ref).ok_or_else(|| ErrorData::internal_error("not admitted", None))
}

//! Carries a link to a worker at a URL.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use http::Method;
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::calls::{CallError, Outgoing, PendingCalls};
use crate::hosting::http::{PostError, TokenBucket, WorkerClient};

const NOTICE_TIME: Duration = Duration::from_secs(10);

/// While a worker is down, each call makes a new link and fails, as often as a tenant likes.
static WARNINGS: LazyLock<TokenBucket> = LazyLock::new(TokenBucket::for_logging);

pub(super) struct UrlWorker {
    pub(super) client: WorkerClient,
    pub(super) calls: Arc<PendingCalls>,
}

impl UrlWorker {
    pub(super) async fn carry(self: Arc<Self>, mut outgoing: mpsc::Receiver<Outgoing>) {
        while let Some(Some(message)) = self.calls.closed.run_until_cancelled(outgoing.recv()).await
        {
            let Some((id, over)) = message.request else {
                // In turn, as `initialized` has to arrive before the first request.
                let _ = timeout(NOTICE_TIME, self.exchange(Method::POST, message.line)).await;
                continue;
            };
            let worker = Arc::clone(&self);
            tokio::spawn(over.run_until_cancelled_owned(worker.request(id, message.line)));
        }
        drop(outgoing);
        if self.client.has_session() {
            let _ = timeout(NOTICE_TIME, self.exchange(Method::DELETE, Vec::new())).await;
        }
    }

    async fn request(self: Arc<Self>, id: u64, line: Vec<u8>) {
        let outcome = self.exchange(Method::POST, line).await;
        if let Err(cause) = &outcome
            && WARNINGS.take()
        {
            tracing::warn!("worker at {}: {cause}", self.client.addresses[0]);
        }
        match outcome {
            Err(cause) if cause.ends_the_session() => self.calls.close(Some(id)),
            // Changes nothing for a request that has had its answer.
            _ => self.calls.settle(id, Err(CallError::Lost)),
        }
    }

    async fn exchange(&self, method: Method, line: Vec<u8>) -> Result<(), PostError> {
        let version = self.calls.version.get().map(|it| it.as_str());
        self.client.exchange(method, version, line, |message| self.calls.receive(message)).await
    }
}

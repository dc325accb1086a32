//! What a handler knows of the request that it serves: its client, cancellation and progress.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use rmcp::model::{ProgressNotificationParam, ProgressToken};
use rmcp::service::RequestContext;
use rmcp::{Peer, RoleServer};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::clients::ClientProfile;
use crate::approval::Asker;
use crate::audit::Caller;
use crate::policy::Limits;

const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

pub(crate) struct Call {
    client: &'static ClientProfile,
    reply_limit: usize,
    cancellation: CancellationToken,
    listener: Option<(Peer<RoleServer>, ProgressToken)>,
    asker: Option<Arc<Asker>>,
    /// True while the client has a dialog open in place of this call.
    is_suspended: Option<watch::Receiver<bool>>,
}

/// Cancellation and progress, for the part of a call that runs on another thread.
#[derive(Clone)]
pub(crate) struct BlockingCall {
    cancellation: CancellationToken,
    done: Arc<AtomicU64>,
}

impl Call {
    pub(super) fn new(context: RequestContext<RoleServer>, limits: &Limits) -> Self {
        let client = context.client_info().and_then(|info| ClientProfile::named(&info.name));
        let client = client.unwrap_or(&ClientProfile::OTHER);
        let token = context.meta.get_progress_token();
        let listener = token.map(|token| (context.peer, token));
        let reply_limit = client.reply_limit(limits);
        Self {
            client,
            reply_limit,
            cancellation: context.ct,
            listener,
            asker: None,
            is_suspended: None,
        }
    }

    /// A call that came over no connection.
    pub(super) fn unconnected(limits: &Limits) -> Self {
        let client = &ClientProfile::OTHER;
        let cancellation = CancellationToken::new();
        Self {
            client,
            reply_limit: client.reply_limit(limits),
            cancellation,
            listener: None,
            asker: None,
            is_suspended: None,
        }
    }

    pub(super) fn asking(
        self,
        asker: Option<Arc<Asker>>,
        is_suspended: Option<watch::Receiver<bool>>,
    ) -> Self {
        Self { asker, is_suspended, ..self }
    }

    /// Only under a policy that asks.
    pub(super) fn asker(&self) -> Option<&Arc<Asker>> {
        self.asker.as_ref()
    }

    /// Returns at `deadline`. While a dialog stands in for the call nobody waits for its reply, so
    /// the wait starts again when the client comes back.
    pub(super) async fn out_of_time(&self, mut deadline: Instant) {
        let Some(mut changes) = self.is_suspended.clone() else {
            return sleep_until(deadline).await;
        };
        let patience = deadline.saturating_duration_since(Instant::now());
        loop {
            let is_suspended = *changes.borrow_and_update();
            tokio::select! {
                biased;
                Ok(()) = changes.changed() => deadline = Instant::now() + patience,
                () = sleep_until(deadline), if !is_suspended => return,
                else => return,
            }
        }
    }

    pub(crate) fn client(&self) -> &'static ClientProfile {
        self.client
    }

    /// The bytes of text that the reply may hold.
    pub(crate) fn reply_limit(&self) -> usize {
        self.reply_limit
    }

    /// Fires when the client cancels the call, or the server stops waiting for it.
    pub(crate) fn cancellation(&self) -> &CancellationToken {
        &self.cancellation
    }

    /// Runs `work` off the provider's thread, and tells the client how far it has come.
    pub(crate) async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&BlockingCall) -> T + Send + 'static,
    ) -> T {
        let done = Arc::new(AtomicU64::new(0));
        let handle =
            BlockingCall { cancellation: self.cancellation.clone(), done: Arc::clone(&done) };
        let (span, caller) = (tracing::Span::current(), Caller::current());
        let work = move || Caller::sync_scope(caller, || span.in_scope(|| work(&handle)));
        tokio::select! {
            result = tokio::task::spawn_blocking(work) => match result {
                Ok(value) => value,
                // The server turns a panic into an error result.
                Err(panic) => std::panic::resume_unwind(Box::new(panic)),
            },
            never = self.report_progress(&done) => match never {},
        }
    }

    async fn report_progress(&self, done: &AtomicU64) -> std::convert::Infallible {
        let Some((peer, token)) = &self.listener else {
            return std::future::pending().await;
        };
        let mut reported = 0;
        loop {
            tokio::time::sleep(PROGRESS_INTERVAL).await;
            let now = done.load(Ordering::Relaxed);
            if now > reported {
                reported = now;
                let progress = ProgressNotificationParam::new(token.clone(), now as f64);
                // A client that has gone away is noticed by the transport.
                let _ = peer.notify_progress(progress).await;
            }
        }
    }
}

impl Default for Call {
    fn default() -> Self {
        Self::unconnected(&Limits::default())
    }
}

impl BlockingCall {
    /// Takes a lock, so ask once a folder or a buffer rather than once an entry.
    pub(crate) fn is_cancelled(&self) -> bool {
        self.cancellation.is_cancelled()
    }

    pub(crate) fn advance(&self, items: u64) {
        self.done.fetch_add(items, Ordering::Relaxed);
    }

    /// Counts `items`, and says whether to go on.
    pub(crate) fn step(&self, items: u64) -> bool {
        self.advance(items);
        !self.is_cancelled()
    }
}

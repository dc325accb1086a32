//! One MCP connection to a tenant's provider or worker, shared by all of the tenant's requests.
//!
//! The far end may run the tenant's own code, so all that it sends is bounded and untrusted.

mod calls;
mod lines;
mod remote;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use rmcp::model::{InitializeResult, ProtocolVersion};
use serde_json::json;
use tokio_util::sync::DropGuard;

pub(super) use self::calls::{Calls, Event, Failure};
use crate::hosting::backends;
use crate::hosting::backends::{LinkError, Supervisor};
use crate::hosting::database::{StoreError, TenantName};

const MAX_MESSAGE: usize = 32 << 20;
const HANDSHAKE_TIME: Duration = Duration::from_secs(60);
/// Short, as a provider counts as busy while its link is open, and loses nothing when it closes.
const PROVIDER_LINGER: Duration = Duration::from_secs(5);
/// A worker at a URL may keep state with its session, so that is not given up lightly.
const URL_LINGER: Duration = Duration::from_secs(3600);

pub(super) struct Link {
    pub(super) calls: Arc<Calls>,
    pub(super) greeting: InitializeResult,
    /// How long it is kept without a call.
    pub(super) linger: Duration,
    /// Another server than our provider, which therefore keeps no audit log.
    pub(super) native: bool,
    _close: DropGuard,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum OpenError {
    #[error(transparent)]
    Backend(#[from] LinkError),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("the tenant has been destroyed")]
    Destroyed,
    #[error("a worker's URL must be http on a loopback address, and its token one line of ASCII")]
    BadWorker,
    #[error("the MCP handshake failed: {0}")]
    Handshake(#[from] Failure),
}

impl Link {
    pub(super) async fn open(
        supervisor: &Arc<Supervisor>,
        tenant: &TenantName,
    ) -> Result<Self, OpenError> {
        let (supervisor, name) = (Arc::clone(supervisor), tenant.clone());
        let route = tokio::task::spawn_blocking(move || supervisor.link(&name));
        let route = route.await.map_err(io::Error::from)??;
        let (calls, outgoing) = Calls::new();
        let close = calls.closed.clone().drop_guard();
        let (linger, native) = match route {
            backends::Link::Provider(stream) => {
                tokio::spawn(lines::carry(adopt(stream)?, Arc::clone(&calls), outgoing));
                (PROVIDER_LINGER, false)
            }
            backends::Link::Worker { stream, idle } => {
                tokio::spawn(lines::carry(adopt(stream)?, Arc::clone(&calls), outgoing));
                (idle, true)
            }
            backends::Link::Url { url, bearer } => {
                let worker =
                    remote::Worker::new(&url, bearer.as_deref(), tenant, Arc::clone(&calls));
                tokio::spawn(worker.ok_or(OpenError::BadWorker)?.carry(outgoing));
                (URL_LINGER, true)
            }
        };
        let greeting = tokio::time::timeout(HANDSHAKE_TIME, shake_hands(&calls)).await;
        let greeting = greeting.unwrap_or(Err(Failure::TimedOut))?;
        Ok(Self { calls, greeting, linger, native, _close: close })
    }

    pub(super) fn is_open(&self) -> bool {
        !self.calls.closed.is_cancelled()
    }
}

fn adopt(stream: std::os::unix::net::UnixStream) -> io::Result<tokio::net::UnixStream> {
    stream.set_nonblocking(true)?;
    tokio::net::UnixStream::from_std(stream)
}

/// Declares no capability: with many clients behind one link, nobody could answer the server.
async fn shake_hands(calls: &Arc<Calls>) -> Result<InitializeResult, Failure> {
    let hello = json!({
        "protocolVersion": ProtocolVersion::V_2025_11_25,
        "capabilities": {},
        "clientInfo": { "name": "playground", "version": env!("CARGO_PKG_VERSION") },
    });
    let mut call = calls.begin();
    call.send("initialize", &hello, false, None).await?;
    let mut greeting: InitializeResult = loop {
        if let Event::Done(answer) = call.next().await {
            break answer?;
        }
    };
    let _ = calls.version.set(greeting.protocol_version.clone());
    calls.notify("notifications/initialized", json!({})).await;

    // Offer clients only what is relayed: requests, without subscriptions or change notices.
    let theirs = std::mem::take(&mut greeting.capabilities);
    greeting.capabilities.tools = theirs.tools.map(|_| Default::default());
    greeting.capabilities.prompts = theirs.prompts.map(|_| Default::default());
    greeting.capabilities.resources = theirs.resources.map(|_| Default::default());
    greeting.capabilities.completions = theirs.completions;
    Ok(greeting)
}

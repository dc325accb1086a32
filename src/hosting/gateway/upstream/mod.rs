//! The link: one MCP connection to a tenant's provider or worker, shared by all of the tenant's
//! requests.
//!
//! That server may run the tenant's own code, so all that it sends is bounded and untrusted.

mod calls;
mod lines;
mod url_worker;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use rmcp::model::{InitializeResult, ProtocolVersion};
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio_util::sync::DropGuard;

pub(super) use self::calls::{CallError, CallEvent, PendingCalls};

use self::url_worker::UrlWorker;
use crate::hosting::api::introduce;
use crate::hosting::http::WorkerClient;
use crate::hosting::supervisor::{LinkError, Supervisor, TenantServer};
use crate::hosting::tenants::TenantName;
use crate::hosting::tenants::database::{DatabaseError, Sandbox};
use crate::provider::link::{ApiTarget, FROM_GATEWAY};

const HANDSHAKE_TIME: Duration = Duration::from_secs(60);
/// Short, as a provider counts as busy while its link is open, and loses nothing when it closes.
const PROVIDER_LINGER: Duration = Duration::from_secs(5);
/// A worker at a URL may keep state with its session, so that is not given up lightly.
const URL_LINGER: Duration = Duration::from_secs(3600);

pub(super) struct Upstream {
    pub(super) calls: Arc<PendingCalls>,
    pub(super) server_info: InitializeResult,
    /// How long it is kept without a call.
    pub(super) linger: Duration,
    pub(super) kind: ServerKind,
    _close: DropGuard,
}

/// Only a provider keeps an audit log, and the operator can end all but a worker at a URL.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ServerKind {
    Provider,
    Command,
    Url,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum OpenError {
    #[error(transparent)]
    Backend(#[from] LinkError),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Database(#[from] DatabaseError),
    #[error("the tenant has been suspended or destroyed")]
    Destroyed,
    #[error("a worker's URL must be http on a loopback address, and its token one line of ASCII")]
    BadWorker,
    #[error("the MCP handshake failed: {0}")]
    Handshake(#[from] CallError),
}

impl Upstream {
    pub(super) async fn open(
        supervisor: &Arc<Supervisor>,
        tenant: &TenantName,
        sandbox: Option<&Sandbox>,
    ) -> Result<Self, OpenError> {
        let (supervisor, name) = (Arc::clone(supervisor), tenant.clone());
        let server = tokio::task::spawn_blocking(move || supervisor.link(&name));
        let server = server.await.map_err(io::Error::from)??;
        let (calls, outgoing) = PendingCalls::new();
        let close = calls.closed.clone().drop_guard();
        let (linger, kind) = match server {
            TenantServer::Provider(stream) => {
                let mut stream = adopt(stream)?;
                match sandbox {
                    Some(sandbox) => introduce(&mut stream, sandbox, ApiTarget::Mcp)
                        .await?
                        .map_err(io::Error::other)?,
                    None => stream.write_all(&[FROM_GATEWAY]).await?,
                }
                tokio::spawn(lines::carry(stream, Arc::clone(&calls), outgoing));
                (PROVIDER_LINGER, ServerKind::Provider)
            }
            TenantServer::Worker { stream, idle } => {
                tokio::spawn(lines::carry(adopt(stream)?, Arc::clone(&calls), outgoing));
                (idle, ServerKind::Command)
            }
            TenantServer::Url { url, bearer } => {
                let client = WorkerClient::new(&url, bearer.as_deref(), tenant)
                    .ok_or(OpenError::BadWorker)?;
                tokio::spawn(
                    Arc::new(UrlWorker { client, calls: Arc::clone(&calls) }).carry(outgoing),
                );
                (URL_LINGER, ServerKind::Url)
            }
        };
        let server_info = tokio::time::timeout(HANDSHAKE_TIME, handshake(&calls)).await;
        let server_info = server_info.unwrap_or(Err(CallError::TimedOut))?;
        Ok(Self { calls, server_info, linger, kind, _close: close })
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
async fn handshake(calls: &Arc<PendingCalls>) -> Result<InitializeResult, CallError> {
    let hello = json!({
        "protocolVersion": ProtocolVersion::V_2025_11_25,
        "capabilities": {},
        "clientInfo": { "name": "playground", "version": env!("CARGO_PKG_VERSION") },
    });
    let mut call = calls.begin();
    call.send("initialize", &hello, false, None, None).await?;
    let mut server_info: InitializeResult = loop {
        if let CallEvent::Done(answer) = call.next().await {
            break answer?;
        }
    };
    let _ = calls.version.set(server_info.protocol_version.clone());
    calls.notify("notifications/initialized", json!({})).await;

    // Offer clients only what is relayed: requests, without subscriptions or change notices.
    let theirs = std::mem::take(&mut server_info.capabilities);
    server_info.capabilities.tools = theirs.tools.map(|_| Default::default());
    server_info.capabilities.prompts = theirs.prompts.map(|_| Default::default());
    server_info.capabilities.resources = theirs.resources.map(|_| Default::default());
    server_info.capabilities.completions = theirs.completions;
    Ok(server_info)
}

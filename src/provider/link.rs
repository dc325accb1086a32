//! What hosting says to a provider beyond MCP.
//!
//! The first byte on a connection to its socket says who is at the other end. The program that
//! holds the connection writes it, before anything that a client has sent. Before MCP it is white
//! space, which a provider of the first release passes over.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use rmcp::model::JsonObject;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

use crate::audit::{Caller, redact};
use crate::policy::narrowing::Narrowing;
use crate::shell::{Job, Session, Sessions};

/// The gateway, which names the credential of each call in `_meta`, and passes on no client's.
pub(crate) const FROM_GATEWAY: u8 = b'\t';
/// A client whose messages are relayed as they are, so that it could name any credential.
pub(crate) const FROM_CLIENT: u8 = b' ';
/// A command of the operator's. It sends one [`OperatorRequest`], and gets one line of JSON.
pub(crate) const FROM_OPERATOR: u8 = b'?';
/// The gateway, for a sandbox of the API. It sends one [`ApiCall`] on a line, and waits for a line
/// with a `Result<(), ApiRefusal>`. From then on the connection leads to the call's target.
pub(crate) const FROM_API: u8 = b'!';

const LONGEST_REQUEST: u64 = 1024;
const LONGEST_COMMAND: usize = 200;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum OperatorRequest {
    Sessions,
    /// Ends the own shell of the credential with this id, or else every credential's.
    EndShells(Option<String>),
}

/// Every connection brings the settings, so a provider that has restarted never works without them.
#[derive(Serialize, Deserialize)]
pub(crate) struct ApiCall {
    pub(crate) settings: SandboxSettings,
    pub(crate) caller: Option<Caller>,
    pub(crate) to: ApiTarget,
}

/// What a sandbox's creator has chosen.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct SandboxSettings {
    /// It rises with each change.
    pub(crate) revision: u64,
    pub(crate) variables: BTreeMap<String, String>,
    pub(crate) network: Narrowing,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ApiTarget {
    /// One HTTP request, for commands or files.
    Daemon,
    Port(u16),
    /// As after [`FROM_GATEWAY`].
    Mcp,
    /// Only the settings are to be applied.
    Nothing,
}

#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ApiRefusal {
    #[error("The key's policy has no shell, so the sandbox serves MCP only.")]
    NoShell,
    #[error("The key's policy doesn't allow reaching a sandbox's ports (tenant.ports).")]
    PortsNotAllowed,
    /// The SDKs look for these words.
    #[error("The sandbox is running, but its port is not open.")]
    PortClosed,
    /// For the operator: it may name the host's paths.
    #[error("{0}")]
    Failed(String),
}

impl ApiRefusal {
    pub(super) fn failed(cause: impl ToString) -> Self {
        Self::Failed(cause.to_string())
    }
}

pub(super) fn caller_in(meta: &JsonObject) -> Option<Arc<Caller>> {
    Caller::deserialize(meta.get("playground/caller")?).ok().map(Arc::new)
}

pub(super) async fn answer_operator(
    mut connection: UnixStream,
    sessions: Option<&Sessions>,
) -> io::Result<()> {
    let mut line = Vec::new();
    BufReader::new((&mut connection).take(LONGEST_REQUEST)).read_until(b'\n', &mut line).await?;
    let answer = match serde_json::from_slice(&line)? {
        OperatorRequest::Sessions => describe(&sessions.map(Sessions::all).unwrap_or_default()),
        OperatorRequest::EndShells(credential) => {
            if let Some(sessions) = sessions {
                sessions.end_own_shells(credential.as_deref()).await;
            }
            Value::Null
        }
    };
    connection.write_all(format!("{answer}\n").as_bytes()).await
}

/// Every session, with its running jobs.
fn describe(sessions: &[Arc<Session>]) -> Value {
    let job = |job: &Arc<Job>| {
        let command: String = redact(&job.command).chars().take(LONGEST_COMMAND).collect();
        job.exit().is_none().then(|| json!({ "job": job.id, "command": command }))
    };
    let session = |session: &Arc<Session>| {
        let jobs: Vec<_> = session.jobs().iter().filter_map(job).collect();
        let credential = session.opened_by.as_ref().map(|caller| &caller.name);
        json!({ "session": session.id, "name": session.name, "credential": credential, "jobs": jobs })
    };
    sessions.iter().map(session).collect()
}

//! The way to a sandbox's provider, which is told the sandbox's settings on every connection.

use std::io;
use std::time::Duration;

use http::{HeaderMap, StatusCode};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use super::state::SandboxApi;
use crate::hosting::http::{HttpRefusal, authorization, single_header};
use crate::hosting::tenants::TenantName;
use crate::hosting::tenants::database::{Sandbox, SandboxState};
use crate::provider::link::{ApiCall, ApiRefusal, ApiTarget, FROM_API, SandboxSettings};

/// It may have to build the session first.
const ANSWER_TIME: Duration = Duration::from_secs(60);
const LONGEST_ANSWER: usize = 16 << 10;

impl SandboxApi {
    /// A new connection that leads to `to`.
    pub(crate) async fn open(
        &self,
        sandbox: &Sandbox,
        to: ApiTarget,
    ) -> Result<UnixStream, HttpRefusal> {
        let mut stream = self.connect(sandbox).await?;
        let answer = introduce(&mut stream, sandbox, to).await.map_err(HttpRefusal::unavailable)?;
        let (status, reason) = match &answer {
            Ok(()) => return Ok(stream),
            Err(ApiRefusal::Failed(cause)) => {
                return Err(HttpRefusal::unavailable(format_args!("{}: {cause:?}", sandbox.id())));
            }
            Err(ApiRefusal::NoShell) => (StatusCode::FORBIDDEN, "no_shell"),
            Err(ApiRefusal::PortsNotAllowed) => (StatusCode::FORBIDDEN, "ports_not_allowed"),
            Err(ApiRefusal::PortClosed) => (StatusCode::BAD_GATEWAY, "port_closed"),
        };
        Err(HttpRefusal::new(
            status,
            reason,
            answer.err().map(|it| it.to_string()).unwrap_or_default(),
        ))
    }

    pub(crate) fn find_running(&self, id: &TenantName) -> Result<Option<Sandbox>, HttpRefusal> {
        Ok(self.find(id.as_str())?.filter(|it| it.state == SandboxState::Running))
    }

    /// Whether the request has the sandbox's access token, or the key that made it.
    pub(crate) fn is_owner(
        &self,
        sandbox: &Sandbox,
        headers: &HeaderMap,
    ) -> Result<bool, HttpRefusal> {
        let bearer = authorization(headers, "Bearer");
        if single_header(headers, "x-access-token").or(bearer).is_some_and(|it| sandbox.accepts(it))
        {
            return Ok(true);
        }
        let Some(key) = single_header(headers, "x-api-key").or(bearer) else { return Ok(false) };
        Ok(self.store.authenticate_key(key)?.is_some_and(|key| key.id == sandbox.key_id))
    }
}

/// The first exchange on a connection to the provider.
pub(crate) async fn introduce(
    stream: &mut UnixStream,
    sandbox: &Sandbox,
    to: ApiTarget,
) -> io::Result<Result<(), ApiRefusal>> {
    let (variables, network) = (sandbox.settings.env.clone(), &sandbox.settings.network);
    let (revision, network) = (network.revision, network.narrowing().map_err(io::Error::other)?);
    let caller = std::sync::Arc::into_inner(sandbox.identity().credential.caller());
    let call = ApiCall { settings: SandboxSettings { revision, variables, network }, caller, to };
    let exchange = async {
        stream.write_all(&[&[FROM_API], &serde_json::to_vec(&call)?[..], b"\n"].concat()).await?;
        // A byte at a time: a port's server may speak first, and what it says is not ours to take.
        let mut line = Vec::new();
        while line.last() != Some(&b'\n') && line.len() < LONGEST_ANSWER {
            line.push(stream.read_u8().await?);
        }
        Ok(serde_json::from_slice(&line)?)
    };
    tokio::time::timeout(ANSWER_TIME, exchange).await?
}

/// The SDKs look for this status and these words, also for a sandbox that is paused.
pub(crate) fn not_running() -> HttpRefusal {
    let message = "The sandbox was not found. It may be paused, have timed out, or been killed";
    HttpRefusal::new(StatusCode::BAD_GATEWAY, "unknown_sandbox", message)
}

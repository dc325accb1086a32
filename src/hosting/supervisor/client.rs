//! The gateway's end of the supervisor.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use super::request::{Request, SandboxVerb};
use super::verbs::VerbReply;
use super::wire::{SupervisorReply, receive_stream};
use crate::hosting::tenants::{HostingDir, TenantName, Usage, lasting_name};

/// Longer than a backend takes to give up. Only a VM's boot may go on, for a later call to find.
const ANSWER_WAIT: Duration = Duration::from_secs(120);
/// Copying or removing a sandbox takes as long as its files do.
const VERB_WAIT: Duration = Duration::from_mins(30);
/// A survey names every sandbox.
const ANSWER_LIMIT: u64 = 16 << 20;

/// The way to a tenant's MCP server. A stream carries JSON lines, from the handshake on.
pub(crate) enum TenantServer {
    /// Sessions and jobs outlive the stream. The provider stays up while one is open.
    Provider(UnixStream),
    /// A worker's stdio. Closing it, as is due after `idle` without a call, ends the worker, and so
    /// does asking for another link.
    Worker {
        stream: UnixStream,
        idle: Duration,
    },
    Url {
        url: String,
        bearer: Option<String>,
    },
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum LinkError {
    #[error("the tenant has no folder; `playground user destroy` it, and create it again")]
    UnknownTenant,
    #[error("the worker keeps ending, and starts again in {retry_after:.0?}; see the tenant's log")]
    BackingOff { retry_after: Duration },
    /// The supervisor's message, for the operator: it may name the host's paths.
    #[error("{0}")]
    Failed(String),
    /// The kernel drops a descriptor that its receiver has no room for.
    #[error("the gateway or its supervisor is out of descriptors; raise the limit on open files")]
    NoDescriptor,
    #[error("the supervisor doesn't answer ({0}); restart the gateway")]
    Supervisor(io::Error),
}

/// A running supervisor, which ends when this is dropped. Providers go on.
pub(crate) struct Supervisor {
    requests: Mutex<UnixStream>,
    usage: Mutex<BufReader<UnixStream>>,
    has_ended: AtomicBool,
}

impl Supervisor {
    /// Starts the supervisor. `policy` is for the tenants that have none of their own.
    pub(crate) fn start(hosting: &HostingDir, policy: Option<&str>) -> io::Result<Self> {
        // For the operator's commands, which say whether such a tenant is up to date.
        let noted = policy.map(lasting_name).transpose();
        noted.and_then(|it| hosting.set_gateway_policy(it.as_deref())).map_err(io::Error::other)?;
        let ((ours, theirs), (usage, its_usage)) = (UnixStream::pair()?, UnixStream::pair()?);
        ours.set_read_timeout(Some(ANSWER_WAIT))?;
        hosting.program(&std::env::current_exe()?, "supervisor", policy).spawn(
            OwnedFd::from(theirs).into(),
            OwnedFd::from(its_usage).into(),
            Stdio::inherit(),
        )?;
        Ok(Self {
            requests: Mutex::new(ours),
            usage: Mutex::new(BufReader::new(usage)),
            has_ended: AtomicBool::new(false),
        })
    }

    /// Blocks while the tenant's server starts, if it is down.
    pub(crate) fn link(&self, name: &TenantName) -> Result<TenantServer, LinkError> {
        match self.exchange(&Request::Link(name.clone()), ANSWER_WAIT)? {
            (SupervisorReply::Provider, Some(stream)) => Ok(TenantServer::Provider(stream)),
            (SupervisorReply::Worker { idle }, Some(stream)) => {
                Ok(TenantServer::Worker { stream, idle })
            }
            (SupervisorReply::Provider | SupervisorReply::Worker { .. }, None) => {
                Err(LinkError::NoDescriptor)
            }
            (SupervisorReply::Url { url, bearer }, _) => Ok(TenantServer::Url { url, bearer }),
            (SupervisorReply::UnknownTenant, _) => Err(LinkError::UnknownTenant),
            (SupervisorReply::BackingOff { retry_after }, _) => {
                Err(LinkError::BackingOff { retry_after })
            }
            (SupervisorReply::Failed(cause), _) => Err(LinkError::Failed(cause)),
        }
    }

    /// Blocks until it is done.
    pub(crate) fn tell(&self, verb: SandboxVerb) -> Result<VerbReply, LinkError> {
        Ok(self.exchange(&Request::Sandbox(verb), VERB_WAIT)?.0)
    }

    /// Whether a request has found it gone. Nothing can start then, until the gateway is restarted.
    pub(crate) fn has_ended(&self) -> bool {
        self.has_ended.load(Ordering::Relaxed)
    }

    /// Blocks while the tenant's files are measured. `None` if its backend doesn't say.
    pub(crate) fn usage(&self, name: &TenantName) -> Option<Usage> {
        let (mut socket, mut line) = (self.usage.lock(), String::new());
        socket.get_mut().write_all(format!("{name}\n").as_bytes()).ok()?;
        socket.by_ref().take(ANSWER_LIMIT).read_line(&mut line).ok()?;
        serde_json::from_str(&line).ok()?
    }

    fn exchange<T: DeserializeOwned>(
        &self,
        request: &Request,
        wait: Duration,
    ) -> Result<(T, Option<UnixStream>), LinkError> {
        let reply = self.ask(request).map_err(|cause| {
            self.has_ended.fetch_or(cause.kind() == io::ErrorKind::BrokenPipe, Ordering::Relaxed);
            LinkError::Supervisor(cause)
        })?;
        read_answer(&reply.ok_or(LinkError::NoDescriptor)?, wait).map_err(LinkError::Supervisor)
    }

    /// Gives the socket on which the answer will come.
    fn ask(&self, request: &Request) -> io::Result<Option<UnixStream>> {
        let mut requests = self.requests.lock();
        requests.write_all(format!("{request}\n").as_bytes())?;
        // A socket that came late would be taken for the next tenant's.
        let hang_up = |_: &io::Error| drop(requests.shutdown(Shutdown::Both));
        receive_stream(&requests).inspect_err(hang_up)
    }
}

fn read_answer<T: DeserializeOwned>(
    reply: &UnixStream,
    wait: Duration,
) -> io::Result<(T, Option<UnixStream>)> {
    reply.set_read_timeout(Some(wait))?;
    let stream = receive_stream(reply)?;
    let mut answer = Vec::new();
    reply.take(ANSWER_LIMIT).read_to_end(&mut answer)?;
    Ok((serde_json::from_slice(&answer)?, stream))
}

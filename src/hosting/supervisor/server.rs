//! The supervisor's own process.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::thread;

use tokio::sync::Semaphore;

use super::backoff::Backoffs;
use super::wire::{SupervisorReply, send_stream};
use super::worker::RunningWorker;
use crate::hosting::ambient;
use crate::hosting::backends::backend_of;
use crate::hosting::tenants::database::DatabaseError;
use crate::hosting::tenants::{HostingDir, HostingError, IoContext, TenantConfig, TenantName};
use crate::policy::Worker;

/// How many requests may wait for their answer at once.
const MAX_PENDING: usize = 1024;

struct SupervisorState<'a> {
    hosting: &'a HostingDir,
    fallback: Option<&'a str>,
    backoffs: Backoffs,
}

/// What a request led to.
struct LinkOutcome {
    answer: SupervisorReply,
    stream: Option<UnixStream>,
    worker: Option<RunningWorker>,
}

impl From<SupervisorReply> for LinkOutcome {
    fn from(answer: SupervisorReply) -> Self {
        Self { answer, stream: None, worker: None }
    }
}

/// Answers the gateway until it goes, and then waits for the workers to end.
pub(crate) fn serve(
    gateway: &UnixStream,
    hosting: &HostingDir,
    fallback: Option<&str>,
) -> io::Result<()> {
    let context = &SupervisorState { hosting, fallback, backoffs: Backoffs::default() };
    let pending = Semaphore::new(MAX_PENDING);
    let mut requests = BufReader::new(gateway);
    thread::scope(|scope| {
        let mut answer_all = || {
            while let Some(name) = next_name(&mut requests)? {
                // Out of descriptors or threads, one request fails and the rest go on.
                let pair = UnixStream::pair().ok();
                send_stream(gateway, pair.as_ref().map(|(_, theirs)| theirs))?;
                let Some((reply, _)) = pair else { continue };
                let Ok(permit) = pending.try_acquire() else {
                    let cause = "too many tenants are starting at once";
                    send(reply, &SupervisorReply::Failed(cause.into()), None);
                    continue;
                };
                let started = thread::Builder::new().spawn_scoped(scope, move || {
                    let _span = name.span().entered();
                    tracing::debug!("the gateway asks for a link");
                    let LinkOutcome { answer, stream, worker } = context.answer(&name);
                    send(reply, &answer, stream);
                    drop(permit);
                    if let Some(worker) = worker {
                        worker.watch(|exit| context.backoffs.on_exit(&name, exit));
                    }
                });
                if let Err(error) = started {
                    tracing::warn!("the supervisor can't start a thread: {error}");
                }
            }
            Ok(())
        };
        let ended = answer_all();
        // The scope goes on to wait for the workers, and the gateway must not wait with it.
        let _ = gateway.shutdown(Shutdown::Both);
        ended
    })
}

/// Anything but a name ends the supervisor: the gateway sends nothing else unless it is
/// compromised.
fn next_name(requests: &mut impl BufRead) -> io::Result<Option<TenantName>> {
    let mut line = String::new();
    match requests.take(TenantName::MAX_LEN as u64 + 1).read_line(&mut line) {
        Ok(0) => return Ok(None),
        Err(error) if error.kind() == io::ErrorKind::ConnectionReset => return Ok(None),
        read => read?,
    };
    let name = line.strip_suffix('\n').unwrap_or_default();
    name.parse().map(Some).map_err(io::Error::other)
}

fn send(mut reply: UnixStream, answer: &SupervisorReply, stream: Option<UnixStream>) {
    let sent = send_stream(&reply, stream.as_ref())
        .and_then(|()| reply.write_all(&serde_json::to_vec(answer)?));
    if let Err(error) = sent {
        tracing::debug!("the gateway didn't wait for its answer: {error}");
    }
}

impl SupervisorState<'_> {
    fn answer(&self, name: &TenantName) -> LinkOutcome {
        self.link(name).unwrap_or_else(|error| match error {
            HostingError::Database(DatabaseError::Unknown(_)) => {
                SupervisorReply::UnknownTenant.into()
            }
            error => SupervisorReply::Failed(error.to_string()).into(),
        })
    }

    fn link(&self, name: &TenantName) -> Result<LinkOutcome, HostingError> {
        let tenant = TenantConfig::load(self.hosting, name, self.fallback)?;
        match &tenant.policy.tenant.worker {
            None => {
                let stream = Some(backend_of(&tenant.dir.name, &tenant.record)?.connect(&tenant)?);
                Ok(LinkOutcome { answer: SupervisorReply::Provider, stream, worker: None })
            }
            Some(Worker::Url { url, token_file }) => {
                let bearer = token_file.as_deref().map(read_bearer).transpose()?;
                Ok(SupervisorReply::Url { url: url.clone(), bearer }.into())
            }
            Some(Worker::Command(command)) => {
                if let Err(retry_after) = self.backoffs.wait(name) {
                    return Ok(SupervisorReply::BackingOff { retry_after }.into());
                }
                let (stream, worker) = RunningWorker::start(&tenant, command)?;
                let answer = SupervisorReply::Worker { idle: tenant.policy.limits.idle };
                Ok(LinkOutcome { answer, stream: Some(stream), worker: Some(worker) })
            }
        }
    }
}

/// The bearer token that a worker at a URL expects.
fn read_bearer(path: &Path) -> Result<String, HostingError> {
    let text = ambient::read_secret(path).context("read the worker's token_file", path)?;
    let bearer = encoding_rs::UTF_8.decode(&text).0.trim().to_owned();
    if bearer.is_empty() || !bearer.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(HostingError::BadBearer(path.to_owned()));
    }
    Ok(bearer)
}
#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_is_a_name_and_nothing_more() {
        let read = |bytes: &[u8]| next_name(&mut &*bytes).map(|name| name.map(|n| n.to_string()));
        assert_eq!(read(b"team-a\n").unwrap().as_deref(), Some("team-a"));
        assert_eq!(read(b"").unwrap(), None);
        let endless = [b'a'; 1000];
        for bad in [&b"../a\n"[..], b"a --policy=x\n", b"\n", b"a", b"\xff\n", &endless] {
            assert!(read(bad).is_err(), "{bad:?}");
        }
    }
}

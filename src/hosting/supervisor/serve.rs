//! The supervisor's own process.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::thread;

use tokio::sync::Semaphore;

use super::backoff::Backoffs;
use super::wire::{Answer, send_stream};
use super::worker::RunningWorker;
use crate::hosting::backends::{BackendError, Hosted};
use crate::hosting::database::{StoreError, TenantName};
use crate::hosting::tenants::{Hosting, read_bearer};
use crate::policy::Worker;

/// How many requests may wait for their answer at once.
const MOST_PENDING: usize = 1024;

struct Context<'a> {
    hosting: &'a Hosting,
    fallback: Option<&'a str>,
    backoffs: Backoffs,
}

/// What a request led to.
struct Outcome {
    answer: Answer,
    stream: Option<UnixStream>,
    worker: Option<RunningWorker>,
}

impl From<Answer> for Outcome {
    fn from(answer: Answer) -> Self {
        Self { answer, stream: None, worker: None }
    }
}

/// Answers the gateway until it goes, and then waits for the workers to end.
pub(crate) fn serve(
    gateway: &UnixStream,
    hosting: &Hosting,
    fallback: Option<&str>,
) -> io::Result<()> {
    let context = &Context { hosting, fallback, backoffs: Backoffs::default() };
    let pending = Semaphore::new(MOST_PENDING);
    let mut requests = BufReader::new(gateway);
    thread::scope(|scope| {
        let mut answer_all = || {
            while let Some(name) = next_name(&mut requests)? {
                // Out of descriptors or threads, one request fails and the rest go on.
                let pair = UnixStream::pair().ok();
                send_stream(gateway, pair.as_ref().map(|(_, theirs)| theirs))?;
                let Some((reply, _)) = pair else { continue };
                let Ok(place) = pending.try_acquire() else {
                    send(
                        reply,
                        &Answer::Failed("too many tenants are starting at once".into()),
                        None,
                    );
                    continue;
                };
                let started = thread::Builder::new().spawn_scoped(scope, move || {
                    let Outcome { answer, stream, worker } = context.answer(&name);
                    send(reply, &answer, stream);
                    drop(place);
                    if let Some(worker) = worker {
                        worker.watch(|ending| context.backoffs.note(&name, ending));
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

/// Anything but a name ends the supervisor: the gateway sends nothing else unless it is subverted.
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

fn send(mut reply: UnixStream, answer: &Answer, stream: Option<UnixStream>) {
    let sent = send_stream(&reply, stream.as_ref())
        .and_then(|()| reply.write_all(&serde_json::to_vec(answer)?));
    if let Err(error) = sent {
        tracing::debug!("the gateway didn't wait for its answer: {error}");
    }
}

impl Context<'_> {
    fn answer(&self, name: &TenantName) -> Outcome {
        self.link(name).unwrap_or_else(|error| match error {
            BackendError::Store(StoreError::Unknown(_)) => Answer::UnknownTenant.into(),
            error => Answer::Failed(error.to_string()).into(),
        })
    }

    fn link(&self, name: &TenantName) -> Result<Outcome, BackendError> {
        let tenant = Hosted::load(self.hosting, name, self.fallback)?;
        match &tenant.policy.tenant.worker {
            None => {
                let stream = Some(tenant.backend()?.connect(&tenant)?);
                Ok(Outcome { answer: Answer::Provider, stream, worker: None })
            }
            Some(Worker::Url { url, token_file }) => {
                let bearer = token_file.as_deref().map(read_bearer).transpose()?;
                Ok(Answer::Url { url: url.clone(), bearer }.into())
            }
            Some(Worker::Command(command)) => {
                if let Err(retry_after) = self.backoffs.wait(name) {
                    return Ok(Answer::Resting { retry_after }.into());
                }
                let (stream, worker) = RunningWorker::start(&tenant, command)?;
                let answer = Answer::Worker { idle: tenant.policy.limits.idle };
                Ok(Outcome { answer, stream: Some(stream), worker: Some(worker) })
            }
        }
    }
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

//! The supervisor's own process.

use std::io::{self, BufReader, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::thread;

use serde::Serialize;
use tokio::sync::Semaphore;

use super::backoff::Backoffs;
use super::request::Request;
use super::verbs;
use super::wire::{SupervisorReply, send_stream};
use super::worker::{RunningWorker, WorkerExit};
use crate::hosting::ambient;
use crate::hosting::backends::backend_of;
use crate::hosting::backends::local::OWN_PROGRAM;
use crate::hosting::sandboxes::Sandboxes;
use crate::hosting::tenants::database::DatabaseError;
use crate::hosting::tenants::{
    Detail, Ending, HostingDir, HostingError, IoContext, TenantConfig, TenantDir, TenantName, Usage,
};
use crate::policy::Worker;

/// How many requests may wait for their answer at once.
const MAX_PENDING: usize = 1024;
/// It fits in a header, and in a socket that nobody reads yet.
const LONGEST_BEARER: usize = 8000;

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
    usage: UnixStream,
    hosting: &HostingDir,
    fallback: Option<&str>,
) -> io::Result<()> {
    // While the file is still where this process was started from.
    ambient::installed_program()?;
    let measured = hosting.clone();
    // Not waited for: a measurement can take long, and changes nothing.
    thread::Builder::new().spawn(move || serve_usage(&usage, &measured))?;
    let context = &SupervisorState { hosting, fallback, backoffs: Backoffs::default() };
    let sandboxes = &Sandboxes::new(hosting);
    let pending = Semaphore::new(MAX_PENDING);
    let mut requests = BufReader::new(gateway);
    thread::scope(|scope| {
        let mut answer_all = || {
            while let Some(request) = Request::next(&mut requests)? {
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
                    let name = match request {
                        Request::Link(name) => name,
                        Request::Sandbox(verb) => {
                            return verbs::answer(sandboxes, verb, |it| send(reply, &it, None));
                        }
                    };
                    let _span = name.span().entered();
                    tracing::debug!("the gateway asks for a link");
                    let LinkOutcome { answer, stream, worker } = context.answer(&name);
                    send(reply, &answer, stream);
                    drop(permit);
                    if let Some(worker) = worker {
                        worker.watch(|exit, account| context.on_exit(&name, exit, account));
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

/// Answers each name with one line.
fn serve_usage(mut gateway: &UnixStream, hosting: &HostingDir) -> io::Result<()> {
    let measure = |name: TenantName| -> Result<Option<Usage>, HostingError> {
        let dir = TenantDir::new(hosting, &name);
        Ok(backend_of(&name, &dir.kept_record()?)?.inspect(&dir, Detail::Usage)?.usage)
    };
    let mut requests = BufReader::new(gateway);
    while let Some(Request::Link(name)) = Request::next(&mut requests)? {
        writeln!(gateway, "{}", serde_json::json!(measure(name).unwrap_or_default()))?;
    }
    Ok(())
}

/// Says whether the gateway was still there.
fn send(mut reply: UnixStream, answer: &impl Serialize, stream: Option<UnixStream>) -> bool {
    let sent = send_stream(&reply, stream.as_ref())
        .and_then(|()| reply.write_all(&serde_json::to_vec(answer)?));
    sent.inspect_err(|error| tracing::debug!("the gateway didn't wait for its answer: {error}"))
        .is_ok()
}

impl SupervisorState<'_> {
    fn answer(&self, name: &TenantName) -> LinkOutcome {
        self.link(name).unwrap_or_else(|error| match error {
            HostingError::Database(DatabaseError::Unknown(_)) => {
                SupervisorReply::UnknownTenant.into()
            }
            HostingError::Suspended(_) => SupervisorReply::Failed(error.to_string()).into(),
            error => {
                let dir = TenantDir::new(self.hosting, name);
                dir.note_ending(&Ending::StartFailed(error.to_string()));
                SupervisorReply::Failed(error.to_string()).into()
            }
        })
    }

    fn on_exit(&self, name: &TenantName, exit: WorkerExit, account: &str) {
        let cause = match self.backoffs.crashes(name, exit) {
            0 => return self.backoffs.on_exit(name, exit),
            1 => format!("its worker has crashed: {account}"),
            times => format!("its worker has crashed {times} times in a row: {account}"),
        };
        let is_crash = TenantDir::new(self.hosting, name).note_crash(cause);
        self.backoffs.on_exit(name, if is_crash { exit } else { WorkerExit::LinkClosed });
    }

    /// `first_line` is put on the worker's input before all else.
    fn start_worker(
        &self,
        tenant: &TenantConfig,
        command: &[String],
        first_line: Option<String>,
    ) -> Result<LinkOutcome, HostingError> {
        // After `user stop`, the operator expects a fresh start.
        if tenant.dir.ending() != Some(Ending::Stopped)
            && let Err(retry_after) = self.backoffs.wait(&tenant.dir.name)
        {
            return Ok(SupervisorReply::BackingOff { retry_after }.into());
        }
        tenant.dir.forget_ending();
        let (mut stream, worker) = RunningWorker::start(tenant, command)?;
        if let Some(line) = first_line {
            // This can't fail while we hold the other end.
            let _ = writeln!(stream, "{line}");
        }
        let answer = SupervisorReply::Worker { idle: tenant.policy.limits.idle };
        Ok(LinkOutcome { answer, stream: Some(stream), worker: Some(worker) })
    }

    fn link(&self, name: &TenantName) -> Result<LinkOutcome, HostingError> {
        let tenant = TenantConfig::load(self.hosting, name, self.fallback)?;
        match &tenant.policy.tenant.worker {
            None => {
                let stream = Some(backend_of(&tenant.dir.name, &tenant.record)?.connect(&tenant)?);
                tenant.dir.forget_ending();
                Ok(LinkOutcome { answer: SupervisorReply::Provider, stream, worker: None })
            }
            Some(Worker::Url { url, token_file }) => {
                let bearer = token_file.as_deref().map(read_bearer).transpose()?;
                tenant.dir.forget_ending();
                Ok(SupervisorReply::Url { url: url.clone(), bearer }.into())
            }
            Some(Worker::Command(command)) => self.start_worker(&tenant, command, None),
            Some(Worker::Http { command, url, token_file }) => {
                // On its input, since every user of the host can read arguments.
                let bearer = token_file.as_deref().map(read_bearer).transpose()?;
                let bridge = [OWN_PROGRAM, "hosted", "bridge", name.as_str(), url, "--"];
                let command = [&bridge.map(str::to_owned), &command[..]].concat();
                self.start_worker(&tenant, &command, Some(bearer.unwrap_or_default()))
            }
        }
    }
}

/// The bearer token that a worker expects.
fn read_bearer(path: &Path) -> Result<String, HostingError> {
    let text = ambient::read_secret(path).context("read the worker's token_file", path)?;
    let bearer = encoding_rs::UTF_8.decode(&text).0.trim().to_owned();
    if !(1..=LONGEST_BEARER).contains(&bearer.len())
        || !bearer.bytes().all(|byte| byte.is_ascii_graphic())
    {
        return Err(HostingError::BadBearer(path.to_owned()));
    }
    Ok(bearer)
}

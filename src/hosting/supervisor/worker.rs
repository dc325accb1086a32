//! A worker that is a command: one process for one link.

use std::fs::File;
use std::io::{self, PipeReader, Read, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;

use crate::child::one_line;
use crate::hosting::backends::backend_of;
use crate::hosting::tenants::{HostingError, TenantConfig};

/// How much of one run's stderr is kept. The log is outside the tenant's quota.
const LOG_LIMIT: usize = 1 << 20;
/// How much of its end is quoted as the cause of a crash.
const QUOTED: usize = 300;
/// How long a worker has to end after its input has.
const GRACE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub(super) enum WorkerExit {
    /// The gateway closed the link.
    LinkClosed,
    ByItself {
        lived: Duration,
    },
}

pub(super) struct RunningWorker {
    process: Child,
    /// The worker's end of the link. While we hold it, the gateway sees no end of input.
    stdio: UnixStream,
    stderr: PipeReader,
    log: File,
    logged: usize,
    last_output: Vec<u8>,
}

impl RunningWorker {
    /// Also gives the gateway's end of the link.
    pub(super) fn start(
        tenant: &TenantConfig,
        command: &[String],
    ) -> Result<(UnixStream, Self), HostingError> {
        let program = backend_of(&tenant.dir.name, &tenant.record)?.worker(tenant, command)?;
        let log = tenant.dir.new_log()?;
        let start = || {
            let (link, stdio) = UnixStream::pair()?;
            let (stderr, its_stderr) = io::pipe()?;
            let copy = || stdio.try_clone().map(OwnedFd::from).map(Stdio::from);
            let process = program.spawn(copy()?, copy()?, its_stderr.into())?;
            Ok((link, Self { process, stdio, stderr, log, logged: 0, last_output: Vec::new() }))
        };
        start().map_err(|cause| tenant.did_not_start(cause))
    }

    /// Returns when the worker is gone. `on_exit` is called before the gateway can ask again,
    /// also with its status and its last output.
    pub(super) fn watch(mut self, on_exit: impl FnOnce(WorkerExit, &str)) {
        let started = Instant::now();
        let exit = match self.log_until_the_end() {
            Ok(true) => WorkerExit::LinkClosed,
            Ok(false) | Err(_) => WorkerExit::ByItself { lived: started.elapsed() },
        };
        // This changes nothing for one that has ended, and nothing can be done if it fails.
        let _ = self.process.kill();
        let status = self.process.wait().map_or_else(|it| it.to_string(), |it| it.to_string());
        let _ = writeln!(self.log, "playground: the worker ended ({status})");
        match &*one_line(&String::from_utf8_lossy(&self.last_output)) {
            "" => on_exit(exit, &status),
            output => on_exit(exit, &format!("{status}, after: {output}")),
        }
        let _ = self.stdio.shutdown(Shutdown::Both);
    }

    /// Says whether the gateway closed the link. Our own process around the worker holds stderr, so
    /// stderr ends only when the worker has.
    fn log_until_the_end(&mut self) -> io::Result<bool> {
        let mut deadline: Option<Instant> = None;
        while deadline.is_none_or(|deadline| Instant::now() < deadline) {
            let mut watched = [
                PollFd::new(&self.stderr, PollFlags::IN),
                PollFd::new(&self.stdio, PollFlags::empty()),
            ];
            let count = if deadline.is_some() { 1 } else { 2 };
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            let left = left.and_then(|left| Timespec::try_from(left).ok());
            retry_on_intr(|| poll(&mut watched[..count], left.as_ref()))?;
            let [has_output, hung_up] = watched.map(|watched| !watched.revents().is_empty());
            if hung_up {
                deadline = Some(Instant::now() + GRACE);
            }
            if has_output && !self.log_some()? {
                break;
            }
        }
        Ok(deadline.is_some())
    }

    /// Says whether there may be more.
    fn log_some(&mut self) -> io::Result<bool> {
        let mut buffer = [0; 8192];
        let length = self.stderr.read(&mut buffer)?;
        let kept = length.min(LOG_LIMIT - self.logged);
        self.logged += kept;
        self.last_output.extend_from_slice(&buffer[..length]);
        self.last_output.drain(..self.last_output.len().saturating_sub(QUOTED));
        // A full disk is no reason to end the worker.
        let _ = self.log.write_all(&buffer[..kept]);
        Ok(length > 0)
    }
}

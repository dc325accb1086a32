//! Starting a provider, and hearing whether it came up.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Stdio};
use std::thread;
use std::time::Duration;

use super::program;
use crate::hosting::backends::{BackendError, Hosted};
use crate::hosting::database::TenantName;
use crate::hosting::tenants::Role;
use crate::sandbox::hosting::remove_abandoned;

const START_WAIT: Duration = Duration::from_secs(30);
const REPORT_LIMIT: u64 = 16 * 1024;

/// One JSON line on the provider's stdout.
type Report = Result<(), String>;

/// Tells the supervisor that this provider serves, or why it doesn't.
pub(crate) fn report_start(report: &Report) {
    // If the supervisor has gone, the next one finds the socket.
    let _ = writeln!(io::stdout(), "{}", serde_json::json!(report));
}

pub(super) fn start_provider(tenant: &Hosted) -> Result<(), BackendError> {
    let (program, log) = (program(tenant, Role::Provider)?, tenant.folder.new_log()?);
    let start = || {
        let (reports, its_stdout) = UnixStream::pair()?;
        let its_stdout = OwnedFd::from(its_stdout).into();
        let mut provider = program.spawn(Stdio::null(), its_stdout, log.into())?;
        let started = await_report(&reports);
        if started.is_err() {
            provider.kill()?;
        }
        reap(tenant.folder.name().clone(), provider)?;
        started
    };
    start().map_err(|cause| tenant.did_not_start(cause))
}

/// Nothing, if the provider is down or stopping. One that takes a link says so with one byte.
pub(super) fn reach_provider(tenant: &Hosted) -> Result<Option<UnixStream>, BackendError> {
    let Some(mut link) = tenant.folder.connect()? else {
        return Ok(None);
    };
    let greeted = (link.set_read_timeout(Some(START_WAIT)))
        .and_then(|()| link.read_exact(&mut [0]))
        .and_then(|()| link.set_read_timeout(None));
    match greeted.map_err(|error| error.kind()) {
        Ok(()) => Ok(Some(link)),
        Err(ErrorKind::ConnectionReset | ErrorKind::UnexpectedEof) => Ok(None),
        Err(_) => Err(tenant.did_not_start(io::Error::other("its provider runs, and is silent"))),
    }
}

fn await_report(reports: &UnixStream) -> io::Result<()> {
    reports.set_read_timeout(Some(START_WAIT))?;
    let mut line = String::new();
    match BufReader::new(reports.take(REPORT_LIMIT)).read_line(&mut line) {
        Ok(1..) => serde_json::from_str::<Report>(&line)?.map_err(io::Error::other),
        Ok(0) | Err(_) => Err(io::Error::other("its provider said nothing; see the tenant's log")),
    }
}

fn reap(name: TenantName, mut provider: Child) -> io::Result<()> {
    thread::Builder::new().spawn(move || {
        match provider.wait() {
            Ok(status) if !status.success() => tracing::warn!("tenant {name}'s provider: {status}"),
            _ => tracing::debug!("tenant {name}'s provider has stopped"),
        }
        remove_abandoned();
    })?;
    Ok(())
}

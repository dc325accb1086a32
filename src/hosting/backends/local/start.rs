//! Starting a tenant's processes, and learning whether its provider came up.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Stdio};
use std::thread;
use std::time::Duration;

use crate::hosting::ambient::{Program, installed_program};
use crate::hosting::tenants::{HostingError, ProcessKind, TenantConfig, TenantDir};
use crate::policy::Policy;
use crate::sandbox::hosting::remove_abandoned;

const START_WAIT: Duration = Duration::from_secs(30);
const REPORT_LIMIT: u64 = 16 * 1024;

/// One JSON line on the provider's stdout.
type StartReport = Result<(), String>;

/// Tells the supervisor that this provider serves, or why it doesn't.
pub(crate) fn report_start(report: &StartReport) {
    // If the supervisor has gone, the next one finds the socket.
    let _ = writeln!(io::stdout(), "{}", serde_json::json!(report));
}

pub(super) fn start_provider(tenant: &TenantConfig) -> Result<(), HostingError> {
    let (program, log) = (program(tenant, ProcessKind::Provider)?, tenant.dir.new_log()?);
    let start = || {
        let (reports, its_stdout) = UnixStream::pair()?;
        let its_stdout = OwnedFd::from(its_stdout).into();
        let mut provider = program.spawn(Stdio::null(), its_stdout, log.into())?;
        let started = await_report(&reports);
        if started.is_err() {
            provider.kill()?;
        }
        reap(tenant.dir.clone(), provider, started.is_ok())?;
        started
    };
    start().map_err(|cause| tenant.did_not_start(cause))
}

/// `None` if the provider is down or stopping. One that accepts a connection sends one byte first.
pub(super) fn reach_provider(tenant: &TenantConfig) -> Result<Option<UnixStream>, HostingError> {
    let Some(mut link) = tenant.dir.connect()? else {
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
        Ok(1..) => serde_json::from_str::<StartReport>(&line)?.map_err(io::Error::other),
        Ok(0) | Err(_) => Err(io::Error::other("its provider said nothing; see the tenant's log")),
    }
}

fn reap(dir: TenantDir, mut provider: Child, has_started: bool) -> io::Result<()> {
    let span = tracing::Span::current();
    thread::Builder::new().spawn(move || {
        let (_span, name) = (span.entered(), &dir.name);
        match provider.wait() {
            Ok(status) if !status.success() => {
                tracing::warn!("tenant {name}'s provider: {status}");
                // By now its successor may run, whose end this is not.
                if has_started && dir.connect().is_ok_and(|it| it.is_none()) {
                    dir.note_crash(format!("its provider has crashed ({status})"));
                }
            }
            _ => tracing::debug!("tenant {name}'s provider has stopped"),
        }
        remove_abandoned();
    })?;
    Ok(())
}

pub(super) fn program(tenant: &TenantConfig, kind: ProcessKind) -> Result<Program, HostingError> {
    let name = tenant.dir.name.as_str();
    let executable = installed_program().map_err(|cause| tenant.did_not_start(cause))?;
    Ok(tenant
        .dir
        .hosting
        .program(&executable, kind.as_str(), tenant.fallback.as_deref())
        .args([name])
        .inherit_only(|variable| is_needed(variable, &tenant.policy))
        .envs(tenant.dir.credentials()?)
        // A session takes on its user's name and git identity, which must not be the operator's.
        .envs([("USER", name), ("GIT_CONFIG_GLOBAL", "/dev/null")]))
}

/// The gateway's environment holds every tenant's credentials; a provider gets only its own.
fn is_needed(variable: &str, policy: &Policy) -> bool {
    const OURS: [&str; 10] = [
        "PATH",
        "HOME",
        "LANG",
        "LC_ALL",
        "LC_CTYPE",
        "TERM",
        "PLAYGROUND_LOG",
        "SSL_CERT_FILE",
        "SSL_CERT_DIR",
        "RUST_BACKTRACE",
    ];
    const PROXIES: [&str; 4] = ["http_proxy", "https_proxy", "all_proxy", "no_proxy"];
    const TOOLCHAIN_ENDINGS: [&str; 7] =
        ["_HOME", "ROOT", "_DIR", "_PREFIX", "_ENV", "_VERSION", "_TOOLCHAIN"];
    OURS.contains(&variable)
        || policy.shell.pass_env.iter().any(|name| name == variable)
        || policy.network.credentials.iter().flat_map(|it| it.variables()).any(|it| it == variable)
        || (!policy.network.is_closed() && PROXIES.contains(&&*variable.to_lowercase()))
        || (policy.shell.toolchains && TOOLCHAIN_ENDINGS.iter().any(|it| variable.ends_with(it)))
}

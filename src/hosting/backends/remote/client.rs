//! The controller's side: what `Backend`'s methods do, over any transport.

use std::ffi::OsString;
use std::io::{self, ErrorKind, IsTerminal, Read};
use std::os::unix::net::UnixStream;

use super::transport::{RemoteCall, Transport, request_word};
use super::wire::{RemoteOperation, RemoteSettings};
use crate::child::one_line;
use crate::hosting::ambient::Program;
use crate::hosting::tenants::{
    Detail, FetchBounds, HostingError, Inspection, LogPart, LogPosition, PileAction, TenantConfig,
    TenantDir,
};

pub(crate) fn provision(
    transport: &dyn Transport,
    tenant: &TenantConfig,
) -> Result<(), HostingError> {
    // Without a policy of its own, the seed comes from the gateway's, at the first start.
    let with_pile = tenant.record.policy.is_some();
    install(transport, tenant, RemoteOperation::Provision, with_pile).map(drop)
}

pub(crate) fn connect(
    transport: &dyn Transport,
    tenant: &TenantConfig,
) -> Result<UnixStream, HostingError> {
    install(transport, tenant, RemoteOperation::Connect, true)?.into_link()
}

pub(crate) fn worker(
    transport: &dyn Transport,
    tenant: &TenantConfig,
    command: &[String],
) -> Result<Program, HostingError> {
    run(transport, tenant, RemoteOperation::Worker(command.to_vec()), false)
}

pub(crate) fn attach(
    transport: &dyn Transport,
    tenant: &TenantConfig,
    command: &[OsString],
) -> Result<Program, HostingError> {
    let terminal = io::stdin().is_terminal() && io::stdout().is_terminal();
    run(transport, tenant, RemoteOperation::Attach(command.to_vec()), terminal)
}

pub(crate) fn inspect(
    transport: &dyn Transport,
    dir: &TenantDir,
    detail: Detail,
) -> Result<Inspection, HostingError> {
    RemoteCall::start(transport, dir, RemoteOperation::Inspect(detail))?.reply()
}

pub(crate) fn read_log(
    transport: &dyn Transport,
    dir: &TenantDir,
    from: LogPosition,
) -> Result<LogPart, HostingError> {
    RemoteCall::start(transport, dir, RemoteOperation::Log(from))?.reply()
}

pub(crate) fn end_shells(
    transport: &dyn Transport,
    dir: &TenantDir,
    credential: Option<&str>,
) -> Result<(), HostingError> {
    let operation = RemoteOperation::EndShells(credential.map(str::to_owned));
    RemoteCall::start(transport, dir, operation)?.reply()
}

pub(crate) fn stop(transport: &dyn Transport, dir: &TenantDir) -> Result<(), HostingError> {
    RemoteCall::start(transport, dir, RemoteOperation::Stop)?.reply()
}

pub(crate) fn suspend(transport: &dyn Transport, dir: &TenantDir) -> Result<(), HostingError> {
    RemoteCall::start(transport, dir, RemoteOperation::Suspend)?.reply()
}

pub(crate) fn resume(transport: &dyn Transport, dir: &TenantDir) -> Result<(), HostingError> {
    RemoteCall::start(transport, dir, RemoteOperation::Resume)?.reply()
}

pub(crate) fn tidy(transport: &dyn Transport, dir: &TenantDir) -> Result<bool, HostingError> {
    RemoteCall::start(transport, dir, RemoteOperation::Tidy)?.reply()
}

/// The remote host removes nothing until the pile is on our disk.
pub(crate) fn destroy(
    transport: &dyn Transport,
    dir: &TenantDir,
    action: PileAction,
) -> Result<(), HostingError> {
    match action {
        PileAction::Purge => dir.pile().purge()?,
        PileAction::Keep(bounds) => fetch_pile(transport, dir, bounds)?,
    }
    RemoteCall::start(transport, dir, RemoteOperation::Remove)?.reply()
}

/// Our copy is replaced by the whole pile, or not at all.
fn fetch_pile(
    transport: &dyn Transport,
    dir: &TenantDir,
    FetchBounds { bytes: most, time }: FetchBounds,
) -> Result<(), HostingError> {
    let mut call = RemoteCall::start(transport, dir, RemoteOperation::Retire)?;
    let Some(length) = call.reply()? else { return Ok(()) };
    if length > most {
        return Err(HostingError::PileTooBig { place: transport.label(), length, most });
    }
    let filled = dir.pile().replace(call.input_within(time), length);
    filled.map_err(|error| match &error {
        HostingError::Io { cause, .. } => match cause.kind() {
            ErrorKind::TimedOut => HostingError::PileTooSlow { place: transport.label(), time },
            ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset => call.broken(cause),
            _ => error,
        },
        _ => error,
    })
}

/// A command has the transport's stdio to itself, so the settings go first, in a call of their own.
fn run(
    transport: &dyn Transport,
    tenant: &TenantConfig,
    operation: RemoteOperation,
    terminal: bool,
) -> Result<Program, HostingError> {
    install(transport, tenant, RemoteOperation::Update, true)?;
    Ok(transport.program(&request_word(transport, &tenant.dir, operation)?, terminal))
}

/// Sends the settings, and the pile if the remote host has none, and waits for the last reply.
fn install(
    transport: &dyn Transport,
    tenant: &TenantConfig,
    operation: RemoteOperation,
    with_pile: bool,
) -> Result<RemoteCall, HostingError> {
    let pile = tenant.dir.pile();
    if with_pile {
        pile.create(tenant.policy.tenant.pile_seed.as_deref())?;
    }
    let pile = pile.open()?;
    let settings = RemoteSettings::of(tenant, pile.as_ref().map(io::Take::limit))?;

    let mut call = RemoteCall::start(transport, &tenant.dir, operation)?;
    if let Some(place) = call.reply::<Option<String>>()? {
        let (name, host, place) = (&tenant.dir.name, transport.label(), one_line(&place));
        tracing::warn!("an earlier tenant `{name}` left files on {host}; they are now in {place}");
    }
    call.send(format!("{}\n", serde_json::json!(settings)).as_bytes())?;
    if let (true, Some(mut pile)) = (call.reply()?, pile) {
        call.send(pile.by_ref())?;
    }
    call.reply::<()>()?;
    Ok(call)
}

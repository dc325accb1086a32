//! `playground hosted remote`: carries out one request on a `local` tenant of this machine.
//!
//! Whoever can run this is the operator here. There is no database: the controller authenticates.

use std::io::{self, BufRead, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::process::{ExitCode, Stdio};
use std::thread;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde::Serialize;

use super::wire::{RemoteOperation, RemoteRequest, RemoteSettings, write_reply};
use crate::child::shell_status;
use crate::hosting::ambient::Program;
use crate::hosting::backends::local::Local;
use crate::hosting::tenants::{
    Backend, Ending, HostingDir, HostingError, Inspection, LogPart, Phase, PileAction,
    TenantConfig, TenantDir, TenantRecord,
};
use crate::sandbox::volume;
use crate::state::State;

const MAX_SETTINGS: u64 = 4 << 20;
/// How long a worker has to end after its input has.
const GRACE: Duration = Duration::from_secs(2);

/// A failure goes to the controller as a reply, or as stderr where stdout is a command's.
pub(crate) fn answer(state: &State, request: &str) -> Result<ExitCode, HostingError> {
    let RemoteRequest { controller, name, id, operation } =
        RemoteRequest::parse(request).map_err(HostingError::Link)?;
    let hosting = HostingDir::open(state.path(), Some(controller.as_str()))?;
    let dir = TenantDir::new(&hosting, &name);
    let load = || TenantConfig::load(&hosting, &name, None);
    let update = || reply(None::<()>).and_then(|()| install(&dir, id.as_deref()));
    // Files with another id are an earlier tenant's of this name. Only `Provision` touches them.
    let is_earlier_tenant = dir.record()?.is_some_and(|record| record.id != id);
    let done = match operation {
        RemoteOperation::Provision => provision(&dir, id.as_deref()).and_then(reply),
        RemoteOperation::Worker(_) | RemoteOperation::Attach(_) if is_earlier_tenant => {
            return Err(HostingError::Gone(name.clone()));
        }
        RemoteOperation::Status | RemoteOperation::Tidy if is_earlier_tenant => reply(false),
        RemoteOperation::Retire | RemoteOperation::Remove if is_earlier_tenant => reply(()),
        RemoteOperation::Inspect(_) if is_earlier_tenant => reply(Inspection::default()),
        RemoteOperation::Log(_) if is_earlier_tenant => reply(LogPart::default()),
        RemoteOperation::EndShells(_)
        | RemoteOperation::Stop
        | RemoteOperation::Suspend
        | RemoteOperation::Resume
            if is_earlier_tenant || !dir.exists() =>
        {
            reply(())
        }
        RemoteOperation::Worker(command) => {
            return run_worker(Local.worker(&load()?, &command)?).map_err(HostingError::Link);
        }
        RemoteOperation::Attach(command) => {
            return Err(HostingError::Link(Local.attach(&load()?, &command)?.exec()));
        }
        RemoteOperation::Update => update().and_then(|_| reply(())),
        RemoteOperation::Connect => update().and_then(|tenant| {
            let link = Local.connect(&tenant)?;
            reply(())?;
            relay(link).map_err(HostingError::Link)
        }),
        RemoteOperation::Status => dir.has_processes().and_then(reply),
        RemoteOperation::Inspect(detail) => Local.inspect(&dir, detail).and_then(reply),
        RemoteOperation::Log(from) => Local.read_log(&dir, from).and_then(reply),
        RemoteOperation::EndShells(of) => Local.end_shells(&dir, of.as_deref()).and_then(reply),
        RemoteOperation::Stop => stop(&dir).and_then(reply),
        RemoteOperation::Suspend => {
            set_suspended(&dir, true).and_then(|()| stop(&dir)).and_then(reply)
        }
        RemoteOperation::Resume => set_suspended(&dir, false).and_then(reply),
        RemoteOperation::Tidy => Local.tidy(&dir).and_then(reply),
        RemoteOperation::Retire => retire(&dir),
        RemoteOperation::Remove => remove(&dir).and_then(reply),
    };
    let Err(error) = done else { return Ok(ExitCode::SUCCESS) };
    write_reply(io::stdout(), Err::<(), _>(error.to_string())).map_err(HostingError::Link)?;
    Ok(ExitCode::FAILURE)
}

fn reply(value: impl Serialize) -> Result<(), HostingError> {
    write_reply(io::stdout(), Ok(value)).map_err(HostingError::Link)
}

/// Only this makes a tenant, so a link that races with `destroy` brings none back.
fn provision(dir: &TenantDir, id: Option<&str>) -> Result<(), HostingError> {
    let lock = dir.hosting.lock()?;
    let is_in_the_way = match dir.record()? {
        Some(record) => record.id.as_deref() != id,
        // These are made after the record, so they are left from a removal that was cut short.
        None => dir.has_owned_dirs(),
    };
    let mut moved = None;
    if is_in_the_way {
        mark(dir, Phase::Destroying)?;
        dir.end_processes()?;
        volume::refuse_if_any(dir.hosting.state(), dir.name.as_str())?;
        dir.pile().release()?;
        moved = Some(dir.set_aside(&lock)?);
    }
    if dir.record()?.is_none() {
        let (id, uid) = (id.map(str::to_owned), dir.hosting.fresh_uid(&lock)?);
        dir.write_record(&TenantRecord { id, uid, ..TenantRecord::LOCAL }, &lock)?;
    }
    drop(lock);
    reply(moved.map(|place| place.display().to_string()))?;
    install(dir, id).map(drop)
}

/// Receives the settings, and the pile if there is none.
fn install(dir: &TenantDir, id: Option<&str>) -> Result<TenantConfig, HostingError> {
    let mut line = String::new();
    let settings: RemoteSettings = (io::stdin().lock().take(MAX_SETTINGS).read_line(&mut line))
        .and_then(|_| Ok(serde_json::from_str(&line)?))
        .map_err(HostingError::Link)?;
    {
        // A link waits only for its own tenant: removing another may take minutes.
        let gone = || HostingError::Gone(dir.name.clone());
        let lock = dir.exists().then(|| dir.lock()).ok_or_else(gone)??;
        dir.refuse_if_suspended()?;
        let is_ours = |it: &TenantRecord| it.phase == Phase::Serving && it.id.as_deref() == id;
        let record = dir.record()?.filter(is_ours).ok_or_else(gone)?;
        let policy = Some(dir.write_settings(
            &settings.policy,
            settings.policy_digest,
            &settings.credentials,
            &lock,
        )?);
        dir.write_record(&TenantRecord { policy, ..record }, &lock)?;
        dir.create_owned_dirs(record.uid)?;
    }
    let pile = dir.pile();
    settings.key.iter().try_for_each(|key| pile.adopt_key(key))?;
    let wanted = settings.pile.filter(|_| pile.existing().is_none());
    reply(wanted.is_some())?;
    if let Some(length) = wanted {
        pile.create_from(io::stdin(), length)?;
    }
    TenantConfig::load(&dir.hosting, &dir.name, None)
}

fn mark(dir: &TenantDir, phase: Phase) -> Result<(), HostingError> {
    if dir.exists() { dir.mark(phase, &dir.lock()?) } else { Ok(()) }
}

fn stop(dir: &TenantDir) -> Result<(), HostingError> {
    dir.note_ending(&Ending::Stopped);
    Local.stop(dir)
}

/// Under the lock with which `install` rewrites the record.
fn set_suspended(dir: &TenantDir, is: bool) -> Result<(), HostingError> {
    let _lock = dir.lock()?;
    dir.set_suspended(is).map(drop)
}

fn retire(dir: &TenantDir) -> Result<(), HostingError> {
    mark(dir, Phase::Destroying)?;
    Local.destroy(dir, PileAction::KEEP)?;
    let pile = dir.pile().open()?;
    reply(pile.as_ref().map(io::Take::limit))?;
    pile.map_or(Ok(()), |pile| copy_unbuffered(pile, io::stdout()).map_err(HostingError::Link))
}

fn remove(dir: &TenantDir) -> Result<(), HostingError> {
    let lock = dir.hosting.lock()?;
    mark(dir, Phase::Purging)?;
    Local.destroy(dir, PileAction::Purge)?;
    dir.remove(&lock)
}

/// Until the provider closes the link, which it does once our input has ended and all is answered.
fn relay(link: UnixStream) -> io::Result<()> {
    let inward = link.try_clone()?;
    thread::Builder::new()
        .spawn(move || (copy_unbuffered(io::stdin(), &inward), inward.shutdown(Shutdown::Write)))?;
    copy_unbuffered(link, io::stdout())
}

/// The supervisor's kill reaches only its own end of the transport, so it is repeated here.
fn run_worker(program: Program) -> io::Result<ExitCode> {
    let (its_stdin, input) = io::pipe()?;
    let mut worker = program.spawn(its_stdin.into(), Stdio::inherit(), Stdio::inherit())?;
    let pid = Pid::from_child(&worker);
    thread::Builder::new().spawn(move || {
        let _ = copy_unbuffered(io::stdin(), input);
        thread::sleep(GRACE);
        kill_process(pid, Signal::KILL)
    })?;
    Ok(shell_status(worker.wait()?).into())
}

/// `io::copy`, but with nothing held back in a buffer.
fn copy_unbuffered(mut from: impl Read, mut to: impl Write) -> io::Result<()> {
    let mut buffer = vec![0; 64 * 1024];
    while let length @ 1.. = from.read(&mut buffer)? {
        to.write_all(&buffer[..length])?;
        to.flush()?;
    }
    Ok(())
}

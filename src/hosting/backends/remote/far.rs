//! `playground hosted remote`: carries out one request on a `local` tenant of this machine.
//!
//! Whoever can run this is the operator here. There is no database: the near side authenticates.

use std::io::{self, BufRead, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::process::{ExitCode, Stdio};
use std::thread;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde::Serialize;

use super::wire::{Order, Request, Terms, write_reply};
use crate::hosting::backends::local::Local;
use crate::hosting::backends::{Backend, BackendError, Hosted, PileFate, lifecycle};
use crate::hosting::tenants::{
    Folder, Hosting, HostingError, Program, Record, Stage, shell_status,
};
use crate::sandbox::volume;
use crate::state::State;

const MOST_TERMS: u64 = 4 << 20;
/// How long a worker has to end after its input has.
const GRACE: Duration = Duration::from_secs(2);

/// A failure goes to the near side as a reply, or as stderr where stdout is a command's.
pub(crate) fn answer(state: &State, request: &str) -> Result<ExitCode, BackendError> {
    let Request { site, name, id, order } = Request::parse(request).map_err(BackendError::Link)?;
    let hosting = far_hosting(state, site.as_str())?;
    let folder = hosting.folder(&name);
    let load = || Hosted::load(&hosting, &name, None);
    let update = || reply(None::<()>).and_then(|()| install(&hosting, &folder, id.as_deref()));
    // To every order but the one that moves them, another tenant's files are absent.
    let is_anothers = folder.record()?.is_some_and(|record| record.id != id);
    let done = match order {
        Order::Provision => provision(&hosting, &folder, id.as_deref()).and_then(reply),
        Order::Worker(_) | Order::Attach(_) if is_anothers => {
            return Err(BackendError::Gone(name.clone()));
        }
        Order::Status | Order::Tidy if is_anothers => reply(false),
        Order::Retire | Order::Remove if is_anothers => reply(()),
        Order::Worker(command) => {
            return run_worker(Local.worker(&load()?, &command)?).map_err(BackendError::Link);
        }
        Order::Attach(command) => {
            return Err(BackendError::Link(Local.attach(&load()?, &command)?.exec()));
        }
        Order::Update => update().and_then(|_| reply(())),
        Order::Connect => update().and_then(|tenant| {
            let link = Local.connect(&tenant)?;
            reply(())?;
            relay(link).map_err(BackendError::Link)
        }),
        Order::Status => Local.is_live(&folder).and_then(reply),
        Order::Tidy => Local.tidy(&folder).and_then(reply),
        Order::Retire => retire(&hosting, &folder),
        Order::Remove => remove(&hosting, &folder).and_then(reply),
    };
    let Err(error) = done else { return Ok(ExitCode::SUCCESS) };
    write_reply(io::stdout(), Err::<(), _>(error.to_string())).map_err(BackendError::Link)?;
    Ok(ExitCode::FAILURE)
}

/// Where this machine keeps the tenants of one near side.
pub(in crate::hosting::backends) fn far_hosting(
    state: &State,
    site: &str,
) -> Result<Hosting, HostingError> {
    Hosting::open_for(state.path(), Some(site))
}

fn reply(value: impl Serialize) -> Result<(), BackendError> {
    write_reply(io::stdout(), Ok(value)).map_err(BackendError::Link)
}

/// Only this makes a tenant, so a link that races with `destroy` brings none back.
fn provision(hosting: &Hosting, folder: &Folder, id: Option<&str>) -> Result<(), BackendError> {
    let lock = hosting.lock()?;
    let is_in_the_way = match folder.record()? {
        Some(record) => record.id.as_deref() != id,
        // These are made after the record, so they are left from a removal that was cut short.
        None => folder.has_own_folders(),
    };
    let mut moved = None;
    if is_in_the_way {
        mark(folder, Stage::Destroying)?;
        folder.end_processes()?;
        volume::refuse_if_any(hosting.state(), folder.name().as_str())?;
        hosting.pile(folder.name()).release()?;
        moved = Some(hosting.set_aside(folder, &lock)?);
    }
    if folder.record()?.is_none() {
        let (id, uid) = (id.map(str::to_owned), hosting.fresh_uid(&lock)?);
        folder.write_record(&Record { id, uid, ..Record::LOCAL }, &lock)?;
    }
    drop(lock);
    reply(moved.map(|place| place.display().to_string()))?;
    install(hosting, folder, id).map(drop)
}

/// Takes the terms, and the pile if there is none.
fn install(hosting: &Hosting, folder: &Folder, id: Option<&str>) -> Result<Hosted, BackendError> {
    let mut line = String::new();
    let terms: Terms = (io::stdin().lock().take(MOST_TERMS).read_line(&mut line))
        .and_then(|_| Ok(serde_json::from_str(&line)?))
        .map_err(BackendError::Link)?;
    {
        // A link waits only for its own tenant: removing another may take minutes.
        let gone = || BackendError::Gone(folder.name().clone());
        let lock = folder.exists().then(|| folder.lock()).ok_or_else(gone)??;
        let is_ours = |it: &Record| it.stage == Stage::Serving && it.id.as_deref() == id;
        let record = folder.record()?.filter(is_ours).ok_or_else(gone)?;
        let policy = Some(folder.write_terms(&terms.policy, &terms.credentials, &lock)?);
        folder.write_record(&Record { policy, ..record }, &lock)?;
        folder.make_own_folders(record.uid)?;
    }
    let pile = hosting.pile(folder.name());
    let wanted = terms.pile.filter(|_| pile.existing().is_none());
    reply(wanted.is_some())?;
    if let Some(length) = wanted {
        pile.adopt(io::stdin(), length)?;
    }
    Hosted::load(hosting, folder.name(), None)
}

fn mark(folder: &Folder, stage: Stage) -> Result<(), HostingError> {
    if folder.exists() { folder.mark(stage, &folder.lock()?) } else { Ok(()) }
}

/// Ends the tenant's processes for good.
fn stop(hosting: &Hosting, folder: &Folder) -> Result<(), BackendError> {
    mark(folder, Stage::Destroying)?;
    Local.destroy(hosting, folder, PileFate::KEEP)
}

fn retire(hosting: &Hosting, folder: &Folder) -> Result<(), BackendError> {
    stop(hosting, folder)?;
    let pile = hosting.pile(folder.name()).open()?;
    reply(pile.as_ref().map(io::Take::limit))?;
    pile.map_or(Ok(()), |pile| carry(pile, io::stdout()).map_err(BackendError::Link))
}

fn remove(hosting: &Hosting, folder: &Folder) -> Result<(), BackendError> {
    let lock = hosting.lock()?;
    mark(folder, Stage::Purging)?;
    Local.destroy(hosting, folder, PileFate::Purge)?;
    lifecycle::remove_folder(hosting, folder, &lock)
}

/// Until the provider closes the link, which it does once our input has ended and all is answered.
fn relay(link: UnixStream) -> io::Result<()> {
    let inward = link.try_clone()?;
    thread::Builder::new()
        .spawn(move || (carry(io::stdin(), &inward), inward.shutdown(Shutdown::Write)))?;
    carry(link, io::stdout())
}

/// The supervisor's kill reaches only its own end of the route, so it is repeated here.
fn run_worker(program: Program) -> io::Result<ExitCode> {
    let (its_stdin, input) = io::pipe()?;
    let mut worker = program.spawn(its_stdin.into(), Stdio::inherit(), Stdio::inherit())?;
    let pid = Pid::from_child(&worker);
    thread::Builder::new().spawn(move || {
        let _ = carry(io::stdin(), input);
        thread::sleep(GRACE);
        kill_process(pid, Signal::KILL)
    })?;
    Ok(shell_status(worker.wait()?).into())
}

/// `io::copy`, but with nothing held back in a buffer.
fn carry(mut from: impl Read, mut to: impl Write) -> io::Result<()> {
    let mut buffer = vec![0; 64 * 1024];
    while let length @ 1.. = from.read(&mut buffer)? {
        to.write_all(&buffer[..length])?;
        to.flush()?;
    }
    Ok(())
}

//! Tenants on another machine, where each is a `local` tenant of the playground installed there.
//!
//! A backend supplies a [`Route`] to `playground hosted remote` on that machine, and the functions
//! here do the rest. The near side keeps the tokens and the policy. The far side keeps the files,
//! and the pile until the tenant is destroyed.

mod call;
mod deadline;
mod far;
mod wire;

use std::ffi::OsString;
use std::io::{self, ErrorKind, IsTerminal, Read};
use std::os::unix::net::UnixStream;

pub(crate) use far::answer;
#[cfg(feature = "kubernetes")]
pub(super) use far::far_hosting;

use self::call::Call;
use self::wire::{Order, Request, Terms};
use super::{BackendError, FetchBounds, Hosted, PileFate};
use crate::hosting::tenants::{Folder, Hosting, HostingError, Program, one_line};

/// The way to one far side.
pub(super) trait Route {
    /// A program whose stdio leads to `playground hosted remote REQUEST` there. `request` holds only
    /// letters, digits, `-` and `_`, and starts with a letter.
    fn program(&self, request: &str, terminal: bool) -> Program;

    /// Keeps our tenants apart from those of others who use the same machine.
    fn site(&self) -> &str;

    /// Keeps the tenant apart from earlier ones of its name, unless the route itself does.
    fn id_of(&self, folder: &Folder) -> Result<Option<String>, HostingError>;

    /// For messages.
    fn label(&self) -> String;
}

pub(super) fn provision(route: &dyn Route, tenant: &Hosted) -> Result<(), BackendError> {
    // Otherwise the seed is the gateway's to choose, at the first start.
    let with_pile = tenant.record.policy.is_some();
    install(route, tenant, Order::Provision, with_pile).map(drop)
}

pub(super) fn connect(route: &dyn Route, tenant: &Hosted) -> Result<UnixStream, BackendError> {
    install(route, tenant, Order::Connect, true)?.into_link()
}

pub(super) fn worker(
    route: &dyn Route,
    tenant: &Hosted,
    command: &[String],
) -> Result<Program, BackendError> {
    run(route, tenant, Order::Worker(command.to_vec()), false)
}

pub(super) fn attach(
    route: &dyn Route,
    tenant: &Hosted,
    command: &[OsString],
) -> Result<Program, BackendError> {
    let terminal = io::stdin().is_terminal() && io::stdout().is_terminal();
    run(route, tenant, Order::Attach(command.to_vec()), terminal)
}

pub(super) fn is_live(route: &dyn Route, folder: &Folder) -> Result<bool, BackendError> {
    Call::start(route, folder, Order::Status)?.reply()
}

pub(super) fn tidy(route: &dyn Route, folder: &Folder) -> Result<bool, BackendError> {
    Call::start(route, folder, Order::Tidy)?.reply()
}

/// The far side removes nothing until the pile is on our disk.
pub(super) fn destroy(
    route: &dyn Route,
    hosting: &Hosting,
    folder: &Folder,
    fate: PileFate,
) -> Result<(), BackendError> {
    match fate {
        PileFate::Purge => hosting.pile(folder.name()).purge()?,
        PileFate::Keep(bounds) => fetch_pile(route, hosting, folder, bounds)?,
    }
    Call::start(route, folder, Order::Remove)?.reply()
}

/// Our copy is replaced by the whole pile, or not at all.
fn fetch_pile(
    route: &dyn Route,
    hosting: &Hosting,
    folder: &Folder,
    FetchBounds { bytes: most, time }: FetchBounds,
) -> Result<(), BackendError> {
    let mut call = Call::start(route, folder, Order::Retire)?;
    let Some(length) = call.reply()? else { return Ok(()) };
    if length > most {
        return Err(BackendError::PileTooBig { place: route.label(), length, most });
    }
    let filled = hosting.pile(folder.name()).fill(call.input_within(time), length);
    filled.map_err(|error| match &error {
        HostingError::Io { cause, .. } => match cause.kind() {
            ErrorKind::TimedOut => BackendError::PileTooSlow { place: route.label(), time },
            ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset => call.broken(cause),
            _ => error.into(),
        },
        _ => error.into(),
    })
}

/// A command has the route's stdio to itself, so the terms go ahead in a call of their own.
fn run(
    route: &dyn Route,
    tenant: &Hosted,
    order: Order,
    terminal: bool,
) -> Result<Program, BackendError> {
    install(route, tenant, Order::Update, true)?;
    Ok(route.program(&Request::word(route, &tenant.folder, order)?, terminal))
}

/// Sends the terms, and the pile if the far side has none, and waits until `order` is carried out.
fn install(
    route: &dyn Route,
    tenant: &Hosted,
    order: Order,
    with_pile: bool,
) -> Result<Call, BackendError> {
    let pile = tenant.hosting.pile(tenant.folder.name());
    if with_pile {
        pile.create(tenant.policy.tenant.pile_seed.as_deref())?;
    }
    let pile = pile.open()?;
    let terms = Terms::of(&tenant.policy, pile.as_ref().map(io::Take::limit));

    let mut call = Call::start(route, &tenant.folder, order)?;
    if let Some(place) = call.reply::<Option<String>>()? {
        let (name, host, place) = (tenant.folder.name(), route.label(), one_line(&place));
        tracing::warn!("an earlier tenant `{name}` left files on {host}; they are now in {place}");
    }
    call.send(format!("{}\n", serde_json::json!(terms)).as_bytes())?;
    if let (true, Some(mut pile)) = (call.reply()?, pile) {
        call.send(pile.by_ref())?;
    }
    call.reply::<()>()?;
    Ok(call)
}

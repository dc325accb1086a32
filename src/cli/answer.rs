//! `playground allow` and `playground deny`.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use serde_json::json;

use super::common::Common;
use crate::approval::{RequestId, Status, Stored};
use crate::audit::Event;
use crate::files::shown;
use crate::state::State;

#[derive(clap::Args)]
pub(super) struct Args {
    /// The request, as `playground requests` lists it
    id: RequestId,
    /// Answer only if it is a request of the roots that hold this directory
    #[arg(long = "root", value_name = "DIR")]
    roots: Vec<PathBuf>,
}

pub(super) fn run(args: Args, answer: Status, common: &Common) -> anyhow::Result<ExitCode> {
    let Args { id, roots } = args;
    let (state, policy) = (State::open(common.state().as_deref())?, common.load_policy()?);
    let mut dirs = Vec::new();
    if !roots.is_empty() {
        dirs.extend(crate::root::open(&roots, &policy)?.paths().map(PathBuf::from));
    }
    let found = Stored::all(&state, |request| request.id == id)?.pop();
    let stored = found.filter(|stored| stored.is_for(&dirs)).with_context(|| {
        format!("there is no request {id}; a newer one may have replaced it, so see `playground requests`")
    })?;
    let (audit, path) = (state.audit_log(&policy)?, stored.details.change.path.clone());
    let (action, outcome) = if answer == Status::Allowed {
        stored.allow()?;
        ("request_allowed", "Wrote")
    } else {
        ensure!(stored.request.status != Status::Allowed, "request {id} has been allowed already");
        stored.deny()?;
        ("request_denied", "Dropped the change to")
    };
    audit.record(Event::Change {
        action,
        subject: &format!("{id} {}", path.display()),
        rule: None,
    });
    let mut out = std::io::stdout();
    match common.json {
        true => writeln!(out, "{:#}", json!({ "id": id.to_string(), "state": answer.as_str() }))?,
        false => writeln!(out, "{outcome} {}.", shown(&path))?,
    }
    Ok(ExitCode::SUCCESS)
}

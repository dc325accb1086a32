//! `playground requests`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::json;

use super::common::Common;
use super::patch;
use crate::approval::{Status, Stored};
use crate::files::{shown, timestamp};
use crate::root::RootError;
use crate::state::State;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  playground requests
  playground requests --root ~/project --json

`playground allow ID` and `playground deny ID` answer one.")]
pub(super) struct Args {
    /// A directory in the roots whose requests to list [default: as for `mcp`]
    #[arg(long = "root", value_name = "DIR")]
    roots: Vec<PathBuf>,
}

pub(super) fn run(Args { roots }: Args, common: &Common) -> anyhow::Result<ExitCode> {
    let state = State::open(common.state().as_deref())?;
    let dirs: Vec<PathBuf> = match crate::root::open(&roots, &common.load_policy()?) {
        Ok(root) => root.paths().map(Into::into).collect(),
        // The home directory is nobody's project, so there all are meant.
        Err(RootError::TooBroad { .. }) => Vec::new(),
        Err(error) => return Err(error.into()),
    };
    let mut waiting = Stored::all(&state, |request| request.status == Status::Waiting)?;
    let in_all = waiting.len();
    waiting.retain(|stored| stored.is_for(&dirs));

    let mut out = io::stdout().lock();
    if common.json {
        writeln!(
            out,
            "{:#}",
            json!({ "requests": waiting.iter().map(as_json).collect::<Vec<_>>() })
        )?;
        return Ok(ExitCode::SUCCESS);
    }
    let command = state.command();
    for Stored { request, details, .. } in &waiting {
        let (id, change) = (request.id, &details.change);
        writeln!(out, "{id}  change  {}", shown(&change.path))?;
        writeln!(out, "At {}, during: {}", timestamp(details.time), shown(&details.command))?;
        patch::write_escaped(&mut out, &change.diff())?;
        writeln!(out, "To apply it: {command} allow {id}\nTo drop it:  {command} deny {id}\n")?;
    }
    if waiting.is_empty() {
        let place = dirs.first().map_or("any root".into(), shown);
        writeln!(out, "Nothing waits for {place}, in the state {}.", shown(state.path()))?;
    }
    if let others @ 1.. = in_all - waiting.len() {
        writeln!(out, "Waiting for other roots: {others}. Name one with --root.")?;
    }
    Ok(ExitCode::SUCCESS)
}

fn as_json(Stored { request, details, .. }: &Stored) -> serde_json::Value {
    json!({
        "id": request.id.to_string(),
        "kind": "change",
        "subject": details.subject().to_string_lossy(),
        "path": details.change.path.to_string_lossy(),
        "command": details.command,
        "time": timestamp(details.time),
        "diff": details.change.diff(),
    })
}

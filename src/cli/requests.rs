//! `playground requests`.

use std::io::{self, Write};
use std::process::ExitCode;

use serde_json::json;

use super::common::Common;
use super::scope::ScopeFlags;
use super::{request_text, watch};
use crate::approval::{Status, Stored};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  playground requests
  playground requests --watch
  playground requests --root ~/project --json
  playground requests --tenant alice

`playground allow ID` and `playground deny ID` answer one.")]
pub(super) struct Args {
    /// Prompt for each as it comes. Meanwhile, connections and file tools wait for your answer
    #[arg(long)]
    watch: bool,
    #[command(flatten)]
    scope: ScopeFlags,
}

pub(super) fn run(args: Args, common: &Common) -> anyhow::Result<ExitCode> {
    let scope = args.scope.open(common)?;
    let dirs = scope.dirs()?;
    if args.watch {
        match watch::run(&scope, &dirs, common.json)? {}
    }
    let mut waiting = Stored::all(&scope.state, |request| request.status == Status::Waiting)?;
    let others = waiting.iter().filter(|stored| !stored.is_for(&dirs)).count();
    waiting.retain(|stored| scope.has(stored, &dirs));

    let mut out = io::stdout().lock();
    if common.json {
        let requests: Vec<_> = waiting.iter().map(request_text::as_json).collect();
        writeln!(out, "{:#}", json!({ "requests": requests }))?;
        return Ok(ExitCode::SUCCESS);
    }
    for stored in &waiting {
        request_text::write(&mut out, &scope, stored)?;
        request_text::write_commands(&mut out, &scope, stored)?;
    }
    if waiting.is_empty() {
        writeln!(out, "Nothing waits for {}.", scope.place(&dirs))?;
    }
    if others > 0 {
        writeln!(out, "Waiting for other roots: {others}. Name one with --root.")?;
    }
    Ok(ExitCode::SUCCESS)
}

//! `playground grants`.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::ensure;
use serde_json::json;

use super::answer::IdOrHost;
use super::common::Common;
use super::scope::ScopeFlags;
use crate::approval::{Answer, AnswerFile, HostAnswer};
use crate::audit::Event;
use crate::files::timestamp;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  playground grants
  playground grants --revoke example.org

`playground allow HOST --always` and `playground deny HOST --always` make them.")]
pub(super) struct Args {
    /// Take back this answer, or all for this host. Running sessions lose the host too
    #[arg(long, value_name = "ID_OR_HOST")]
    revoke: Option<IdOrHost>,
    #[command(flatten)]
    scope: ScopeFlags,
}

pub(super) fn run(Args { revoke, scope }: Args, common: &Common) -> anyhow::Result<ExitCode> {
    let scope = scope.open(common)?;
    let dirs = match revoke {
        Some(IdOrHost::Id(_)) => scope.dirs_for_an_id()?,
        _ => scope.dirs()?,
    };
    let mut found = Vec::new();
    for file in AnswerFile::all(&scope.state, &dirs)? {
        let audit = revoke.as_ref().map(|_| scope.audit(&file.roots())).transpose()?;
        let answers = match &revoke {
            Some(what) => HostAnswer::revoke(&scope.state, &file, |it| is_named(it, what))?,
            None => file.answers()?.into_iter().filter(Answer::is_lasting).collect(),
        };
        for answer in answers {
            let (action, subject) = ("grant_revoked", &format!("{} {}", answer.id, answer.host));
            audit.iter().for_each(|log| log.record(Event::Change { action, subject, rule: None }));
            found.push((answer, file.roots()));
        }
    }
    ensure!(
        revoke.is_none() || !found.is_empty(),
        "no stored answer for {} has that id or host; `playground grants` lists them, and `playground deny HOST` closes a host that a dialog or a wildcard has opened",
        scope.listed(&dirs),
    );

    let mut out = io::stdout().lock();
    if common.json {
        let all = found.iter().map(|(Answer { id, host, state, time, .. }, roots)| {
            let roots: Vec<_> = roots.iter().map(|it| it.to_string_lossy()).collect();
            let time = timestamp(*time);
            json!({ "id": id, "kind": "host", "subject": host, "state": state, "time": time, "roots": roots })
        });
        let key = if revoke.is_some() { "revoked" } else { "grants" };
        writeln!(out, "{:#}", json!({ key: all.collect::<Vec<_>>() }))?;
        return Ok(ExitCode::SUCCESS);
    }
    let prefix = if revoke.is_some() { "Revoked: " } else { "" };
    for (Answer { id, host, state, time, .. }, roots) in &found {
        let (state, time) = (state.as_str(), timestamp(*time));
        writeln!(
            out,
            "{prefix}{id}  {state:7}  {host}  since {time}, for {}",
            scope.listed(roots)
        )?;
    }
    if found.is_empty() {
        writeln!(out, "There is no lasting answer for {}.", scope.listed(&dirs))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// A host without a port means every port, since taking back too little is the worse mistake.
fn is_named(answer: &Answer, what: &IdOrHost) -> bool {
    match what {
        IdOrHost::Id(id) => answer.id == *id,
        IdOrHost::Host(host) => {
            format!("{host}:*").parse().as_ref().unwrap_or(host).covers(&answer.host)
        }
    }
}

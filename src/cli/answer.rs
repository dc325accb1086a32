//! `playground allow` and `playground deny`.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::str::FromStr;

use anyhow::{Context, bail, ensure};
use serde_json::{Value, json};

use super::common::Common;
use super::scope::{Scope, ScopeFlags};
use crate::approval::{
    AnswerFile, Change, HostAnswer, Request, RequestId, RequestKind, Status, Stored, Wanted,
    visible,
};
use crate::audit::Event;
use crate::draft::{DraftName, Drafts};
use crate::policy::hosts::{HostError, HostPattern, Target};

#[derive(clap::Args)]
pub(super) struct Args {
    /// A request, as `playground requests` lists it, or a host, as in `network.allow`
    #[arg(value_name = "ID_OR_HOST")]
    what: IdOrHost,
    /// For a host: keep the answer for later runs on these roots, until `grants --revoke`
    #[arg(long)]
    always: bool,
    #[command(flatten)]
    scope: ScopeFlags,
}

#[derive(Clone)]
pub(super) enum IdOrHost {
    Id(RequestId),
    Host(HostPattern),
}

/// What an answer has done, in both forms.
pub(super) struct Answered {
    pub(super) text: String,
    json: Value,
}

impl FromStr for IdOrHost {
    type Err = HostError;

    fn from_str(text: &str) -> Result<Self, HostError> {
        text.parse().map(Self::Id).or_else(|_| text.parse().map(Self::Host))
    }
}

pub(super) fn run(args: Args, answer: Status, common: &Common) -> anyhow::Result<ExitCode> {
    let (always, scope) = (args.always, args.scope.open(common)?);
    let answered = match args.what {
        IdOrHost::Id(id) => {
            let dirs = scope.dirs_for_an_id()?;
            let found = Stored::all(&scope.state, |request| request.id == id)?.pop();
            let stored = found.filter(|stored| scope.has(stored, &dirs)).with_context(|| {
                format!("there is no request {id}; a newer one may have replaced it, so see `playground requests`")
            })?;
            let allow = |change: &Change| match closed_draft(&scope, &stored)? {
                Some(name) => allow_in_draft(common, &name, &stored, change),
                None => Ok(stored.allow(change)?),
            };
            answer_with(&scope, &stored, answer, always, allow)?
        }
        IdOrHost::Host(host) => {
            to_host(&scope, HostAnswer { host, state: answer, always, request: None })?
        }
    };
    let mut out = std::io::stdout();
    match common.json {
        true => writeln!(out, "{:#}", answered.json)?,
        false => writeln!(out, "{}", answered.text)?,
    }
    Ok(ExitCode::SUCCESS)
}

/// For a command that goes on afterwards, and so can't move into a draft.
pub(super) fn to_request(
    scope: &Scope,
    stored: &Stored,
    answer: Status,
    always: bool,
) -> anyhow::Result<Answered> {
    answer_with(scope, stored, answer, always, |change| {
        let allow = scope.command(format_args!("allow {}", stored.request.id));
        ensure!(closed_draft(scope, stored)?.is_none(), "its draft isn't open, so use `{allow}`");
        Ok(stored.allow(change)?)
    })
}

/// The draft of `stored`, if it has one that no provider has open.
fn closed_draft(scope: &Scope, stored: &Stored) -> anyhow::Result<Option<DraftName>> {
    let Some(name) = &stored.draft else { return Ok(None) };
    let name: DraftName = name.parse()?;
    let draft = Drafts::of(&scope.state, &stored.details.roots())?.open(&name)?;
    Ok((!draft.is_in_use()).then_some(name))
}

/// This process has the draft in place of the roots from then on.
fn allow_in_draft(
    common: &Common,
    name: &DraftName,
    stored: &Stored,
    change: &Change,
) -> anyhow::Result<()> {
    let (roots, state) = (stored.details.roots(), common.state());
    let _open = common.setup_without_sessions(&roots)?.in_draft(name, &roots, state.as_deref())?;
    Ok(stored.allow_here(change)?)
}

fn answer_with(
    scope: &Scope,
    stored: &Stored,
    answer: Status,
    always: bool,
    allow: impl FnOnce(&Change) -> anyhow::Result<()>,
) -> anyhow::Result<Answered> {
    let Request { id, status, .. } = stored.request;
    let change = match &stored.details.wanted {
        Wanted::Change(change) => change,
        Wanted::Host(target) => {
            ensure!(
                status == Status::Waiting,
                "request {id} has been {} already, and the first answer counts; to give a new one, name the host {target} in place of the id",
                status.as_str(),
            );
            let (host, request) = (target.to_string().parse()?, Some(stored.request));
            let answer = HostAnswer { host, state: answer, always, request };
            return give(scope, &answer, &stored.details.roots());
        }
    };
    let audit = scope.audit(&stored.details.roots())?;
    let outcome = if answer == Status::Allowed {
        ensure!(
            !always,
            "--always is for hosts: a change is allowed only for the bytes that were shown, and files.unprotect lifts a protection for good"
        );
        allow(change)?;
        "Wrote"
    } else {
        ensure!(status != Status::Allowed, "request {id} has been allowed already");
        stored.deny()?;
        "Dropped the change to"
    };
    let (action, path) = (answer.action(), stored.details.wanted.to_string());
    audit.record(Event::Change { action, subject: &format!("{id} {path}"), rule: None });
    let place = stored.draft.as_ref().map(|it| format!(", in the draft {}", visible(it)));
    Ok(Answered {
        text: format!("{outcome} {}{}.", visible(&path), place.unwrap_or_default()),
        json: json!({ "id": id, "state": answer, "kind": "change", "subject": stored.details.subject() }),
    })
}

/// It is for the roots where that host is waited for; else for those that are being served; else
/// for those of the current directory.
fn to_host(scope: &Scope, mut answer: HostAnswer) -> anyhow::Result<Answered> {
    let dirs = scope.dirs()?;
    let waits = |it: &Request| it.kind == RequestKind::Host && it.status == Status::Waiting;
    let mut waiting: Vec<(Target, Vec<PathBuf>)> = Vec::new();
    for stored in Stored::all(&scope.state, waits)?.iter().filter(|it| it.is_for(&dirs)) {
        if let Wanted::Host(target) = &stored.details.wanted {
            waiting.push((target.clone(), stored.details.roots()));
        }
    }
    if let Some(target) = on_another_port(&answer.host, &waiting)? {
        answer.host = target.to_string().parse()?;
    }
    waiting.retain(|(target, _)| answer.host.matches(target));
    let mut lists: Vec<_> = waiting.into_iter().map(|(_, roots)| roots).collect();
    if lists.is_empty() {
        for roots in AnswerFile::all(&scope.state, &dirs)?.iter().map(AnswerFile::roots) {
            lists.extend(answer.concerns(&scope.state, &roots)?.then_some(roots));
        }
    }
    lists.sort();
    lists.dedup();
    match &lists[..] {
        [roots] => give(scope, &answer, roots),
        [] => give(scope, &answer, &scope.roots()?),
        _ if lists.contains(&dirs) => give(scope, &answer, &dirs),
        _ => {
            let lists: Vec<_> = lists.iter().map(|roots| scope.listed(roots)).collect();
            bail!("that could be for {}; name the roots with --root", lists.join(", or for "))
        }
    }
}

/// A bare name stands for ports 80 and 443, unless its only request is for another.
fn on_another_port<'a>(
    host: &HostPattern,
    waiting: &'a [(Target, Vec<PathBuf>)],
) -> anyhow::Result<Option<&'a Target>> {
    let targets = waiting.iter().map(|(target, _)| target);
    let same: Vec<_> = targets.filter(|it| it.host.to_string() == host.to_string()).collect();
    if same.iter().any(|it| host.matches(it)) {
        return Ok(None);
    }
    let is_one = same.iter().all(|it| *it == same[0]);
    ensure!(is_one, "requests wait for several ports of {host}; name one, as HOST:PORT");
    Ok(same.first().copied())
}

fn give(scope: &Scope, answer: &HostAnswer, roots: &[PathBuf]) -> anyhow::Result<Answered> {
    let (audit, HostAnswer { host, state, always, .. }) = (scope.audit(roots)?, answer);
    let id = answer.give(&scope.state, roots)?;
    let (action, subject) = (state.action(), &format!("{id} {host}"));
    audit.record(Event::Change { action, subject, rule: always.then_some("always") });
    let verb = if answer.state == Status::Allowed { "Allowed" } else { "Denied" };
    let lasting = match always {
        true => "under any policy whose network.ask covers it. `grants --revoke` takes that back",
        false => "while the playground that runs there lasts",
    };
    Ok(Answered {
        text: format!("{verb} {host} for {}, {lasting}.", scope.listed(roots)),
        json: json!({ "id": id, "state": state, "kind": "host", "subject": host, "always": always }),
    })
}

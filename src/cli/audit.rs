//! `playground audit`.

use std::collections::VecDeque;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::SystemTime;

use anyhow::{Context, ensure};
use serde_json::{Value, json};

use super::{Common, say};
use crate::audit::storage;
use crate::audit::storage::{Chain, Owner, Verdict};
use crate::audit::{Record, RootsByProcess};
use crate::files::shown;
use crate::root::RealPath;
use crate::state::State;

const EXAMPLES: &str = "\
Examples:
  playground audit show --event refusal --since 1h
  playground audit show --root . --grep .env --json
  playground audit verify --head HASH";

const EVENTS: [&str; 9] =
    ["start", "call", "command", "exit", "files", "refusal", "connection", "gateway", "change"];

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    #[command(subcommand)]
    action: Action,
    /// Only this tenant
    #[arg(long, global = true, value_name = "NAME")]
    tenant: Option<String>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print the records that pass every filter, oldest first
    #[command(after_help = "\
Examples:
  playground audit show --event refusal --since 1h
  playground audit show --tenant team-a --tool exec -n 20 --json
  playground audit show --all-tenants --credential alice")]
    Show(AuditFilter),
    /// Name the first altered record, or print the head hash to keep elsewhere
    #[command(after_help = "\
Examples:
  playground audit verify
  playground audit verify --head HASH

The exit status is 0 if every log is intact, and one holds the given head.")]
    Verify {
        /// A head hash from an earlier check, which must still be in the log
        #[arg(long, value_name = "HASH")]
        head: Option<blake3::Hash>,
    },
}

#[derive(clap::Args)]
struct AuditFilter {
    /// Only records of servers that were granted this directory, or one above it
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
    /// Every tenant's own log too
    #[arg(long, visible_alias = "all")]
    all_tenants: bool,
    /// Only what was done with the credential of this label or id
    #[arg(long, value_name = "ID_OR_LABEL")]
    credential: Option<String>,
    /// Only events of these kinds
    #[arg(long, value_name = "KIND", value_delimiter = ',', value_parser = EVENTS)]
    event: Vec<String>,
    /// Only calls of this tool
    #[arg(long, value_name = "NAME")]
    tool: Option<String>,
    /// Only refusals with this reason, such as outside_playground
    #[arg(long)]
    reason: Option<String>,
    /// Only this session's commands
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    /// Only records with this text in a field
    #[arg(long, value_name = "TEXT")]
    grep: Option<String>,
    /// From this long ago (2h), or from this time in UTC (2030-01-31, 2030-01-31T08:00:00Z)
    #[arg(long, value_name = "WHEN", value_parser = parse_time)]
    since: Option<SystemTime>,
    /// Up to this long ago, or this time
    #[arg(long, value_name = "WHEN", value_parser = parse_time)]
    until: Option<SystemTime>,
    /// Only the last N of them
    #[arg(long, short = 'n', value_name = "N", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    last: Option<u32>,
}

impl AuditFilter {
    fn admits(&self, record: &Record, tenant: &Option<String>) -> bool {
        let fields = [
            ("tool", &self.tool),
            ("reason", &self.reason),
            ("session", &self.session),
            ("tenant", tenant),
        ];
        let is = |field, wanted: &String| record.text(field) == Some(wanted);
        fields.iter().all(|(field, wanted)| wanted.as_ref().is_none_or(|it| is(field, it)))
            && (self.event.is_empty() || self.event.iter().any(|kind| is("event", kind)))
            && self
                .credential
                .as_ref()
                .is_none_or(|it| is("credential", it) || is("credential_id", it))
            && self.grep.as_ref().is_none_or(|text| record.mentions(text))
            && self.since.is_none_or(|since| record.time() >= Some(since))
            && self.until.is_none_or(|until| record.time() <= Some(until))
    }
}

pub(super) fn parse_time(text: &str) -> Result<SystemTime, &'static str> {
    let ago = humantime::parse_duration(text).ok();
    ago.and_then(|ago| SystemTime::now().checked_sub(ago))
        .or_else(|| humantime::parse_rfc3339_weak(text).ok())
        .or_else(|| humantime::parse_rfc3339(&format!("{text}T00:00:00Z")).ok())
        .ok_or("write a length of time such as 2h, a date, or a time such as 2030-01-31T08:00:00Z")
}

pub(super) fn run(Args { action, tenant }: Args, common: &Common) -> anyhow::Result<ExitCode> {
    let state = State::locate(common.state().as_deref())?;
    let unreadable = || format!("can't read the audit log in {}", state.display());
    let mut chains = storage::chains(&state).with_context(unreadable)?;
    let wanted = tenant.clone().map(Owner::Tenant);
    if let Some(name) = &tenant {
        require_tenant(&state, name, &chains)?;
    }
    let covers_all = !matches!(&action, Action::Show(filter) if !filter.all_tenants);
    for name in storage::tenants_elsewhere(&state).with_context(unreadable)? {
        if tenant.as_ref().map_or(covers_all, |wanted| *wanted == name) {
            say(format_args!(
                "The provider of {} keeps its log on another machine. It is not read.",
                shown(&name)
            ));
        }
    }
    match action {
        Action::Show(filter) => {
            // The shared logs speak of every tenant; a tenant's own is read only on request.
            let is_wanted = |owner: &Owner| wanted.as_ref().map_or(covers_all, |it| it == owner);
            chains.retain(|it| !matches!(it.owner, Owner::Tenant(_)) || is_wanted(&it.owner));
            let folder = filter.root.as_deref().map(std::path::absolute).transpose()?;
            let folder = folder.map(|folder| RealPath::of(&folder).real);
            match show(&chains, &filter, folder.as_deref(), &tenant, common.json) {
                Ok(0) if chains.is_empty() => {
                    say(format_args!("There is no audit log in {} yet.", state.display()));
                }
                Ok(0) => {
                    let of = folder.map(|it| format!(" of a root at or above {}", shown(&it)));
                    let (of, state) = (of.unwrap_or_default(), state.display());
                    say(format_args!("The audit log in {state} has no such record{of}."));
                }
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
                outcome => _ = outcome.with_context(unreadable)?,
            }
            Ok(ExitCode::SUCCESS)
        }
        Action::Verify { head } => {
            chains.retain(|chain| wanted.as_ref().is_none_or(|wanted| *wanted == chain.owner));
            chains.retain(|chain| !chain.is_empty());
            ensure!(!chains.is_empty(), "there are no such audit records in {}", state.display());
            verify(&chains, head, common.json)
        }
    }
}

/// A tenant that has been destroyed is known for as long as a log speaks of it.
fn require_tenant(state: &Path, name: &str, chains: &[Chain]) -> anyhow::Result<()> {
    let owner = Owner::Tenant(name.to_owned());
    if storage::is_tenant_here(state, name).is_some() || chains.iter().any(|it| it.owner == owner) {
        return Ok(());
    }
    let shared = chains.iter().take_while(|it| !matches!(it.owner, Owner::Tenant(_))).count();
    let mut records = storage::merge(&chains[..shared], None)?.map_while(Result::ok);
    ensure!(
        records.any(|record| record.text("tenant") == Some(name)),
        "there is no tenant `{}`, and no record of one; `playground user list` shows those that exist",
        name.escape_debug()
    );
    Ok(())
}

/// Gives the number of records that passed.
fn show(
    chains: &[Chain],
    filter: &AuditFilter,
    folder: Option<&Path>,
    tenant: &Option<String>,
    json: bool,
) -> io::Result<u64> {
    let (mut roots, mut count) = (RootsByProcess::default(), 0);
    let mut out = BufWriter::new(io::stdout().lock());
    let mut last = VecDeque::new();
    for record in storage::merge(chains, filter.since)? {
        let record = record?;
        let is_about =
            |folder: &Path| roots.of(&record).iter().any(|root| folder.starts_with(root));
        if !folder.is_none_or(is_about) || !filter.admits(&record, tenant) {
            continue;
        }
        count += 1;
        let line = if json { record.to_json() } else { record.to_string() };
        match filter.last {
            None => writeln!(out, "{line}")?,
            Some(most) => {
                if last.len() == most as usize {
                    last.pop_front();
                }
                last.push_back(line);
            }
        }
    }
    last.iter().try_for_each(|line| writeln!(out, "{line}"))?;
    out.flush().map(|()| count)
}

fn verify(chains: &[Chain], kept: Option<blake3::Hash>, json: bool) -> anyhow::Result<ExitCode> {
    let mut out = io::stdout().lock();
    let (mut intact, mut found, mut reports) = (true, false, Vec::new());
    for chain in chains {
        let verdict = chain.open().and_then(|dir| storage::verify(&dir, kept));
        intact &= matches!(verdict, Ok(Verdict::Intact { .. }));
        found |= matches!(verdict, Ok(Verdict::Intact { holds_kept: true, .. }));
        let (text, report) = describe(chain, verdict);
        if !json {
            writeln!(out, "{}: {text}", chain.name())?;
        }
        reports.push(report);
    }
    let found = kept.map(|_| found);
    let ok = intact && found != Some(false);
    if json {
        writeln!(out, "{:#}", json!({ "ok": ok, "head_found": found, "logs": reports }))?;
    } else if intact {
        out.write_all(match found {
            None => b"Keep a head elsewhere, and pass it with --head: a chain alone can't show a full rewrite.\n",
            Some(true) => b"The given head is in the log.\n",
            Some(false) => b"The given head is NOT in the log: it was rewritten, cut short or rotated away.\n",
        })?;
    }
    Ok(if ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn describe(chain: &Chain, verdict: io::Result<Verdict>) -> (String, Value) {
    let (text, mut report) = match verdict {
        Ok(Verdict::Intact { first, head, torn, .. }) => {
            let (last, head) = (head.seq, head.hash.to_string());
            let fragment = if torn { ", and an unfinished one follows" } else { "" };
            let text = format!("records {first} to {last} are intact{fragment}; head {head}");
            (
                text,
                json!({ "intact": true, "first": first, "last": last, "head": head, "unfinished": torn }),
            )
        }
        Ok(Verdict::Broken { seq, location, fault }) => {
            let (location, cause) =
                (chain.path().join(location).display().to_string(), fault.to_string());
            let text = format!("record {seq} was altered, at {location}: {cause}");
            (text, json!({ "intact": false, "record": seq, "place": location, "cause": cause }))
        }
        Err(error) => {
            let cause = format!("can't read {}: {error}", chain.path().display());
            (cause.clone(), json!({ "intact": false, "cause": cause }))
        }
    };
    report["log"] = json!(chain.name());
    (text, report)
}

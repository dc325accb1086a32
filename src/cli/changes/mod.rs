//! `playground changes`.

mod activity;
mod review;

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, anyhow};

use self::activity::Activity;
use self::review::Review;
use super::audit::parse_time;
use super::checkpoint::with_progress;
use super::tenant::{self, Entered};
use super::{Common, patch, roots};
use crate::approval::{Status, Stored};
use crate::audit::storage::{self, Chain, Owner};
use crate::checkpoint::{Checkpoints, Diff, DiffOptions, Folding, Reference};
use crate::files::{shown, timestamp};
use crate::provider::setup::Setup;
use crate::root::escape;
use crate::state::State;

/// Rows and columns, where the output is no terminal.
const USUAL_SCREEN: (usize, usize) = (40, 160);
/// For the lists and the patch. It holds the names of some 200,000 files.
const ROOM: usize = 128 << 20;
/// How far back the log is read if no checkpoint says how far.
const WITHOUT_A_START: Duration = Duration::from_hours(24);

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  playground changes
  playground changes --patch | less
  playground changes --since 2h --root ~/project --json

Files are compared with the checkpoint that `checkpoints.at_start` takes, as under the policy `ask`.")]
pub(super) struct Args {
    /// A directory that was granted, or one in it [default: the current one]
    #[arg(long = "root", value_name = "DIR")]
    roots: Vec<PathBuf>,
    /// What this tenant has done, in place of --root
    #[arg(long, value_name = "NAME", conflicts_with = "roots")]
    tenant: Option<String>,
    /// A checkpoint, an age (2h) or a time in UTC [default: the start of the latest work]
    #[arg(long, value_name = "WHEN")]
    since: Option<String>,
    /// Also show the lines that differ
    #[arg(long)]
    patch: bool,
    /// Show ignored files like any others
    #[arg(long)]
    ignored: bool,
}

pub(super) fn run(args: Args, common: &Common) -> anyhow::Result<ExitCode> {
    let Entered { setup, state, program } = match &args.tenant {
        Some(name) => tenant::enter(common, name)?,
        None => {
            let setup = common.setup_without_sessions(&common.find_roots_around(&args.roots)?)?;
            let state = State::open(common.state().as_deref())?;
            Entered { setup, program: state.command(), state }
        }
    };
    let mut chains = storage::chains(state.path())?;
    chains.retain(|chain| chain.owner == Owner::Operator);
    let store = setup.folder.child("checkpoints")?.dir;
    let checkpoints = Checkpoints::new(setup.root.clone(), store, &setup.policy);
    let (reference, mut review) =
        gather(&setup, &state, &chains, &checkpoints, args.since.as_deref())?;
    drop(state);
    if let Some(name) = &args.tenant {
        (review.program, review.flags) = (program, format!(" --tenant {name}"));
        review.state = escape(&State::locate(common.state().as_deref())?).into_owned();
    }

    let shows_progress = io::stderr().is_terminal();
    let size = rustix::termios::tcgetwinsize(io::stdout()).ok().filter(|size| size.ws_row > 0);
    let (rows, columns) =
        size.map_or(USUAL_SCREEN, |it| (it.ws_row.into(), it.ws_col.max(60).into()));
    // An agent made these trees, so they are walked with no more authority than a provider has.
    setup.confine_provider()?;
    if let Some(reference) = reference {
        let folding = if args.ignored { Folding::Nothing } else { Folding::Ignored };
        let options = DiffOptions { room: ROOM, folding, with_patch: args.patch };
        let name = reference.checkpoint.to_string();
        let diff = with_progress(shows_progress, |it| checkpoints.diff(&name, &[], options, it))?;
        review.notes.extend(diff.caveats());
        review.compared = Some((reference, diff));
    }

    let mut out = io::BufWriter::new(io::stdout().lock());
    if common.json {
        writeln!(out, "{:#}", review.data(ROOM))?;
    } else {
        patch::write_escaped(&mut out, &review.screen(rows, columns))?;
        if let Some((_, diff)) = review.compared.filter(|(_, diff)| !diff.patch.is_empty()) {
            writeln!(out)?;
            // A pager is the usual reader, so this is escaped even where it is no terminal.
            patch::write_escaped(&mut out, &diff.patch)?;
        }
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

/// What `run` ends with on a terminal.
pub(super) struct LastLine {
    program: String,
    flags: String,
}

impl LastLine {
    pub(super) fn new(setup: &Setup) -> anyhow::Result<Self> {
        let program = State::open(Some(&setup.state_path))?.command();
        Ok(Self { program, flags: roots::flags(&setup.root, setup.policy.name()) })
    }

    pub(super) fn of(&self, diff: &Diff) -> String {
        let (Self { program, flags }, checkpoint) = (self, diff.checkpoint);
        diff.tally().map_or_else(
            || "no file has changed".to_owned(),
            |tally| format!("{tally}; see `playground changes`. To undo: {program} checkpoint restore {checkpoint}{flags}"),
        )
    }
}

/// The checkpoint to compare with, and all of the review but that comparison.
fn gather(
    setup: &Setup,
    state: &State,
    chains: &[Chain],
    checkpoints: &Checkpoints,
    when: Option<&str>,
) -> anyhow::Result<(Option<Reference>, Review)> {
    let named =
        when.map_or_else(|| checkpoints.latest_start(), |it| checkpoints.reference_named(it))?;
    let since = match (named, when) {
        (Some(reference), _) => time_of(&reference),
        (None, Some(when)) => parse_time(when).map_err(|advice| {
            let place = roots::place(&setup.root, state.path());
            anyhow!("{when:?} is no checkpoint of {place}. Name one, or {advice}")
        })?,
        (None, None) => SystemTime::now() - WITHOUT_A_START,
    };
    let since = since.max(UNIX_EPOCH);
    let activity = Activity::read(chains, setup.root.playground_root(), since)
        .with_context(|| format!("can't read the audit log in {}", state.path().display()))?;

    let mut notes = Vec::new();
    let reference = match (named, when) {
        (None, Some(_)) => nearest(&checkpoints.references()?, since, &activity),
        _ => named,
    };
    let from = timestamp(since.duration_since(UNIX_EPOCH)?.as_secs());
    if reference.is_none() {
        notes.push(format!("The audit log was read from {from}."));
        notes.push("To have files compared, serve with `--policy ask` or `checkpoints.at_start`, or name a checkpoint with --since.".into());
    } else if named.is_none() {
        notes.push(format!("The audit log was read from {from}, and files were compared with the nearest checkpoint."));
    }

    let granted: Vec<PathBuf> = setup.root.granted().map(Path::to_owned).collect();
    let mut waiting = Stored::all(state, |request| request.status == Status::Waiting)?;
    waiting.retain(|stored| stored.is_for(&granted) && stored.draft.is_none());
    let request =
        |it: &Stored| (it.request.id.to_string(), shown(&it.details.subject()).into_owned());
    let review = Review {
        roots: granted.iter().map(|root| escape(root).into_owned()).collect(),
        state: escape(state.path()).into_owned(),
        since,
        compared: None,
        waiting: waiting.iter().map(request).collect(),
        program: state.command(),
        flags: roots::flags(&setup.root, activity.policy.as_deref().unwrap_or(setup.policy.name())),
        activity,
        notes,
    };
    Ok((reference, review))
}

/// The last checkpoint before `time`, which misses no change. The next is better if it is a start
/// and no server did anything before it: the work before `time` is then left out.
fn nearest(all: &[Reference], time: SystemTime, activity: &Activity) -> Option<Reference> {
    let (before, after) = all.split_at(all.partition_point(|it| time_of(it) <= time));
    let follows_a_pause = |next: &&Reference| {
        next.is_start && activity.first.is_some_and(|first| first >= time_of(next))
    };
    after.first().filter(follows_a_pause).or(before.last()).or(after.first()).copied()
}

fn time_of(reference: &Reference) -> SystemTime {
    UNIX_EPOCH + Duration::from_micros(reference.micros)
}

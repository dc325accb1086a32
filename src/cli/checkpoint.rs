//! `playground checkpoint`.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc;
use std::time::Duration;

use super::{Common, patch, roots, say, tenant};
use crate::checkpoint::{
    CheckpointError, CheckpointReport, Checkpoints, DiffOptions, Folding, Observer,
};
use crate::root::escape;

const EXAMPLES: &str = "\
Examples:
  playground checkpoint create --label before-upgrade
  playground checkpoint diff before-upgrade
  playground checkpoint restore cp-3 src Cargo.lock
  playground checkpoint list --root ~/project
  playground checkpoint list --tenant team-a
  playground checkpoint remove cp-3";

/// A pager takes more than a model does.
const MAX_REPORT: usize = 16 << 20;
const WHOLE_DIFF: DiffOptions =
    DiffOptions { room: MAX_REPORT, folding: Folding::Nothing, with_patch: true };
const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// The directories, as `mcp` is given them [default: those served at or above the current one]
    #[arg(long = "root", global = true, value_name = "DIR")]
    roots: Vec<PathBuf>,
    /// The checkpoints of this tenant, in place of --root
    #[arg(long, global = true, value_name = "NAME", conflicts_with = "roots")]
    tenant: Option<String>,
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Save the present state
    #[command(after_help = "\
Examples:
  playground checkpoint create --label before-upgrade")]
    Create {
        /// A name that can be used in place of the id
        #[arg(long, short)]
        label: Option<String>,
    },
    /// List the checkpoints, newest first
    #[command(after_help = "\
Examples:
  playground checkpoint list --root ~/project")]
    List,
    /// Show what has changed since a checkpoint
    #[command(after_help = "\
Examples:
  playground checkpoint diff before-upgrade
  playground checkpoint diff cp-3 src --json")]
    Diff(CheckpointPaths),
    /// Go back to a checkpoint, after saving the present state
    #[command(after_help = "\
Examples:
  playground checkpoint restore before-upgrade --dry-run
  playground checkpoint restore cp-3 src Cargo.lock")]
    Restore {
        #[command(flatten)]
        target: CheckpointPaths,
        /// Only name what would be put back and removed
        #[arg(long)]
        dry_run: bool,
    },
    /// Remove checkpoints and free their space, even on a full disk
    #[command(after_help = "\
Examples:
  playground checkpoint remove cp-3 before-upgrade
  playground checkpoint remove --all")]
    Remove {
        /// The checkpoints' ids or labels
        #[arg(value_name = "ID", required_unless_present = "all")]
        ids: Vec<String>,
        /// Every checkpoint of these roots
        #[arg(long, conflicts_with = "ids")]
        all: bool,
    },
}

#[derive(clap::Args)]
struct CheckpointPaths {
    /// A checkpoint's id or label
    id: String,
    /// Only these files or folders, from the current directory if the roots were found above it, else from the first root. Name `.git` to include it
    paths: Vec<PathBuf>,
}

pub(super) fn run(
    Args { roots: named, tenant, mut action }: Args,
    common: &Common,
) -> anyhow::Result<ExitCode> {
    let (setup, place, were_found) = match &tenant {
        Some(name) => (tenant::enter(common, name)?.setup, format!("tenant {name}"), false),
        None => {
            let dirs = common.find_roots(&named)?;
            let setup = common.setup_without_sessions(&dirs)?;
            let place = roots::place(&setup.root, &setup.state_path);
            (setup, place, dirs != named)
        }
    };
    let here = std::env::current_dir().ok().filter(|here| here != setup.root.playground_root());
    if let Some(here) = here.filter(|_| were_found) {
        say(format_args!("playground: using the checkpoints of {place}"));
        if let Action::Diff(target) | Action::Restore { target, .. } = &mut action {
            for path in target
                .paths
                .iter_mut()
                .filter(|it| !it.starts_with("~") && !it.as_os_str().is_empty())
            {
                *path = PathBuf::from(&*escape(&here)).join(&path);
            }
        }
    }
    let (is_terminal, shows_progress) = (io::stdout().is_terminal(), io::stderr().is_terminal());
    // An agent made these trees, so they are walked with no more authority than a provider has.
    setup.confine_provider()?;
    let checkpoints =
        Checkpoints::new(setup.root, setup.folder.child("checkpoints")?.dir, &setup.policy);
    let report = with_progress(shows_progress, |counter| -> Result<_, CheckpointError> {
        Ok(match action {
            Action::Create { label } => {
                CheckpointReport::created(&checkpoints.create(label, counter)?, MAX_REPORT)
            }
            Action::List => CheckpointReport::listed(&checkpoints.list()?, MAX_REPORT),
            Action::Diff(CheckpointPaths { id, paths }) => CheckpointReport::diff(
                checkpoints.diff(&id, &paths, WHOLE_DIFF, counter)?,
                MAX_REPORT,
            ),
            Action::Restore { target: CheckpointPaths { id, paths }, dry_run: true } => {
                CheckpointReport::previewed(
                    &checkpoints.preview_restore(&id, &paths, counter)?,
                    MAX_REPORT,
                )
            }
            Action::Restore { target: CheckpointPaths { id, paths }, dry_run: false } => {
                let restored = checkpoints.restore(&id, &paths, counter)?;
                restored.record(&setup.audit);
                CheckpointReport::restored(&restored, MAX_REPORT)
            }
            Action::Remove { ids, all } => CheckpointReport::removed(&checkpoints.remove(
                (!all).then_some(&ids),
                &setup.audit,
                counter,
            )?),
        })
    });
    let report = report.map_err(|error| match error {
        CheckpointError::Unknown(_) => anyhow::anyhow!("{error}. Looked for {place}"),
        error => error.into(),
    })?;
    if report.summary == "No checkpoints.\n" {
        say(format_args!("playground: looked for {place}"));
    }
    match print(&report, common.json, is_terminal) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(ExitCode::SUCCESS),
    }
}

fn print(report: &CheckpointReport, json: bool, is_terminal: bool) -> io::Result<()> {
    let mut out = io::BufWriter::new(io::stdout().lock());
    let gap = if report.patch.is_empty() { "" } else { "\n" };
    let text = [&report.summary, gap, &report.patch].concat();
    if json {
        writeln!(out, "{:#}", report.data)?;
    } else if is_terminal {
        patch::write_escaped(&mut out, &text)?;
    } else {
        out.write_all(text.as_bytes())?;
    }
    out.flush()
}

#[derive(Default)]
pub(super) struct Counter(AtomicU64);

impl Observer for Counter {
    /// An interrupt simply ends the process, which the store is made to survive.
    fn is_cancelled(&self) -> bool {
        false
    }

    fn advance(&self, files: u64) {
        self.0.fetch_add(files, Ordering::Relaxed);
    }
}

/// Counts files on a terminal's last line while `work` takes long.
pub(super) fn with_progress<T>(is_shown: bool, work: impl FnOnce(&Counter) -> T) -> T {
    let counter = &Counter::default();
    if !is_shown {
        return work(counter);
    }
    std::thread::scope(|scope| {
        let (_working, ended) = mpsc::channel::<()>();
        scope.spawn(move || {
            let mut erase = "";
            while ended.recv_timeout(PROGRESS_INTERVAL) == Err(mpsc::RecvTimeoutError::Timeout) {
                erase = "\r\x1b[K";
                _ = write!(
                    io::stderr(),
                    "{erase}Working: {} files",
                    counter.0.load(Ordering::Relaxed)
                );
            }
            _ = write!(io::stderr(), "{erase}");
        });
        work(counter)
    })
}

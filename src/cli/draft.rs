//! `playground draft`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, UNIX_EPOCH};

use serde_json::{Map, Value, json};

use super::{Common, patch, roots, say};
use crate::audit::Event;
use crate::checkpoint::{Checkpoints, Observer};
use crate::draft::review::{self, OnConflict, Options, Report, Review};
use crate::draft::{DraftName, Drafts};
use crate::files::{size, timestamp};
use crate::root::{Root, escape};
use crate::state::State;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  playground run --draft fix -- make format
  playground draft diff fix
  playground draft apply fix
  playground draft discard fix")]
pub(super) struct Args {
    /// The directories, as `mcp` is given them [default: those around the current directory]
    #[arg(long = "root", global = true, value_name = "DIR")]
    roots: Vec<PathBuf>,
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the drafts
    #[command(after_help = "\
Examples:
  playground draft list --root ~/project")]
    List,
    /// Show what a draft would change
    #[command(after_help = "\
Examples:
  playground draft diff fix
  playground draft diff fix src --json")]
    Diff {
        #[command(flatten)]
        part: Part,
        /// Show each file that git ignores, too
        #[arg(long)]
        ignored: bool,
    },
    /// Bring a draft's changes and commits into the real folder, after a checkpoint
    #[command(after_help = "\
Examples:
  playground draft apply fix
  playground draft apply fix src Cargo.lock
  playground draft apply fix --skip-conflicts")]
    Apply {
        #[command(flatten)]
        part: Part,
        /// Also the paths that the policy protects, and commits that touch them
        #[arg(long)]
        protected: bool,
        /// Also the files that git ignores
        #[arg(long)]
        ignored: bool,
        /// Apply the rest, and leave both sides of each conflict as they are
        #[arg(long, conflicts_with = "overwrite")]
        skip_conflicts: bool,
        /// Take the draft's side of each conflict. Yours goes into the checkpoint
        #[arg(long)]
        overwrite: bool,
    },
    /// Remove a draft, with all that wasn't applied
    #[command(after_help = "\
Examples:
  playground draft discard fix")]
    Discard {
        /// The draft
        name: DraftName,
    },
}

#[derive(clap::Args)]
struct Part {
    /// The draft
    name: DraftName,
    /// Only these files or folders, and no commits. From the current directory if the roots were found above it, else from the first root
    paths: Vec<PathBuf>,
}

pub(super) fn run(
    Args { roots: named, action }: Args,
    common: &Common,
) -> anyhow::Result<ExitCode> {
    let dirs = common.find_roots(&named)?;
    let setup = common.setup_without_sessions(&dirs)?;
    let granted: Vec<_> = setup.root.granted().map(PathBuf::from).collect();
    let state = State::open(Some(&setup.state_path))?;
    let (drafts, program) = (Drafts::of(&state, &granted)?, state.command());
    let store = setup.folder.child("checkpoints")?.dir;
    let (root, checkpoints) =
        (&*setup.root, &Checkpoints::new(setup.root.clone(), store, &setup.policy));
    let here = std::env::current_dir().ok().filter(|_| dirs != named).unwrap_or_default();
    let from_here = |paths: Vec<PathBuf>| {
        paths.iter().map(|it| PathBuf::from(&*escape(&here)).join(it)).collect()
    };
    let record =
        |action, subject: &str| setup.audit.record(Event::Change { action, subject, rule: None });

    let report = match action {
        Action::List => list(&drafts, root, checkpoints, &roots::place(root, &setup.state_path))?,
        Action::Diff { part: Part { name, paths }, ignored } => {
            let options = Options { paths: from_here(paths), ignored, ..Options::default() };
            review::diff(&Review::open(&drafts.open(&name)?, root, checkpoints)?, options)?
        }
        Action::Apply {
            part: Part { name, paths },
            protected,
            ignored,
            skip_conflicts,
            overwrite,
        } => {
            let on_conflict = match (skip_conflicts, overwrite) {
                (true, _) => OnConflict::Skip,
                (_, true) => OnConflict::Overwrite,
                _ => OnConflict::Stop,
            };
            let options = Options { paths: from_here(paths), protected, ignored, on_conflict };
            let (draft, flags) = (drafts.open(&name)?, roots::flags(root, setup.policy.name()));
            let begin =
                |checkpoint| record("draft_applied", &format!("{name} (undo: {checkpoint})"));
            let context = review::Context {
                policy: &setup.policy,
                observer: &Unwatched,
                flags: &flags,
                program: &program,
                begin: &begin,
            };
            review::apply(Review::open(&draft, root, checkpoints)?, options, &context)?
        }
        Action::Discard { name } => {
            drafts.discard(&name)?;
            record("draft_discarded", name.as_str());
            let data = Map::from_iter([("discarded".into(), name.as_str().into())]);
            Report { text: format!("Discarded the draft {name}.\n"), data, refusal: None }
        }
    };
    match print(&report, common.json) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => return Err(error.into()),
        _ => {}
    }
    Ok(report.refusal.map_or(ExitCode::SUCCESS, |refusal| {
        say(format_args!("playground: {}", spell_out(&refusal, misleads)));
        ExitCode::FAILURE
    }))
}

/// A draft that can't be read is listed too, so that it can be discarded.
fn list(
    drafts: &Drafts,
    root: &Root,
    checkpoints: &Checkpoints,
    place: &str,
) -> anyhow::Result<Report> {
    let describe = |name: &DraftName| -> anyhow::Result<(Map<String, Value>, String)> {
        let draft = drafts.open(name)?;
        let mut row = review::overview(&Review::open(&draft, root, checkpoints)?)?;
        let (age, is_running) =
            (draft.created().elapsed().unwrap_or_default().as_secs(), draft.is_in_use());
        let created = draft.created().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        let number = |key: &str| row.get(key).and_then(Value::as_u64).unwrap_or_default();
        let counts = ["added", "changed", "removed", "ignored", "conflicts"]
            .map(|key| format!("{:>9}", number(key)));
        let unit = [86_400, 3600, 60].into_iter().find(|unit| age >= *unit).unwrap_or(1);
        let rounded = humantime::format_duration(Duration::from_secs(age - age % unit));
        let running = if is_running { ", running" } else { "" };
        let line = format!("{} {:>10}  {rounded}{running}", counts.join(" "), size(number("size")));
        row.insert("created".into(), timestamp(created).into());
        row.extend([("age".into(), age.into()), ("running".into(), is_running.into())]);
        Ok((row, line))
    };
    let (names, mut rows) = (drafts.names()?, Vec::new());
    let width = names.iter().map(|it| it.as_str().len()).fold(4, usize::max);
    let mut text = match names.is_empty() {
        true => format!("No drafts of {place}. `playground run --draft NAME` starts one.\n"),
        false => format!(
            "{:width$}     ADDED   CHANGED   REMOVED   IGNORED CONFLICTS       SIZE  AGE\n",
            "NAME"
        ),
    };
    for name in &names {
        let (fields, line) = describe(name).unwrap_or_else(|error| {
            (Map::from_iter([("error".into(), error.to_string().into())]), error.to_string())
        });
        text += &format!("{name:width$} {line}\n");
        rows.push(Value::Object(
            [("name".into(), json!(name))].into_iter().chain(fields).collect(),
        ));
    }
    Ok(Report { text, data: Map::from_iter([("drafts".into(), rows.into())]), refusal: None })
}

/// Escaped through a pipe too, as its other end may be a pager.
fn print(report: &Report, json: bool) -> io::Result<()> {
    let mut out = io::BufWriter::new(io::stdout().lock());
    if json {
        // JSON leaves the controls above ASCII as they are.
        let is_risky = |it: char| misleads(it) || (it.is_control() && it != '\n');
        writeln!(out, "{}", spell_out(&serde_json::to_string_pretty(&report.data)?, is_risky))?;
    } else {
        patch::write_escaped(&mut out, &spell_out(&report.text, misleads))?;
    }
    out.flush()
}

/// With these, a line can read otherwise than it runs, or hold words that only a model sees.
fn misleads(letter: char) -> bool {
    matches!(letter, '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{2069}')
        || matches!(letter, '\u{200b}' | '\u{2028}' | '\u{2029}' | '\u{e0000}'..='\u{e007f}')
}

fn spell_out(text: &str, is_risky: impl Fn(char) -> bool) -> String {
    let mut spelled = String::with_capacity(text.len());
    for letter in text.chars() {
        match is_risky(letter) {
            true => spelled
                .extend(letter.encode_utf16(&mut [0; 2]).iter().map(|it| format!("\\u{it:04x}"))),
            false => spelled.push(letter),
        }
    }
    spelled
}

/// An interrupt simply ends the process, which `apply` is made to survive.
struct Unwatched;

impl Observer for Unwatched {
    fn is_cancelled(&self) -> bool {
        false
    }

    fn advance(&self, _: u64) {}
}

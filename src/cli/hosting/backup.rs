//! `playground backup` and `playground restore`.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::ensure;
use serde_json::json;

use super::operator::Operator;
use super::tables::{bytes, printable};
use crate::cli::common::{Common, say};
use crate::hosting::backup::{self, Summary};
use crate::state::State;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  playground backup /var/backups/playground.tar
  playground backup - | zstd >playground.tar.zst

It holds every tenant's files and key, so it is made with mode 0600.
The exit status is 1 if anything could not be read; the rest is saved.")]
pub(in crate::cli) struct BackupArgs {
    /// The archive, or - for stdout
    file: PathBuf,
}

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  playground restore /var/backups/playground.tar --state /var/lib/playground
  zstd -dc playground.tar.zst | playground restore -")]
pub(in crate::cli) struct RestoreArgs {
    /// An archive of `playground backup`, or - for stdin
    file: PathBuf,
}

fn unless_dash(file: &Path) -> Option<&Path> {
    (file != Path::new("-")).then_some(file)
}

pub(super) fn back_up(
    BackupArgs { file }: &BackupArgs,
    common: &Common,
) -> anyhow::Result<ExitCode> {
    let named = unless_dash(file);
    ensure!(named.is_some() || !io::stdout().is_terminal(), "stdout is a terminal; name a file");
    // Else a mistyped --state would be made, and saved night after night.
    let state = State::locate(common.state().as_deref())?;
    ensure!(backup::exists(&state), "there is no state in {state:?}; name it with --state");
    let operator = Operator::open(common)?;
    let summary = backup::back_up(&operator.tenants, named)?;
    operator.record_for_all("backup_made", &file.to_string_lossy());
    let done =
        format!("Saved {} in {}, {}.", count(&summary), file.display(), bytes(summary.bytes));
    match named {
        Some(_) => report(io::stdout(), &summary, file, &done, common)?,
        None => report(io::stderr(), &summary, file, &done, common)?,
    }
    Ok(if summary.failed.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

pub(super) fn restore(
    RestoreArgs { file }: &RestoreArgs,
    common: &Common,
) -> anyhow::Result<ExitCode> {
    let summary = backup::restore(common.state().as_deref(), unless_dash(file))?;
    Operator::open(common)?.record_for_all("backup_restored", &file.to_string_lossy());
    report(io::stdout(), &summary, file, &format!("Restored {}.", count(&summary)), common)?;
    Ok(ExitCode::SUCCESS)
}

fn count(Summary { tenants, entries, .. }: &Summary) -> String {
    let plural = if tenants.len() == 1 { "" } else { "s" };
    format!("{} tenant{plural} and {entries} files and folders", tenants.len())
}

fn report(
    mut out: impl Write,
    summary: &Summary,
    file: &Path,
    done: &str,
    common: &Common,
) -> io::Result<()> {
    if common.json {
        let mut report = json!(summary);
        report["file"] = file.to_string_lossy().into();
        return writeln!(out, "{report:#}");
    }
    for name in &summary.elsewhere {
        say(format_args!(
            "Not in it: the files of {name}, which are on another machine. Its record and tokens are."
        ));
    }
    if summary.sandboxes > 0 {
        say(format_args!(
            "Not in it: sandboxes and snapshots, of which there are {}.",
            summary.sandboxes
        ));
    }
    for (heading, lines) in [
        ("Not in it: the policy file", &summary.policies),
        ("May be inconsistent:", &summary.changed),
        ("Left out:", &summary.left_out),
        ("NOT SAVED:", &summary.failed),
    ] {
        lines.iter().for_each(|line| say(format_args!("{heading} {}", printable(line))));
    }
    writeln!(out, "{done}")
}

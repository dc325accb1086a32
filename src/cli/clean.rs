//! `playground clean`.

use std::io::Write;
use std::process::ExitCode;

use serde_json::json;

use super::{Common, home};
use crate::sandbox::hosting::remove_abandoned;
use crate::state::State;
use crate::state::homes::Homes;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  playground clean --state /var/lib/playground
  playground clean --homes         Also delete the unused HOMEs that it lists

It is safe beside a running gateway: it leaves whatever is in use.")]
pub(super) struct Args {
    /// Delete each HOME that no policy has any more, or whose roots are gone
    #[arg(long)]
    homes: bool,
}

pub(super) fn run(args: Args, common: &Common) -> anyhow::Result<ExitCode> {
    #[cfg(feature = "hosting")]
    let (mut report, mut lines, mut failed) = super::hosting::clean_tenants(common)?;
    #[cfg(not(feature = "hosting"))]
    let (mut report, mut lines, mut failed) = (json!({}), Vec::new(), Vec::new());
    // Cgroups, or views on FreeBSD, that have outlived their processes.
    let cgroups = remove_abandoned();
    let homes = Homes::lock(&State::open(common.state().as_deref())?)?;
    let mut unused = homes.list()?;
    unused.retain(|home| home.unused.is_some());
    let doomed = if args.homes { std::mem::take(&mut unused) } else { Vec::new() };
    let pending: Vec<_> =
        doomed.into_iter().map(|home| (homes.begin_removal(&home.id), home)).collect();
    drop(homes);
    let mut removed = Vec::new();
    for (pending, home) in pending {
        match pending.and_then(|pending| pending.remove()) {
            Ok(()) => removed.push(home),
            Err(error) => failed.push(format!("a HOME: {error}")),
        }
    }
    let status = if failed.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE };
    let mut stdout = std::io::stdout();
    if common.json {
        report["failed"] = json!(failed);
        report["cgroups"] = json!(cgroups);
        report["unused_homes"] = json!(unused);
        report["removed_homes"] = json!(removed);
        writeln!(stdout, "{report:#}")?;
        return Ok(status);
    }

    lines.extend(failed.iter().map(|failure| format!("Could not clean {failure}")));

    if cgroups > 0 {
        lines.push(format!("Abandoned cgroups or views removed: {cgroups}."));
    }
    lines.extend(removed.iter().map(|it| format!("Removed the HOME {}", home::describe(it))));
    lines.extend(unused.iter().map(|it| format!("Kept the HOME {}", home::describe(it))));
    if !unused.is_empty() {
        lines.push("`playground clean --homes` deletes the unused HOMEs.".to_owned());
    }
    if lines.is_empty() {
        lines.push("Nothing to clean.".to_owned());
    }
    writeln!(stdout, "{}", lines.join("\n"))?;
    Ok(status)
}

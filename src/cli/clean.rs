//! `playground clean`.

use std::io::Write;
use std::process::ExitCode;

use super::Common;
use super::operator::Operator;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  playground clean --state /var/lib/playground

It is safe beside a running gateway: it leaves whatever is in use.")]
pub(super) struct Args {}

pub(super) fn run(_: Args, common: &Common) -> anyhow::Result<ExitCode> {
    let cleaned = Operator::open(common)?.tenants.clean()?;
    let status = if cleaned.failed.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE };
    let mut stdout = std::io::stdout();
    if common.json {
        writeln!(stdout, "{:#}", serde_json::json!(cleaned))?;
        return Ok(status);
    }
    let mut lines = Vec::new();
    lines.extend(cleaned.destroyed.iter().map(|name| format!("Finished destroying {name}.")));
    lines.extend(cleaned.tidied.iter().map(|name| format!("Tidied up after {name}'s processes.")));
    lines.extend(cleaned.unlisted.iter().map(|name| {
        format!(
            "Kept the files of {name}, which has no token: `playground user create {name}` takes \
             them over, and `playground user destroy {name}` deletes them."
        )
    }));
    lines.extend(cleaned.failed.iter().map(|failure| format!("Could not clean {failure}")));
    if cleaned.expired > 0 {
        lines.push(format!("Expired invites and OAuth tokens deleted: {}.", cleaned.expired));
    }
    if cleaned.cgroups > 0 {
        lines.push(format!("Abandoned cgroups or views removed: {}.", cleaned.cgroups));
    }
    if lines.is_empty() {
        lines.push("Nothing to clean.".to_owned());
    }
    writeln!(stdout, "{}", lines.join("\n"))?;
    Ok(status)
}

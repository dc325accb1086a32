//! `playground doctor`: what this host enforces, and how to mend what it doesn't.

mod fixes;
mod host;
mod probes;
#[cfg(test)]
mod tests;

use std::io::Write;
use std::process::ExitCode;

use anyhow::Context;

use super::Common;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  playground doctor
  playground doctor --json

Each `no` ends with its fix for this host. The exit status is 0 if the
default policy's shell works here.")]
pub(super) struct Args {}

pub(super) fn run(_: Args, common: &Common) -> anyhow::Result<ExitCode> {
    let diagnosis = probes::examine(common.state().as_deref()).context("can't run the probes")?;
    let mut out = std::io::stdout().lock();
    if common.json {
        writeln!(out, "{}", serde_json::to_string_pretty(&diagnosis)?)?;
    } else {
        for (at, check) in diagnosis.checks.iter().enumerate() {
            writeln!(
                out,
                "{:<4} {:<15} {}",
                if check.ok { "yes" } else { "no" },
                check.name,
                check.detail
            )?;
            let Some(fix) = &check.fix else { continue };
            match diagnosis.checks[..at].iter().find(|earlier| earlier.fix == check.fix) {
                Some(earlier) => writeln!(out, "     Fix: the same as for {}.", earlier.name)?,
                None => writeln!(out, "     Fix: {}", fix.replace('\n', "\n     "))?,
            }
        }
        let verdict = match diagnosis.isolation {
            _ if !diagnosis.has_state() => {
                "playground doesn't start here until it has a state directory."
            }
            Some("full") => "The default policy works here.",
            Some(_) => "The shell works here only with `--policy no-namespaces`.",
            None => "The file tools work here, but no shell does.",
        };
        writeln!(out, "\n{verdict}")?;
    }
    let is_well = diagnosis.isolation == Some("full") && diagnosis.has_state();
    Ok(if is_well { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

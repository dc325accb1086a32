//! `playground home`.

use std::io::Write;
use std::process::ExitCode;

use serde_json::json;

use super::Common;
use crate::state::State;
use crate::state::homes::{Home, Homes, short};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  playground home list
  playground home carry 3f9a1c 77aa69")]
pub(super) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show each HOME, with its roots and policies
    #[command(after_help = "Examples:\n  playground home list")]
    List,
    /// Give one HOME to the policies that have another, from their next start
    #[command(after_help = "\
Examples:
  playground home carry 3f9a1c 77aa69

No file is deleted: TO stays, unused. What sessions left in FROM comes along, so carry only what
you trust with TO's policies.")]
    Carry {
        /// The id of the HOME with the files, or its start
        from: String,
        /// The id of the HOME that it replaces
        to: String,
    },
    /// Delete a HOME that is not in use
    #[command(after_help = "Examples:\n  playground home remove 3f9a1c")]
    Remove {
        /// Its id, or the start of that
        id: String,
    },
}

pub(super) fn run(args: Args, common: &Common) -> anyhow::Result<ExitCode> {
    let homes = Homes::lock(&State::open(common.state().as_deref())?)?;
    let (report, text) = match args.action {
        Action::List => {
            let list = homes.list()?;
            drop(homes);
            let lines: Vec<_> = list.iter().map(describe).collect();
            let text = if list.is_empty() { "There is no HOME.".into() } else { lines.join("\n") };
            (json!({ "homes": list }), text)
        }
        Action::Carry { from, to } => {
            homes.carry(&from, &to)?;
            (json!({ "carried": from }), "Carried over. It counts from the next start.".into())
        }
        Action::Remove { id } => {
            let pending = homes.begin_removal(&id)?;
            drop(homes);
            pending.remove()?;
            (json!({ "removed": id }), format!("Removed the HOME {id}."))
        }
    };
    writeln!(std::io::stdout(), "{}", if common.json { format!("{report:#}") } else { text })?;
    Ok(ExitCode::SUCCESS)
}

/// One line. A path could hold what drives a terminal.
pub(super) fn describe(home: &Home) -> String {
    let whose = match (&home.used, home.unused) {
        (None, Some(cause)) => cause.to_owned(),
        (None, None) => format!("of an earlier release, and not started since: {}", home.path),
        (Some(used), unused) => {
            let policies = unused.map_or(format!("under {}", home.policies.join(", ")), |it| {
                format!("unused ({it})")
            });
            let roots = Some(home.roots.join(", ")).filter(|it| !it.is_empty());
            let roots = roots.as_deref().unwrap_or("the login of all roots");
            format!("{roots}  {policies}  last started {used}")
        }
    };
    let drafts = match home.drafts.as_slice() {
        [] => String::new(),
        names => format!("  with changes in the drafts {}", names.join(", ")),
    };
    format!("{}  {whose}{drafts}", short(&home.id)).replace(char::is_control, "?")
}

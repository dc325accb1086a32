//! `playground api-key`.

use std::io::Write;
use std::num::NonZeroU32;
use std::process::ExitCode;

use serde_json::json;

use super::operator::Operator;
use super::tables;
use crate::cli::common::{Common, say};
use crate::hosting::sandboxes::{DEFAULT_QUOTA, create_key, revoke_key};
use crate::hosting::tenants::{BackendKind, TenantName, timestamp};

const EXAMPLES: &str = "\
Examples:
  export E2B_API_KEY=$(playground api-key create ci)
  playground api-key list
  playground api-key revoke ci";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(in crate::cli) struct Args {
    #[command(subcommand)]
    action: KeyAction,
}

#[derive(clap::Subcommand)]
enum KeyAction {
    /// Add a key and print it. Without --policy, its sandboxes run under the shipped `sandbox`
    #[command(after_help = "\
Examples:
  playground api-key create ci
  playground api-key create evals --policy evals.toml --max-sandboxes 200")]
    Create {
        /// Lower-case letters, digits, `-` and `_`
        name: TenantName,
        /// How many sandboxes it may have, running or paused, and how many snapshots [default: 10000]
        #[arg(long, value_name = "N")]
        max_sandboxes: Option<NonZeroU32>,
        /// Where its sandboxes run. Only `local` has sandboxes
        #[arg(long, value_name = "BACKEND", default_value = "local")]
        backend: BackendKind,
    },
    /// List the keys, with what each holds
    #[command(after_help = "\
Examples:
  playground api-key list --json")]
    List,
    /// Refuse a key from now on, and destroy its sandboxes and snapshots
    #[command(after_help = "\
Examples:
  playground api-key revoke ci")]
    Revoke {
        /// The key's name
        name: TenantName,
    },
}

pub(super) fn run(args: Args, common: &Common) -> anyhow::Result<ExitCode> {
    let operator = Operator::open(common)?;
    let (tenants, mut stdout) = (&operator.tenants, std::io::stdout());
    match args.action {
        KeyAction::Create { name, max_sandboxes, backend } => {
            let quota = max_sandboxes.map_or(DEFAULT_QUOTA, NonZeroU32::get);
            let key =
                create_key(tenants, &name, backend, common.tenant_policy()?.as_deref(), quota)?;
            operator.record_for_all("api_key_created", name.as_str());
            if common.json {
                writeln!(stdout, "{}", json!({ "name": name, "key": key.expose() }))?;
            } else {
                writeln!(stdout, "{}", key.expose())?;
            }
        }
        KeyAction::List => {
            let (counts, mut rows) = (tenants.store.sandbox_counts()?, Vec::new());
            for key in tenants.store.keys()? {
                let count = |kind| {
                    let found = counts.iter().find(|it| it.key == key.name && it.kind == kind);
                    found.map_or(0, |it| it.count)
                };
                rows.push(json!({
                    "name": key.name,
                    "created": timestamp(key.created),
                    "policy": tenants.hosting.key_record(&key.name)?.map(|it| it.policy),
                    "max_sandboxes": key.max_sandboxes,
                    "running": count("running"),
                    "paused": count("paused"),
                    "snapshots": count("snapshot"),
                }));
            }
            let columns =
                ["name", "created", "policy", "max_sandboxes", "running", "paused", "snapshots"];
            tables::print(&columns, rows, common.json)?;
        }
        KeyAction::Revoke { name } => {
            let destroyed = revoke_key(tenants, &name)?;
            operator.record_for_all("api_key_revoked", name.as_str());
            if common.json {
                writeln!(stdout, "{}", json!({ "revoked": name, "destroyed": destroyed }))?;
            } else {
                say(format_args!(
                    "Revoked {name}. Sandboxes and snapshots destroyed: {destroyed}."
                ));
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

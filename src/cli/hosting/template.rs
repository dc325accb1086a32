//! `playground template`.

use std::io::Write;
use std::process::ExitCode;

use anyhow::anyhow;
use serde_json::{Value, json};

use super::operator::Operator;
use super::tables::{self, bytes, printable};
use crate::cli::common::{Common, say, size};
use crate::hosting::templates::{Template, Templates};
use crate::hosting::tenants::{TenantName, timestamp};
use crate::policy::hosts::HostPattern;

const EXAMPLES: &str = "\
Examples:
  playground template add python --from python:3.13-slim
  playground template list
  playground template remove python";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(in crate::cli) struct Args {
    #[command(subcommand)]
    action: TemplateAction,
}

#[derive(clap::Subcommand)]
enum TemplateAction {
    /// Unpack an image as a template. A registry's login is in PLAYGROUND_REGISTRY_LOGIN, as USER:PASSWORD
    #[command(after_help = "\
Examples:
  playground template add python --from python:3.13-slim
  playground template add app --from ./app-image.tar
  playground template add debian --from /srv/rootfs/bookworm")]
    Add {
        /// Lower-case letters, digits, `-` and `_`
        name: TenantName,
        /// A system's files, an OCI layout or a saved Docker image, as a folder or a tar archive; or an image reference
        #[arg(long, value_name = "SOURCE")]
        from: String,
        /// Refuse an image whose layers unpack to more than this
        #[arg(long, value_name = "SIZE", default_value = "16GiB", value_parser = size)]
        max_size: u64,
        /// A private address, beside its own, to which a registry may send for a token or a layer
        #[arg(long, value_name = "ADDRESS:PORT")]
        allow_address: Vec<HostPattern>,
    },
    /// List the templates, with the number of sandboxes and snapshots of each
    #[command(after_help = "\
Examples:
  playground template list --json")]
    List,
    /// Delete a template that no sandbox or snapshot uses
    #[command(after_help = "\
Examples:
  playground template remove python")]
    Remove {
        /// The template's name
        name: TenantName,
    },
}

pub(super) fn run(args: Args, common: &Common) -> anyhow::Result<ExitCode> {
    let operator = Operator::open(common)?;
    let hosting = &operator.tenants.hosting;
    let (templates, mut stdout) = (Templates::open(hosting)?, std::io::stdout());
    match args.action {
        TemplateAction::Add { name, from, max_size, allow_address } => {
            let added = templates.add(&name, &from, max_size, &allow_address);
            let template = added.map_err(|error| anyhow!(printable(&error.to_string())))?;
            operator.record_for_all("template_added", name.as_str());
            if common.json {
                writeln!(stdout, "{}", row(&name, &template, 0))?;
            } else {
                say(format_args!("Added {name}, {}.", bytes(template.bytes)));
            }
        }
        TemplateAction::List => {
            let (sandboxes, all) = (hosting.sandboxes()?, templates.list()?);
            let users =
                |name: &TenantName| sandboxes.iter().filter(|(_, it)| it.template == *name).count();
            let rows = all.iter().map(|(name, it)| row(name, it, users(name))).collect();
            let columns = ["name", "source", "created", "size_bytes", "workdir", "sandboxes"];
            tables::print(&columns, rows, common.json)?;
        }
        TemplateAction::Remove { name } => {
            templates.remove(&name)?;
            operator.record_for_all("template_removed", name.as_str());
            if common.json {
                writeln!(stdout, "{}", json!({ "removed": name }))?;
            } else {
                say(format_args!("Removed {name}."));
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn row(name: &TenantName, template: &Template, sandboxes: usize) -> Value {
    json!({
        "name": name,
        "source": template.source,
        "created": template.created.map(timestamp),
        "size_bytes": template.bytes,
        "dropped": template.dropped,
        "workdir": template.working_directory,
        "env": template.environment,
        "sandboxes": sandboxes,
    })
}

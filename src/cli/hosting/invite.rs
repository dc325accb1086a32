//! `playground invite`.

use std::io::{IsTerminal, Write};
use std::process::ExitCode;
use std::time::Duration;

use serde_json::json;

use super::operator::Operator;
use crate::cli::common::{Common, say};
use crate::hosting::tenants::{Credential, Label, TenantName, now, timestamp};

const LONGEST_LIFE: Duration = Duration::from_hours(30 * 24);

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  playground invite team-a
  playground invite team-a --label alice --expires 7d

It is pasted into the consent page, which needs `mcp-http --public-url`.")]
pub(in crate::cli) struct Args {
    /// The tenant that the invite connects a client to
    name: TenantName,
    /// How long it can be used, up to 30d
    #[arg(long,  value_name = "TIME", default_value = "24h", value_parser = seconds)]
    expires: u32,
    /// Who it is for. It passes to the OAuth grant, and into the audit log
    #[arg(long)]
    label: Option<Label>,
    /// Its grant can read and search, and neither change nor run anything
    #[arg(long)]
    read_only: bool,
}

fn seconds(text: &str) -> anyhow::Result<u32> {
    let life = humantime::parse_duration(text)?;
    let allowed = Duration::from_secs(1)..=LONGEST_LIFE;
    anyhow::ensure!(allowed.contains(&life), "an invite lasts from 1s to 30d");
    Ok(life.as_secs().try_into()?)
}

pub(super) fn run(args: Args, common: &Common) -> anyhow::Result<ExitCode> {
    let Args { name, expires, label, read_only } = args;
    let credential = Credential::new(label, read_only)?;
    let operator = Operator::open(common)?;
    let expires = now() + i64::from(expires);
    let invite = operator.tenants.store.invite(&name, expires, &credential)?;
    operator.record_credential("invite_created", &name, &credential);

    let (invite, expires, mut stdout) = (invite.expose(), timestamp(expires), std::io::stdout());
    if common.json {
        let Credential { id, label, read_only, .. } = credential;
        let report = json!({
            "name": name, "invite": invite, "expires": expires,
            "id": id, "label": label, "read_only": read_only,
        });
        writeln!(stdout, "{report}")?;
    } else {
        if stdout.is_terminal() {
            say(format_args!(
                "On the consent page, this connects one client as {name}, until {expires}:"
            ));
        }
        writeln!(stdout, "{invite}")?;
    }
    Ok(ExitCode::SUCCESS)
}

//! `playground invite`.

use std::io::{IsTerminal, Write};
use std::process::ExitCode;
use std::time::Duration;

use serde_json::json;

use super::operator::Operator;
use crate::cli::common::{Common, say};
use crate::hosting::tenants::{TenantName, now, timestamp};

const LONGEST_LIFE: Duration = Duration::from_hours(30 * 24);

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  playground invite team-a
  playground invite team-a --expires 7d

It is pasted into the consent page, which needs `mcp-http --public-url`.")]
pub(in crate::cli) struct Args {
    /// The tenant that the invite connects a client to
    name: TenantName,
    /// How long it can be used, up to 30d
    #[arg(long,  value_name = "TIME", default_value = "24h", value_parser = seconds)]
    expires: u32,
}

fn seconds(text: &str) -> anyhow::Result<u32> {
    let life = humantime::parse_duration(text)?;
    let allowed = Duration::from_secs(1)..=LONGEST_LIFE;
    anyhow::ensure!(allowed.contains(&life), "an invite lasts from 1s to 30d");
    Ok(life.as_secs().try_into()?)
}

pub(super) fn run(Args { name, expires }: Args, common: &Common) -> anyhow::Result<ExitCode> {
    let operator = Operator::open(common)?;
    let expires = now() + i64::from(expires);
    let invite = operator.tenants.store.invite(&name, expires)?;
    operator.record("invite_created", &name);

    let (invite, expires, mut stdout) = (invite.expose(), timestamp(expires), std::io::stdout());
    if common.json {
        writeln!(stdout, "{}", json!({"name": name, "invite": invite, "expires": expires}))?;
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

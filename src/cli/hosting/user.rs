//! `playground user`.

use std::ffi::OsString;
use std::io::{IsTerminal, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, bail};
use serde_json::json;

use super::operator::Operator;
use super::placement::PlacementFlags;
use super::tables;
use crate::cli::common::{Common, say, size};

use crate::hosting::tenants::{
    DestroyOptions, FetchBounds, PileAction, TenantName, TenantSecret, now,
};

const EXAMPLES: &str = "\
Examples:
  playground user create team-a                     Print a new tenant's token
  playground user create team-b --policy big.toml   Give it a policy of its own
  playground user attach team-a -- ls -l            Run a command in its sandbox
  playground user destroy team-a --purge --yes      Remove it, pile and all";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(in crate::cli) struct Args {
    #[command(subcommand)]
    action: UserAction,
}

#[derive(clap::Subcommand)]
enum UserAction {
    /// Add a tenant and print its token. Without --policy, the gateway's policy applies to it
    #[command(after_help = "\
Examples:
  playground user create team-a
  playground user create team-b --policy big.toml
  playground user create team-c --backend ssh --host me@build-host")]
    Create {
        /// Lower-case letters, digits, `-` and `_`
        name: TenantName,
        #[command(flatten)]
        placement: PlacementFlags,
    },
    /// List the tenants, and whether each is live or down
    #[command(after_help = "\
Examples:
  playground user list --json")]
    List,
    /// Open a shell, or run a command, in a tenant's sandbox
    #[command(after_help = "\
Examples:
  playground user attach team-a
  playground user attach team-a -- ls -l")]
    Attach {
        /// The tenant
        name: TenantName,
        /// The program and its arguments [default: a shell]
        #[arg(last = true, value_name = "CMD")]
        command: Vec<OsString>,
    },
    /// Revoke a tenant's tokens, end its processes and delete its files. Its pile stays
    #[command(after_help = "\
Examples:
  playground user destroy team-a
  playground user destroy team-a --purge --yes")]
    Destroy {
        /// The tenant
        name: TenantName,
        /// Delete its pile too
        #[arg(long)]
        purge: bool,
        /// For a host that is gone for good: leave whatever is there, the pile included
        #[arg(long)]
        forget: bool,
        /// The largest pile to fetch from another machine [default: 2GiB]
        #[arg(long, value_name = "SIZE", value_parser = size)]
        fetch_limit: Option<u64>,
        /// How long fetching it may take [default: 10m]
        #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
        fetch_timeout: Option<Duration>,
        /// Don't ask
        #[arg(long, short)]
        yes: bool,
    },
    /// List or replace tokens
    #[command(subcommand)]
    #[command(after_help = "\
Examples:
  playground user token list
  playground user token reset team-a")]
    Token(TokenAction),
}

#[derive(clap::Subcommand)]
enum TokenAction {
    /// List valid tokens, invites and OAuth grants, without their secrets
    #[command(after_help = "\
Examples:
  playground user token list team-a")]
    List {
        /// Only this tenant's
        name: Option<TenantName>,
    },
    /// Revoke a tenant's token, invites and OAuth grants, and print a new token
    #[command(after_help = "\
Examples:
  playground user token reset team-a >team-a.token")]
    Reset {
        /// The tenant
        name: TenantName,
    },
}

pub(super) fn run(args: Args, common: &Common) -> anyhow::Result<ExitCode> {
    let operator = Operator::open(common)?;
    let tenants = &operator.tenants;
    match args.action {
        UserAction::Create { name, placement } => {
            let placement = placement.resolve(&tenants.hosting, &name)?;
            let token = tenants.create(&name, placement, common.tenant_policy()?.as_deref())?;
            operator.record("tenant_created", &name);
            print_token(&name, &token, common)?;
        }
        UserAction::List => tables::tenants(&tenants.list()?, common.json)?,
        UserAction::Attach { name, command } => {
            let program = tenants.attach(&name, common.tenant_policy()?.as_deref(), &command)?;
            operator.record("tenant_attached", &name);
            drop(operator);
            return Err(program.exec()).context("can't enter the tenant's sandbox");
        }
        UserAction::Destroy { name, purge, forget, fetch_limit, fetch_timeout, yes } => {
            tenants.ensure_known(&name, purge)?;
            if !yes {
                confirm(&name, purge)?;
            }
            let bounds = FetchBounds {
                bytes: fetch_limit.unwrap_or(FetchBounds::DEFAULT.bytes),
                time: fetch_timeout.unwrap_or(FetchBounds::DEFAULT.time),
            };
            let pile = if purge { PileAction::Purge } else { PileAction::Keep(bounds) };
            tenants.destroy(&name, DestroyOptions { pile, forget })?;
            operator.record(if purge { "tenant_purged" } else { "tenant_destroyed" }, &name);
            let pile = tenants.kept_pile(&name);
            if common.json {
                let pile = pile.as_ref().map(|pile| pile.to_string_lossy());
                writeln!(std::io::stdout(), "{}", json!({"destroyed": name, "pile": pile}))?;
            } else if let Some(pile) = pile {
                let what = if forget { "This machine's copy of its pile" } else { "Its pile" };
                say(format_args!("{what} stays in {}; --purge deletes it.", pile.display()));
            }
        }
        UserAction::Token(TokenAction::List { name }) => {
            let valid = tenants.store.credentials(name.as_ref(), now())?;
            tables::credentials(&valid, common.json)?;
        }
        UserAction::Token(TokenAction::Reset { name }) => {
            let token = tenants.store.reset_token(&name)?;
            operator.record("token_reset", &name);
            print_token(&name, &token, common)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn print_token(name: &TenantName, token: &TenantSecret, common: &Common) -> std::io::Result<()> {
    let mut stdout = std::io::stdout();
    if common.json {
        return writeln!(stdout, "{}", json!({"name": name, "token": token.expose()}));
    }
    if stdout.is_terminal() {
        say(format_args!("The bearer token of {name}, which can't be shown again:"));
    }
    writeln!(stdout, "{}", token.expose())
}

fn confirm(name: &TenantName, purge: bool) -> anyhow::Result<()> {
    let pile = if purge { " and its pile" } else { "" };
    write!(std::io::stderr(), "Destroy {name}, with all its files{pile}? [y/N] ")?;
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    if !matches!(answer.trim().to_lowercase().as_str(), "y" | "yes") {
        bail!("nothing was destroyed; answer `y`, or pass --yes");
    }
    Ok(())
}

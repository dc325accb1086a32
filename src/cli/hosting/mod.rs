//! The commands of hosting, and its parts of `mcp` and `clean`.

mod api_key;
mod backup;
mod clean;
mod hosted;
mod invite;
mod mcp;
mod mcp_http;
mod operator;
mod placement;
#[cfg(feature = "kubernetes")]
mod pod;
mod sandbox_table;
mod show;
mod tables;
mod template;
mod token;
mod user;

use std::process::ExitCode;

pub(super) use clean::clean_tenants;
pub(super) use mcp::TenantFlags;
pub(super) use operator::{enter_tenant, policy_of_tenant};

use super::Common;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub(super) enum HostingCommand {
    /// Host tenants over Streamable HTTP
    McpHttp(mcp_http::Args),
    /// Manage tenants and their tokens
    User(user::Args),
    /// Make a single-use invite for a browser connector
    Invite(invite::Args),
    /// Manage the keys of the sandbox API, which the E2B SDKs use
    ApiKey(api_key::Args),
    /// Manage the images that sandboxes start from
    Template(template::Args),
    /// Save the whole state in one file, while the gateway runs
    Backup(backup::BackupArgs),
    /// Put a back-up into an empty state
    Restore(backup::RestoreArgs),
    #[command(hide = true)]
    Hosted(hosted::Args),
}

pub(super) fn run(command: HostingCommand, common: &Common) -> anyhow::Result<ExitCode> {
    match command {
        HostingCommand::McpHttp(args) => mcp_http::run(args, common),
        HostingCommand::User(args) => user::run(args, common),
        HostingCommand::Invite(args) => invite::run(args, common),
        HostingCommand::ApiKey(args) => api_key::run(args, common),
        HostingCommand::Template(args) => template::run(args, common),
        HostingCommand::Backup(args) => backup::back_up(&args, common),
        HostingCommand::Restore(args) => backup::restore(&args, common),
        HostingCommand::Hosted(args) => hosted::run(args, common),
    }
}

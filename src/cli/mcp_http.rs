//! `playground mcp-http`.

use std::process::ExitCode;

use super::Common;

#[derive(clap::Args)]
pub(super) struct Args {}

pub(super) fn run(_: Args, _: &Common) -> anyhow::Result<ExitCode> {
    anyhow::bail!("this command is not built yet")
}

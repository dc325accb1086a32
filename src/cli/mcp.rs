//! `playground mcp`: the provider, on standard input and output.

use std::path::PathBuf;
use std::process::ExitCode;

use super::demo::DemoFlags;
use super::{Common, runtime};
use crate::provider::{HangUp, Running, stdio};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  playground mcp ~/project
  playground mcp --policy read-only ~/project ~/notes")]
pub(super) struct Args {
    /// The directories to grant [default: $PLAYGROUND_ROOT, the policy's, or the current one]
    #[arg(value_name = "DIR", conflicts_with = "demo")]
    dirs: Vec<std::ffi::OsString>,

    #[command(flatten)]
    demo: DemoFlags,
}

pub(super) fn run(args: Args, common: &Common) -> anyhow::Result<ExitCode> {
    if args.demo.demo {
        return args.demo.run_in_fixture();
    }
    let dirs: Vec<PathBuf> = args.dirs.into_iter().map(PathBuf::from).collect();
    let running = Running::start(common.setup(&dirs)?, "mcp")?;
    runtime::block_on(async {
        let ((input, output), stop) = (stdio::open()?, runtime::stop_signal()?);
        let served = running.provider.serve(input, output, HangUp::Stops, &stop).await;
        running.shut_down().await;
        served?;
        Ok(ExitCode::SUCCESS)
    })?
}

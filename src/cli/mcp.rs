//! `playground mcp`: the provider, on standard input and output.

use std::path::PathBuf;
use std::process::ExitCode;

use super::common::DraftFlag;
use super::demo::DemoFlags;
use super::{Common, runtime};
use crate::provider::{Mode, OnEndOfInput, Provider, stdio};

#[derive(clap::Args)]
#[command(mut_arg("draft", |it| it.conflicts_with("demo")))]
#[command(after_help = "\
Examples:
  playground mcp ~/project
  playground mcp --policy read-only ~/project ~/notes
  playground mcp --draft fix ~/project
  playground mcp --backend ssh --host me@build-host")]
pub(super) struct Args {
    /// The directories to grant [default: $PLAYGROUND_ROOT, the policy's, or the current one]
    #[arg(value_name = "DIR", conflicts_with = "demo")]
    #[cfg_attr(feature = "hosting", arg(conflicts_with = "backend"))]
    dirs: Vec<std::ffi::OsString>,

    /// A directory to grant, as for `run`; repeatable. These come before any DIR
    #[arg(long = "root", value_name = "DIR", conflicts_with = "demo")]
    #[cfg_attr(feature = "hosting", arg(conflicts_with = "backend"))]
    roots: Vec<std::ffi::OsString>,

    #[command(flatten)]
    draft: DraftFlag,

    #[command(flatten)]
    demo: DemoFlags,

    #[cfg(feature = "hosting")]
    #[command(flatten)]
    tenant: super::hosting::TenantFlags,
}

pub(super) fn run(args: Args, common: &Common) -> anyhow::Result<ExitCode> {
    #[cfg(feature = "hosting")]
    if args.tenant.has_backend() {
        anyhow::ensure!(!args.demo.demo, "--demo takes no --backend");
        anyhow::ensure!(args.draft.draft.is_none(), "--draft takes no --backend");
        return args.tenant.serve(common);
    }
    if args.demo.demo {
        return args.demo.run_in_fixture();
    }
    let dirs: Vec<PathBuf> = args.roots.into_iter().chain(args.dirs).map(PathBuf::from).collect();
    let provider = Provider::start(common.setup_in(&dirs, &args.draft)?, Mode::Stdio)?;
    runtime::block_on(async {
        let ((input, output), stop) = (stdio::open()?, runtime::stop_signal()?);
        let serving = provider.server.serve(input, output, OnEndOfInput::Stop, &stop);
        let served = provider.end_sessions_on(&stop, serving).await;
        provider.shut_down().await;
        served?;
        Ok(ExitCode::SUCCESS)
    })?
}

//! `playground mcp`: the provider, on standard input and output.

use std::path::PathBuf;
use std::process::ExitCode;

use super::demo::DemoFlags;
use super::hosting::operator::Operator;
use super::hosting::placement::PlacementFlags;
use super::{Common, runtime};
use crate::hosting::tenants::TenantName;
use crate::provider::{Mode, OnEndOfInput, Provider, stdio};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  playground mcp ~/project
  playground mcp --policy read-only ~/project ~/notes
  playground mcp --backend ssh --host me@build-host")]
pub(super) struct Args {
    /// The directories to grant [default: $PLAYGROUND_ROOT, the policy's, or the current one]
    #[arg(value_name = "DIR", conflicts_with_all = ["demo", "backend"])]
    dirs: Vec<std::ffi::OsString>,

    #[command(flatten)]
    demo: DemoFlags,

    /// With --backend: the tenant to serve, which is made on first use
    #[arg(
        long,
        value_name = "NAME",
        default_value = "default",
        requires = "backend",
        help_heading = "Backend"
    )]
    tenant: TenantName,

    #[command(flatten)]
    placement: PlacementFlags,
}

pub(super) fn run(args: Args, common: &Common) -> anyhow::Result<ExitCode> {
    if args.demo.demo {
        anyhow::ensure!(args.placement.backend.is_none(), "--demo takes no --backend");
        return args.demo.run_in_fixture();
    }
    if args.placement.backend.is_some() {
        let tenants = Operator::open(common)?.tenants;
        let placement = args.placement.resolve(&tenants.hosting, &args.tenant)?;
        crate::hosting::stdio::serve(
            tenants,
            &args.tenant,
            placement,
            common.tenant_policy()?.as_deref(),
        )?;
        return Ok(ExitCode::SUCCESS);
    }
    let dirs: Vec<PathBuf> = args.dirs.into_iter().map(PathBuf::from).collect();
    let provider = Provider::start(common.setup(&dirs)?, Mode::Stdio)?;
    runtime::block_on(async {
        let ((input, output), stop) = (stdio::open()?, runtime::stop_signal()?);
        let serving = provider.server.serve(input, output, OnEndOfInput::Stop, &stop);
        let served = provider.end_sessions_on(&stop, serving).await;
        provider.shut_down().await;
        served?;
        Ok(ExitCode::SUCCESS)
    })?
}

//! The two ends of the link to a tenant's pod.

use std::net::IpAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use crate::cli::{Common, runtime};
use crate::hosting::backends::kubernetes;
use crate::hosting::tenants::TenantName;
use crate::state::State;

#[derive(clap::Subcommand)]
pub(super) enum PodProcess {
    Pod {
        name: TenantName,
        #[arg(long)]
        keys: PathBuf,
        #[arg(long)]
        address: IpAddr,
    },
    PodLink {
        request: String,
        #[arg(long)]
        terminal: bool,
    },
}

pub(super) fn run(process: PodProcess, common: &Common) -> anyhow::Result<ExitCode> {
    match process {
        PodProcess::Pod { name, keys, address } => runtime::block_on(async {
            let (state, stop) = (State::open(common.state().as_deref())?, runtime::stop_signal()?);
            kubernetes::pod::serve(&state, &name, &keys, address, &stop).await?;
            Ok(ExitCode::SUCCESS)
        })?,
        PodProcess::PodLink { request, terminal } => Ok(kubernetes::relay(request, terminal)?),
    }
}

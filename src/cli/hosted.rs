//! `playground hosted`: the processes that hosting starts for itself.

#[cfg(feature = "kubernetes")]
mod pod;

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::process::ExitCode;

use super::{Common, runtime};
use crate::hosting::backends::{local, remote};
use crate::hosting::database::TenantName;
use crate::hosting::supervisor;
use crate::hosting::tenants::{Hosting, Role};
use crate::provider::{Mode, Provider, serve_socket};
use crate::state::State;

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(subcommand)]
    process: Process,
    /// On a far side: whose tenant this is
    #[arg(long, global = true)]
    site: Option<TenantName>,
}

#[derive(clap::Subcommand)]
enum Process {
    Supervisor,
    Provider {
        name: TenantName,
    },
    Worker(Run),
    Attach(Run),
    Remote {
        request: String,
    },
    #[cfg(feature = "kubernetes")]
    #[command(flatten)]
    Kubernetes(pod::Process),
}

#[derive(clap::Args)]
struct Run {
    name: TenantName,
    #[arg(last = true)]
    command: Vec<OsString>,
}

pub(super) fn run(args: Args, common: &Common) -> anyhow::Result<ExitCode> {
    let site = args.site.as_ref().map(TenantName::as_str);
    let hosting =
        || anyhow::Ok(Hosting::open_for(State::open(common.state().as_deref())?.path(), site)?);
    let fallback = common.tenant_policy()?;
    let announce =
        |name, role| anyhow::Ok(local::announce(&hosting()?, &name, fallback.as_deref(), role)?);
    let run_as = |role, Run { name, command }| {
        let (setup, _presence) = announce(name, role)?.enter()?;
        super::run::in_sandbox(setup, command)
    };
    match args.process {
        Process::Supervisor => {
            let gateway = std::io::stdin().as_fd().try_clone_to_owned()?.into();
            supervisor::serve(&gateway, &hosting()?, fallback.as_deref())?;
            Ok(ExitCode::SUCCESS)
        }
        Process::Provider { name } => announce(name, Role::Provider)
            .and_then(provide)
            .inspect_err(|error| local::report_start(&Err(format!("{error:#}")))),
        #[cfg(feature = "kubernetes")]
        Process::Kubernetes(process) => pod::run(process, common),
        Process::Worker(run) => run_as(Role::Worker, run),
        Process::Attach(run) => run_as(Role::Attach, run),
        Process::Remote { request } => {
            Ok(remote::answer(&State::open(common.state().as_deref())?, &request)?)
        }
    }
}

fn provide(announced: local::Announced) -> anyhow::Result<ExitCode> {
    let listener = announced.listen()?;
    let (setup, _presence) = announced.enter()?;
    let idle = setup.policy.limits.idle;
    let running = Provider::start(setup, Mode::Hosted)?;
    runtime::block_on(async {
        let serve = async {
            let stop = runtime::stop_signal()?;
            running.try_a_session().await?;
            local::report_start(&Ok(()));
            running.end_sessions_on(&stop, serve_socket(&running, listener, idle, &stop)).await?;
            Ok(ExitCode::SUCCESS)
        };
        let served = serve.await;
        running.shut_down().await;
        served
    })?
}

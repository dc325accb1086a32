//! `playground hosted`: the processes that hosting starts for itself.

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::process::ExitCode;

use crate::cli::{Common, runtime};
use crate::hosting::backends::{local, remote};
use crate::hosting::tenants::{HostingDir, ProcessKind, TenantName};
use crate::hosting::{bridge, supervisor};
use crate::provider::{Mode, Provider, serve_socket};
use crate::state::State;

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    #[command(subcommand)]
    process: HostedProcess,
    /// On a remote host: the id of the tenant's controller
    #[arg(long = "site", global = true)]
    controller: Option<TenantName>,
}

#[derive(clap::Subcommand)]
enum HostedProcess {
    Supervisor,
    Provider {
        name: TenantName,
    },
    Worker(SandboxedCommand),
    Attach(SandboxedCommand),
    Bridge {
        name: TenantName,
        url: String,
        #[arg(last = true)]
        command: Vec<String>,
    },
    Remote {
        request: String,
    },
    #[cfg(feature = "kubernetes")]
    #[command(flatten)]
    Kubernetes(super::pod::PodProcess),
}

#[derive(clap::Args)]
struct SandboxedCommand {
    name: TenantName,
    #[arg(last = true)]
    command: Vec<OsString>,
}

pub(super) fn run(args: Args, common: &Common) -> anyhow::Result<ExitCode> {
    let controller = args.controller.as_ref().map(TenantName::as_str);
    let hosting = || {
        anyhow::Ok(HostingDir::open(State::open(common.state().as_deref())?.path(), controller)?)
    };
    let fallback = common.tenant_policy()?;
    let register =
        |name, kind| anyhow::Ok(local::register(&hosting()?, &name, fallback.as_deref(), kind)?);
    let run_as = |kind, SandboxedCommand { name, command }| {
        let mut process = register(name, kind)?;
        process.shows_own_program = command.first().is_some_and(|it| it == local::OWN_PROGRAM);
        let (setup, _process_lock) = process.enter()?;
        crate::cli::run::in_sandbox(setup, command)
    };
    match args.process {
        HostedProcess::Supervisor => {
            let gateway = std::io::stdin().as_fd().try_clone_to_owned()?.into();
            let usage = std::io::stdout().as_fd().try_clone_to_owned()?.into();
            supervisor::serve(&gateway, usage, &hosting()?, fallback.as_deref())?;
            Ok(ExitCode::SUCCESS)
        }
        HostedProcess::Provider { name } => name.span().in_scope(|| {
            let served = register(name.clone(), ProcessKind::Provider)
                .and_then(|process| provide(process, name.is_sandbox_id()));
            served.inspect_err(|error| local::report_start(&Err(format!("{error:#}"))))
        }),
        #[cfg(feature = "kubernetes")]
        HostedProcess::Kubernetes(process) => super::pod::run(process, common),
        HostedProcess::Worker(run) => run_as(ProcessKind::Worker, run),
        HostedProcess::Attach(run) => run_as(ProcessKind::Attach, run),
        HostedProcess::Bridge { name, url, command } => {
            Ok(runtime::block_on(bridge::serve(&name, &url, &command))??.into())
        }
        HostedProcess::Remote { request } => {
            Ok(remote::answer(&State::open(common.state().as_deref())?, &request)?)
        }
    }
}

fn provide(process: local::TenantProcess, is_sandbox: bool) -> anyhow::Result<ExitCode> {
    let listener = process.listen()?;
    let (setup, _process_lock) = process.enter()?;
    let idle = setup.policy.limits.idle;
    let provider = Provider::start(setup, Mode::Hosted)?;
    runtime::block_on(async {
        let serve = async {
            let stop = runtime::stop_signal()?;
            match provider.sessions().filter(|_| is_sandbox) {
                // Its first call follows at once, and needs this very session.
                Some(sessions) => sessions.prepare_default().await?,
                None => provider.try_a_session().await?,
            }
            tracing::debug!("the provider is ready");
            local::report_start(&Ok(()));
            provider.end_sessions_on(&stop, serve_socket(&provider, listener, idle, &stop)).await?;
            Ok(ExitCode::SUCCESS)
        };
        let served = serve.await;
        provider.shut_down().await;
        served
    })?
}

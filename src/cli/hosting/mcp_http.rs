//! `playground mcp-http`.

use std::io::Write;
use std::net::{SocketAddr, TcpListener};
use std::num::NonZeroU32;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use rustix::process::{Resource, getrlimit};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::cli::Common;
use crate::cli::common::size;
use crate::hosting::gateway::{
    AllowedOrigins, Gateway, PublicUrl, RequestLimits, SplitLimit, WebOrigin, open_and_confine,
};
use crate::policy::hosts::HostPattern;

/// A little longer than `exec` waits by default.
const GRACE: Duration = Duration::from_secs(35);

const EXAMPLES: &str = "\
Examples:
  playground user create alice     Prints the token for `Authorization: Bearer`
  playground mcp-http              Serves http://127.0.0.1:8377/mcp
  playground mcp-http --public-url https://mcp.example.com
                                   With OAuth too, behind a TLS proxy

--policy is for tenants that have none of their own.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(in crate::cli) struct Args {
    /// Where to listen
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8377", value_parser = address)]
    bind: SocketAddr,
    /// The URL by which clients reach this server; turns OAuth on
    #[arg(long, value_name = "URL")]
    public_url: Option<PublicUrl>,
    /// Serve Prometheus metrics here, at /metrics, to anyone who can connect
    #[arg(long, value_name = "ADDR", value_parser = address)]
    metrics_bind: Option<SocketAddr>,
    /// Let web pages of this origin call the server (repeatable)
    #[arg(long, value_name = "ORIGIN")]
    allow_origin: Vec<WebOrigin>,
    /// Fetch OAuth clients' metadata from this private address too (repeatable)
    #[arg(long, value_name = "IP:PORT", requires = "public_url")]
    allow_client_address: Vec<HostPattern>,
    #[command(flatten)]
    limits: LimitArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Limits")]
struct LimitArgs {
    /// The largest request body, up to 15MiB
    #[arg(long, value_name = "SIZE", default_value = "4MiB", value_parser = body_size)]
    max_body: usize,
    /// Requests a second from one tenant; twice as many may come at once
    #[arg(long, value_name = "N", default_value = "200")]
    tenant_rate: NonZeroU32,
    /// Requests a second from all tenants
    #[arg(long, value_name = "N", default_value = "10000")]
    rate: NonZeroU32,
    /// Requests under way for one tenant
    #[arg(long, value_name = "N", default_value = "32")]
    tenant_concurrency: NonZeroU32,
    /// Requests under way for all tenants
    #[arg(long, value_name = "N", default_value = "1024")]
    concurrency: NonZeroU32,
    /// Open connections of one tenant
    #[arg(long, value_name = "N", default_value = "64")]
    tenant_connections: NonZeroU32,
    /// Open connections in all
    #[arg(long, value_name = "N", default_value = "4096")]
    connections: NonZeroU32,
    /// Running sandboxes of all API keys
    #[arg(long, value_name = "N", default_value = "2000")]
    max_sandboxes: u32,
}

fn address(text: &str) -> anyhow::Result<SocketAddr> {
    let numeric = text.replacen("localhost:", "127.0.0.1:", 1);
    numeric.parse().ok().context("expected an address and a port, such as 127.0.0.1:8377")
}

/// With what the gateway adds, a body must stay under the provider's 16 MiB for a line.
fn body_size(text: &str) -> anyhow::Result<usize> {
    let bytes = size(text)?;
    anyhow::ensure!((1 << 10..=15 << 20).contains(&bytes), "expected a size from 1KiB to 15MiB");
    Ok(bytes.try_into()?)
}

impl LimitArgs {
    fn resolve(&self) -> anyhow::Result<RequestLimits> {
        Ok(RequestLimits {
            body_bytes: self.max_body,
            rate: SplitLimit::new("rate", self.tenant_rate, self.rate)?,
            concurrency: SplitLimit::new("concurrency", self.tenant_concurrency, self.concurrency)?,
            connections: SplitLimit::new("connections", self.tenant_connections, self.connections)?,
            sandboxes: self.max_sandboxes,
        })
    }
}

pub(super) fn run(args: Args, common: &Common) -> anyhow::Result<ExitCode> {
    let limits = args.limits.resolve()?;
    let origins = AllowedOrigins::new(args.bind, args.public_url.clone(), args.allow_origin)?;
    let listen =
        |address| TcpListener::bind(address).with_context(|| format!("can't listen on {address}"));
    let (clients, scrapers) = (listen(args.bind)?, args.metrics_bind.map(listen).transpose()?);
    let urls = Urls::of(&clients, scrapers.as_ref(), args.public_url.as_ref())?;
    let needed = 2 * u64::from(args.limits.connections.get());
    if let Some(most) = getrlimit(Resource::Nofile).maximum.filter(|most| *most < needed) {
        tracing::warn!("only {most} files may be open: raise `ulimit -Hn`, or lower --connections");
    }
    let (state, policy) = (common.state(), common.tenant_policy()?);
    let handles =
        open_and_confine(state.as_deref(), policy.as_deref(), &args.allow_client_address)?;
    let gateway = Gateway::new(origins, limits, handles);

    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
    let outcome = runtime.block_on(serve(gateway, clients, scrapers, || urls.print(common.json)));
    runtime.shutdown_background();
    outcome.map(|()| ExitCode::SUCCESS)
}

/// The first signal lets requests finish, and a second doesn't wait for them. SIGHUP reloads.
async fn serve(
    gateway: Arc<Gateway>,
    clients: TcpListener,
    scrapers: Option<TcpListener>,
    announce: impl FnOnce(),
) -> anyhow::Result<()> {
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let mut signalled =
        async || tokio::select! { _ = interrupt.recv() => (), _ = terminate.recv() => () };
    let stop = CancellationToken::new();
    let grace_over = async {
        signalled().await;
        stop.cancel();
        let _ = tokio::time::timeout(GRACE, signalled()).await;
        tracing::warn!("stopping with requests still under way; their commands go on");
    };
    let (mut hangups, reloaded) = (signal(SignalKind::hangup())?, Arc::clone(&gateway));
    tokio::spawn(async move {
        while hangups.recv().await.is_some() {
            reloaded.reload();
        }
    });
    announce();
    tokio::select! {
        served = gateway.serve(clients, scrapers, &stop) => Ok(served?),
        () = grace_over => Ok(()),
    }
}

struct Urls {
    local: String,
    public: Option<String>,
    metrics: Option<String>,
}

impl Urls {
    fn of(
        clients: &TcpListener,
        scrapers: Option<&TcpListener>,
        public: Option<&PublicUrl>,
    ) -> std::io::Result<Self> {
        let scrapers = scrapers.map(TcpListener::local_addr).transpose()?;
        Ok(Self {
            local: format!("http://{}/mcp", clients.local_addr()?),
            public: public.map(|url| format!("{url}/mcp")),
            metrics: scrapers.map(|address| format!("http://{address}/metrics")),
        })
    }

    fn print(&self, as_json: bool) {
        let Self { local, public, metrics } = self;
        let report = if as_json {
            json!({ "url": local, "public_url": public, "metrics_url": metrics }).to_string()
        } else {
            let public = public.iter().map(|url| format!("\nPublic URL, with OAuth: {url}"));
            let metrics = metrics.iter().map(|url| format!("\nMetrics: {url}"));
            format!("Serving {local}{}", public.chain(metrics).collect::<String>())
        };
        let _ = writeln!(std::io::stdout(), "{report}");
    }
}

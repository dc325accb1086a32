//! The address guard: resolve once, check what came back, and dial only what was checked.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::select_ok;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};

use super::address::special_kind;
use super::network::{Network, Stream, within};
use super::refusal::{Failure, Refusal};
use super::upstream;
use crate::policy::hosts::{Host, HostPattern, Target};

const RESOLVE_TIME: Duration = Duration::from_secs(15);
/// Behind a proxy the host's own resolver often never answers, and nothing depends on it.
const CHAINED_RESOLVE_TIME: Duration = Duration::from_secs(2);
const CONNECT_TIME: Duration = Duration::from_secs(20);
/// The head start of each address over the next, as RFC 8305 recommends.
const STAGGER: Duration = Duration::from_millis(250);
const MAX_ADDRESSES: usize = 16;

/// The entry of `allow` that admits `target`, as far as that is known without a look-up.
pub(crate) fn explain<'a>(
    allow: &'a [HostPattern],
    target: &Target,
) -> Result<&'a HostPattern, Refusal> {
    let entry = allow.iter().find(|entry| entry.matches(target));
    let entry = entry.ok_or_else(|| Refusal::NotAllowed(target.clone()))?;
    if let Some(addresses) = known_addresses(target) {
        screen(allow, target, addresses)?;
    }
    Ok(entry)
}

/// Makes connections that reach public addresses, and the `listed` ones, only.
pub(crate) struct Guard {
    network: Arc<dyn Network>,
    listed: Vec<HostPattern>,
    upstream: Matcher,
}

/// What a connection is for. The host's own proxy takes the two differently.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Carrying {
    Bytes,
    PlainHttp,
}

pub(super) struct Connection {
    pub(super) stream: Stream,
    /// What was dialled: the target, or the host's own proxy.
    pub(super) address: SocketAddr,
    /// Set when the stream ends at the host's own proxy, which expects absolute URLs.
    pub(super) upstream: Option<Intercept>,
}

impl Guard {
    pub(crate) fn new(
        network: Arc<dyn Network>,
        listed: Vec<HostPattern>,
        upstream: Matcher,
    ) -> Self {
        Self { network, listed, upstream }
    }

    pub(super) async fn connect(
        &self,
        target: &Target,
        carrying: Carrying,
    ) -> Result<Connection, Failure> {
        if let Some(proxy) = upstream::choose(&self.upstream, target, carrying) {
            return self.chain(target, carrying, proxy).await;
        }
        let resolved = self.resolve(target, RESOLVE_TIME).await;
        let resolved =
            resolved.map_err(|cause| Failure::Resolve { target: target.clone(), cause })?;
        let checked = screen(&self.listed, target, resolved)?;
        let dialled = self.dial(checked).await;
        let (stream, address) =
            dialled.map_err(|cause| Failure::Connect { target: target.clone(), cause })?;
        Ok(Connection { stream, address, upstream: None })
    }

    /// The host's proxy is given the name, as its own rules need, and resolves it for itself.
    /// What this host can see to be private is still refused.
    async fn chain(
        &self,
        target: &Target,
        carrying: Carrying,
        proxy: Intercept,
    ) -> Result<Connection, Failure> {
        if let Ok(resolved) = self.resolve(target, CHAINED_RESOLVE_TIME).await {
            // The other proxy may pick any of them.
            for address in resolved {
                screen(&self.listed, target, vec![address])?;
            }
        }
        let through = async {
            let resolved = self.resolve(&upstream::target(&proxy)?, RESOLVE_TIME).await?;
            let (stream, address) = self.dial(resolved).await?;
            let (stream, upstream) = match carrying {
                Carrying::PlainHttp => (stream, Some(proxy)),
                Carrying::Bytes => {
                    let tunnel = upstream::open_tunnel(stream, &proxy, target);
                    (within(CONNECT_TIME, tunnel).await?, None)
                }
            };
            Ok(Connection { stream, address, upstream })
        };
        through.await.map_err(|cause| Failure::Upstream { target: target.clone(), cause })
    }

    /// At least one address.
    async fn resolve(&self, target: &Target, limit: Duration) -> io::Result<Vec<SocketAddr>> {
        if let Some(addresses) = known_addresses(target) {
            return Ok(addresses);
        }
        let name = target.host.to_string();
        let mut addresses = within(limit, self.network.resolve(&name, target.port)).await?;
        addresses.truncate(MAX_ADDRESSES);
        if addresses.is_empty() {
            return Err(io::Error::other("the name has no address"));
        }
        Ok(addresses)
    }

    async fn dial(&self, addresses: Vec<SocketAddr>) -> io::Result<(Stream, SocketAddr)> {
        let attempts = (0..).zip(addresses).map(|(turn, address)| {
            Box::pin(async move {
                if turn > 0 {
                    tokio::time::sleep(STAGGER * turn).await;
                }
                io::Result::Ok((self.network.dial(address).await?, address))
            })
        });
        Ok(within(CONNECT_TIME, select_ok(attempts)).await?.0)
    }
}

/// The addresses of a literal, or of `localhost`, which RFC 6761 keeps away from resolvers.
pub(super) fn known_addresses(target: &Target) -> Option<Vec<SocketAddr>> {
    match &target.host {
        Host::Address(ip) => Some(vec![(*ip, target.port).into()]),
        Host::Name(name) if name == "localhost" => Some(vec![
            (Ipv4Addr::LOCALHOST, target.port).into(),
            (Ipv6Addr::LOCALHOST, target.port).into(),
        ]),
        Host::Name(_) => None,
    }
}

/// Keeps the addresses that may be dialled, and refuses if that leaves none.
fn screen(
    listed: &[HostPattern],
    target: &Target,
    mut addresses: Vec<SocketAddr>,
) -> Result<Vec<SocketAddr>, Refusal> {
    let mut first_refused = None;
    addresses.retain(|&address| {
        let is_listed = listed.iter().any(|entry| entry.lists(address));
        let kind = special_kind(address.ip()).filter(|_| !is_listed);
        first_refused = first_refused.or(kind.map(|kind| (address, kind)));
        kind.is_none()
    });
    match first_refused {
        Some((address, kind)) if addresses.is_empty() => {
            Err(Refusal::NotPublic { target: target.clone(), address, kind })
        }
        _ => Ok(addresses),
    }
}

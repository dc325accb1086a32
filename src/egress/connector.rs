//! Connects to a target: resolves it once, checks the answer, and dials only what was checked.
//! With a second look-up, DNS rebinding could swap in a private address after the check.

use std::borrow::Cow;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::select_ok;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use parking_lot::Mutex;

use super::address::{known_addresses, special_kind};
use super::asked::AskedHosts;
use super::client::TlsClient;
use super::error::{ProxyError, Refusal};
use super::socks;
use super::transport::{Stream, Transport, within};
use super::upstream::{self, Protocol, Traffic};
use crate::policy::hosts::{Host, HostPattern, Target};
use crate::policy::narrowing::Narrowing;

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
        permitted_addresses(allow, target, addresses)?;
    }
    Ok(entry)
}

pub(crate) enum Admission<'a> {
    Allowed,
    /// It takes the user's answer, by this entry of `network.ask`.
    Asked(&'a HostPattern),
}

/// As [`explain`], with the hosts that may be asked for. What no answer could open isn't asked.
pub(crate) fn admission<'a>(
    allow: &[HostPattern],
    ask: &'a [HostPattern],
    target: &Target,
) -> Result<Admission<'a>, Refusal> {
    let Err(refusal) = explain(allow, target) else { return Ok(Admission::Allowed) };
    let entry = ask.iter().find(|entry| entry.matches(target)).ok_or(refusal)?;
    explain(&[allow, ask].concat(), target)?;
    Ok(Admission::Asked(entry))
}

/// Makes connections that reach public addresses, and the `listed` ones, only.
pub(crate) struct Connector {
    transport: Arc<dyn Transport>,
    listed: Vec<HostPattern>,
    pub(super) asked: AskedHosts,
    pub(super) narrowing: Mutex<Narrowing>,
    upstream: Matcher,
    /// For an `https://` proxy, and origins that are sent a secret. Other TLS passes through unread.
    pub(super) tls: TlsClient,
}

pub(super) struct Connection {
    pub(super) stream: Stream,
    /// What was dialled: the target, or the host's own proxy.
    pub(super) address: SocketAddr,
    /// The target's addresses, as far as this host knows them.
    pub(super) resolved: Vec<IpAddr>,
    /// Set when the stream ends at the host's own proxy, which expects absolute URLs.
    pub(super) upstream: Option<Intercept>,
}

impl Connector {
    pub(crate) fn new(
        transport: Arc<dyn Transport>,
        listed: Vec<HostPattern>,
        upstream: Matcher,
        tls: TlsClient,
    ) -> Self {
        let (asked, narrowing) = (AskedHosts::new(Vec::new()), Mutex::default());
        Self { transport, listed, asked, narrowing, upstream, tls }
    }

    pub(super) fn asking_for(self, ceiling: &[HostPattern]) -> Self {
        Self { asked: AskedHosts::new(ceiling.to_vec()), ..self }
    }

    /// A private address that `network.ask` spells out counts as listed once the user has allowed
    /// that very address. So allowing a name never opens an address that it leads to.
    async fn listed_among(&self, found: &[SocketAddr]) -> Result<Cow<'_, [HostPattern]>, Refusal> {
        let to_ask_for = |&address: &SocketAddr| {
            let entry = self.asked.ceiling.iter().find(|entry| entry.lists(address))?;
            let is_listed = self.listed.iter().any(|entry| entry.lists(address));
            (!is_listed && special_kind(address.ip()).is_some()).then_some((address, entry))
        };
        let Some((address, entry)) = found.iter().find_map(to_ask_for) else {
            return Ok(Cow::Borrowed(&self.listed));
        };
        self.asked.admit(&address.into()).await?;
        Ok(self.listed.iter().chain([entry]).cloned().collect())
    }

    /// Whether plain HTTP for `target` goes to an HTTP proxy of the host's.
    pub(super) fn chains_plain_http(&self, target: &Target) -> bool {
        let proxy = upstream::choose(&self.upstream, target, Traffic::PlainHttp);
        proxy.is_some_and(|it| matches!(it.uri().scheme_str(), Some("http" | "https")))
    }

    pub(super) async fn connect(
        &self,
        target: &Target,
        traffic: Traffic,
    ) -> Result<Connection, ProxyError> {
        if let Some(proxy) = upstream::choose(&self.upstream, target, traffic) {
            return self.chain(target, traffic, proxy).await;
        }
        let resolved = self.resolve(target, RESOLVE_TIME).await;
        let resolved =
            resolved.map_err(|cause| ProxyError::Resolve { target: target.clone(), cause })?;
        let listed = self.listed_among(&resolved).await?;
        let mut checked = permitted_addresses(&listed, target, resolved)?;
        checked.retain(|it| self.narrowing.lock().permits(&target.host, Some(it.ip())));
        if checked.is_empty() {
            return Err(Refusal::Narrowed(target.clone()).into());
        }
        let dialled = self.dial(checked).await;
        let (stream, address) =
            dialled.map_err(|cause| ProxyError::Connect { target: target.clone(), cause })?;
        Ok(Connection {
            stream,
            address,
            resolved: vec![address.ip().to_canonical()],
            upstream: None,
        })
    }

    /// The host's proxy is given the name, as its own rules need, and resolves it for itself.
    /// What this host can see to be private is still refused.
    async fn chain(
        &self,
        target: &Target,
        traffic: Traffic,
        proxy: Intercept,
    ) -> Result<Connection, ProxyError> {
        let known = self.look_up(&target.host).await;
        let permits = |ip| self.narrowing.lock().permits(&target.host, ip);
        if known.iter().any(|ip| !permits(Some(*ip))) || (known.is_empty() && !permits(None)) {
            return Err(Refusal::Narrowed(target.clone()).into());
        }
        // The other proxy may pick any of them.
        for &ip in &known {
            let address = vec![(ip, target.port).into()];
            permitted_addresses(&self.listed_among(&address).await?, target, address)?;
        }
        let through = async {
            let (listening, protocol) = upstream::locate(&proxy)?;
            let resolved = self.resolve(&listening, RESOLVE_TIME).await?;
            let (mut stream, address) = self.dial(resolved).await?;
            if protocol == Protocol::Https {
                stream = self.tls.secure(stream, &listening).await.map_err(io::Error::other)?;
            }
            let (stream, upstream) = match (protocol, traffic) {
                (Protocol::Socks5, _) => {
                    let tunnel = socks::open_tunnel(stream, proxy.raw_auth(), target);
                    (within(CONNECT_TIME, tunnel).await?, None)
                }
                (_, Traffic::Tunnel) => {
                    let tunnel = upstream::open_http_tunnel(stream, &proxy, target);
                    (within(CONNECT_TIME, tunnel).await?, None)
                }
                (_, Traffic::PlainHttp) => (stream, Some(proxy)),
            };
            Ok(Connection { stream, address, resolved: known, upstream })
        };
        through.await.map_err(|cause| ProxyError::Upstream { target: target.clone(), cause })
    }

    /// Empty if the resolver has no quick answer.
    pub(super) async fn look_up(&self, host: &Host) -> Vec<IpAddr> {
        let target = Target { host: host.clone(), port: 0 };
        let found = self.resolve(&target, CHAINED_RESOLVE_TIME).await.unwrap_or_default();
        found.iter().map(|address| address.ip().to_canonical()).collect()
    }

    /// At least one address.
    async fn resolve(&self, target: &Target, limit: Duration) -> io::Result<Vec<SocketAddr>> {
        if let Some(addresses) = known_addresses(target) {
            return Ok(addresses);
        }
        let name = target.host.to_string();
        let mut addresses = within(limit, self.transport.resolve(&name, target.port)).await?;
        addresses.truncate(MAX_ADDRESSES);
        if addresses.is_empty() {
            return Err(io::Error::other("the name has no address"));
        }
        Ok(addresses)
    }

    async fn dial(&self, addresses: Vec<SocketAddr>) -> io::Result<(Stream, SocketAddr)> {
        let attempts = (0..).zip(addresses).map(|(index, address)| {
            Box::pin(async move {
                if index > 0 {
                    tokio::time::sleep(STAGGER * index).await;
                }
                io::Result::Ok((self.transport.dial(address).await?, address))
            })
        });
        Ok(within(CONNECT_TIME, select_ok(attempts)).await?.0)
    }
}

/// Keeps the addresses that may be dialled, and refuses if that leaves none.
fn permitted_addresses(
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

//! Connects to a target, minding that a host with `network.rules` may answer at the same address.

use std::net::IpAddr;

use futures_util::future::join_all;

use super::address::known_addresses;
use super::connector::Connection;
use super::error::ProxyError;
use super::proxy::Proxy;
use super::rules::{RuleRefusal, governs};
use super::upstream::Traffic;
use crate::policy::hosts::{HostPattern, Target};

impl Proxy {
    /// Also says whether the connection has to be read, since the client's own TLS or `Host` could
    /// ask there for a host that has rules.
    pub(super) async fn connect(
        &self,
        target: &Target,
        traffic: Traffic,
    ) -> Result<(Connection, bool), ProxyError> {
        let is_ruled = governs(&self.rules, target)?;
        let on_this_port = self.rules.iter().map(|it| &it.host);
        let on_this_port = on_this_port.filter(|it| !is_ruled && it.has_port(target.port));
        let ruled = join_all(on_this_port.map(|host| self.locate(host))).await;
        let refuse = |ruled: &HostPattern| {
            Err(RuleRefusal::SharedAddress { target: target.clone(), ruled: ruled.clone() }.into())
        };

        // A bare address picks no site. It is refused too where it can't be compared.
        for address in known_addresses(target).unwrap_or_default() {
            let may_be_there = |at: &Vec<IpAddr>| at.is_empty() || at.contains(&address.ip());
            if let Some((host, _)) = ruled.iter().find(|(_, at)| may_be_there(at)) {
                return refuse(host);
            }
        }
        let connection = self.connector.connect(target, traffic).await?;
        let is_there = |at: &Vec<IpAddr>| connection.resolved.iter().any(|it| at.contains(it));
        let Some((host, _)) = ruled.iter().find(|(_, at)| is_there(at)) else {
            return Ok((connection, is_ruled));
        };
        // Anybody can point a name there, and without TLS nothing shows that it is another site.
        let is_spelled_out = self.allow.iter().any(|it| it.host() == Some(&target.host));
        if matches!(traffic, Traffic::PlainHttp) && !is_spelled_out {
            return refuse(host);
        }
        Ok((connection, true))
    }

    /// A wildcard's addresses aren't known.
    async fn locate<'a>(&self, pattern: &'a HostPattern) -> (&'a HostPattern, Vec<IpAddr>) {
        let Some(host) = pattern.host() else { return (pattern, Vec::new()) };
        (pattern, self.ruled_addresses.of(host, self.connector.look_up(host)).await)
    }
}

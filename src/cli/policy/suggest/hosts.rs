//! From the connections that were refused to entries of `network.allow`.

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::text::{ALLOW, Suggestion};
use crate::policy::hosts::{Host, HostPattern};

/// Where clouds hand out the machine's credentials, beside the link-local addresses.
const METADATA: [&str; 4] =
    ["168.63.129.16", "100.100.100.200", "[fd00:ec2::254]", "metadata.google.internal"];

pub(super) fn suggest(refused: &BTreeSet<String>, suggestion: &mut Suggestion) {
    // No name may lead to loopback.
    let spell = |target: &String| match target.strip_prefix("localhost:") {
        Some(port) => format!("127.0.0.1:{port}"),
        None => target.clone(),
    };
    let targets: BTreeSet<_> = refused.iter().map(spell).collect();
    for target in &targets {
        let Ok(pattern) = target.parse::<HostPattern>() else { continue };
        let Some(host) = pattern.host() else { continue };
        let is_link_local = match host {
            Host::Address(IpAddr::V4(address)) => address.is_link_local(),
            Host::Address(IpAddr::V6(address)) => address.is_unicast_link_local(),
            Host::Name(_) => false,
        };
        if is_link_local || METADATA.contains(&host.to_string().as_str()) {
            suggestion.withhold(target, "a cloud's credentials are given out at such an address");
        } else if pattern.loopback().is_none() {
            suggestion.add(ALLOW, target, "the command connects to it".into());
        } else if !target.strip_prefix("[::1]").is_some_and(|port| targets.contains(&format!("127.0.0.1{port}"))) {
            suggestion.add(ALLOW, target, "the command connects to this port of your machine".into());
        }
    }
}

//! From the connections that were refused to entries of `network.allow`.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};

use super::text::{ALLOW, Suggestion};
use crate::egress::is_link_local;
use crate::policy::Network;
use crate::policy::hosts::{Host, HostPattern, Target};

/// Where clouds hand out the machine's credentials, beside the link-local addresses.
#[rustfmt::skip]
const METADATA: &[&str] = &[
    "168.63.129.16", "100.100.100.200", "192.0.0.192", "[fd00:ec2::254]", "[fd00:ec2::23]",
    "[fd20:ce::254]", "metadata", "metadata.google.internal", "metadata.goog", "instance-data",
];

pub(super) fn suggest(refused: &BTreeSet<String>, network: &Network, suggestion: &mut Suggestion) {
    // No name may lead to loopback.
    let spell = |target: &String| match target.strip_prefix("localhost:") {
        Some(port) => format!("127.0.0.1:{port}"),
        None => target.clone(),
    };
    let entries: BTreeSet<_> = refused.iter().map(spell).collect();
    for entry in &entries {
        let Ok(pattern) = entry.parse::<HostPattern>() else { continue };
        let Some((host, port)) = pattern.host().zip(pattern.port()) else { continue };
        let target = Target { host: host.clone(), port };
        match (objection(&target, network), pattern.loopback()) {
            (Some(cause), _) => suggestion.withhold(entry, cause),
            (None, None) => suggestion.add(ALLOW, entry, "the command connects to it".into()),
            // A program that is given `localhost` tries both.
            (None, Some(address))
                if address.is_ipv6()
                    && entries.contains(&format!("{}:{port}", Ipv4Addr::LOCALHOST)) => {}
            (None, Some(_)) => {
                suggestion.add(ALLOW, entry, "the command connects to this port of yours".into());
            }
        }
    }
}

fn objection(target: &Target, network: &Network) -> Option<&'static str> {
    let address = match target.host {
        Host::Address(address) => Some(address),
        Host::Name(_) => None,
    };
    if address.is_some_and(is_link_local) || METADATA.contains(&target.host.to_string().as_str()) {
        Some("a cloud's credentials are given out at such an address")
    } else if network.rules.iter().any(|rule| rule.governs(target)) {
        Some("the host has network.rules, which only you should widen")
    } else if address.as_ref().is_some_and(IpAddr::is_loopback)
        && network.publish.contains(&target.port)
    {
        Some("the port is in network.publish")
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::Policy;

    /// Only text is judged here, and nothing is dialled.
    #[test]
    fn no_metadata_service_or_ruled_host_is_suggested() {
        let policy = "version = 1\n[network]\nallow = ['ruled.test']\npublish = [3000]
                      rules = [{ host = 'ruled.test', methods = ['GET'] }]";
        let policy = Policy::from_toml(policy).unwrap();
        let refused = "169.254.169.254:80 [64:ff9b::a9fe:a9fe]:80 [fe80::1]:80 metadata:80 \
                       ruled.test:22 127.0.0.1:3000 10.1.2.3:8443 localhost:81 [::1]:81 [::1]:82";
        let mut suggestion = Suggestion::default();
        suggest(&refused.split(' ').map(Into::into).collect(), &policy.network, &mut suggestion);
        let entries: Vec<_> = suggestion.lines.iter().map(|it| it.entry.as_str()).collect();
        assert_eq!(entries, ["10.1.2.3:8443", "127.0.0.1:81", "[::1]:82"]);
        assert_eq!(suggestion.withheld.len(), 6);
    }
}

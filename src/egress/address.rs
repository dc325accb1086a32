//! Which addresses are on the public internet.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use ipnet::{Ipv4Net, Ipv6Net};

use crate::policy::hosts::{Host, Target};

const LOOPBACK: &str = "loopback";
const PRIVATE: &str = "private";
const LINK_LOCAL: &str = "link-local";
const RESERVED: &str = "reserved";

const fn v4(octets: [u8; 4], prefix: u8) -> Ipv4Net {
    Ipv4Net::new_assert(Ipv4Addr::from_octets(octets), prefix)
}

const fn v6(first: u16, second: u16, prefix: u8) -> Ipv6Net {
    Ipv6Net::new_assert(Ipv6Addr::new(first, second, 0, 0, 0, 0, 0, 0), prefix)
}

const SPECIAL_V4: [(Ipv4Net, &str); 15] = [
    (v4([0, 0, 0, 0], 8), LOOPBACK), // connecting to 0.0.0.0 reaches this host
    (v4([10, 0, 0, 0], 8), PRIVATE),
    (v4([100, 64, 0, 0], 10), PRIVATE), // carrier-grade NAT, and overlay networks
    (v4([127, 0, 0, 0], 8), LOOPBACK),
    (v4([168, 63, 129, 16], 32), PRIVATE), // Azure's host services, in public space
    (v4([169, 254, 0, 0], 16), LINK_LOCAL), // clouds' metadata services
    (v4([172, 16, 0, 0], 12), PRIVATE),
    (v4([192, 0, 0, 0], 24), RESERVED),
    (v4([192, 0, 2, 0], 24), RESERVED),
    (v4([192, 168, 0, 0], 16), PRIVATE),
    (v4([198, 18, 0, 0], 15), RESERVED),
    (v4([198, 51, 100, 0], 24), RESERVED),
    (v4([203, 0, 113, 0], 24), RESERVED),
    (v4([224, 0, 0, 0], 4), RESERVED), // multicast
    (v4([240, 0, 0, 0], 4), RESERVED),
];

const SPECIAL_V6: [(Ipv6Net, &str); 6] = [
    (v6(0, 0, 127), LOOPBACK),     // `::` and `::1`
    (v6(0x2001, 0, 23), RESERVED), // Teredo among them, which embeds any IPv4 address
    (v6(0x2001, 0xdb8, 32), RESERVED),
    (v6(0x2002, 0, 16), RESERVED), // 6to4, likewise
    (v6(0xfc00, 0, 7), PRIVATE),
    (v6(0xfe80, 0, 10), LINK_LOCAL),
];

const GLOBAL_V6: Ipv6Net = v6(0x2000, 0, 3);

/// On an IPv6-only network every IPv4 host appears under this prefix.
const NAT64: Ipv6Net = v6(0x64, 0xff9b, 96);

/// The kind of address that `ip` is, unless it is public.
pub(super) fn special_kind(ip: IpAddr) -> Option<&'static str> {
    match ip.to_canonical() {
        IpAddr::V4(ip) => {
            SPECIAL_V4.iter().find_map(|(net, kind)| net.contains(&ip).then_some(*kind))
        }
        IpAddr::V6(ip) if NAT64.contains(&ip) => {
            let [.., a, b, c, d] = ip.octets();
            special_kind([a, b, c, d].into())
        }
        IpAddr::V6(ip) => SPECIAL_V6
            .iter()
            .find_map(|(net, kind)| net.contains(&ip).then_some(*kind))
            .or((!GLOBAL_V6.contains(&ip)).then_some(RESERVED)),
    }
}

#[cfg(target_os = "linux")]
pub(crate) fn is_link_local(ip: IpAddr) -> bool {
    special_kind(ip) == Some(LINK_LOCAL)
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

//! Brings a session's TCP connections to outside addresses, on any port, to the proxy's listener.
//!
//! In the session's network namespace, this does what these commands would, over netlink:
//!
//! ```text
//! ip address add 127.0.0.2/8 dev lo
//! nft add table ip playground
//! nft add chain ip playground playground '{ type filter hook prerouting priority 0; }'
//! nft add rule ip playground playground ip daddr != 127.0.0.0/8 \
//!     meta l4proto tcp tproxy to 127.0.0.1:PORT
//! ip route add local default dev lo src 127.0.0.1 table main
//! ```
//!
//! Isolation doesn't rest on any of it: the namespace still has no device but its loopback.
//! Unlike NAT, TPROXY tracks no connections, and leaves the dialled address for `getsockname`.

use std::io;
use std::net::{IpAddr, Ipv6Addr, TcpListener};

use rustix::net::{AddressFamily, Protocol, RecvFlags, SendFlags, SocketType, netlink};
use socket2::SockRef;

// From linux/netfilter/nf_tables.h, which also numbers the attributes that the comments name.
const NEW_TABLE: u16 = 0xa00;
const NEW_CHAIN: u16 = 0xa03;
const NEW_RULE: u16 = 0xa06;
const REGISTER: [u8; 4] = 1_u32.to_be_bytes();
const SECOND_REGISTER: [u8; 4] = 2_u32.to_be_bytes();
const PREROUTING: [u8; 4] = 0_u32.to_be_bytes();
const NETWORK_HEADER: [u8; 4] = 1_u32.to_be_bytes();
const META_L4PROTO: [u8; 4] = 16_u32.to_be_bytes();
const EQUAL: u32 = 0;
const NOT_EQUAL: u32 = 1;

const NAME: &[u8] = b"playground\0";
/// In every network namespace.
const LOOPBACK_INDEX: u32 = 1;
const CREATE: i32 = libc::NLM_F_CREATE;
const ACK: i32 = libc::NLM_F_ACK;

/// `listener` is on loopback. Takes CAP_NET_ADMIN, and the kernel's `nft_tproxy`.
pub(super) fn redirect_to(listener: &TcpListener) -> io::Result<()> {
    let (address, socket) = (listener.local_addr()?, SockRef::from(listener));
    // Where the IP header has the destination, and how many bytes of it say "loopback".
    let (family, offset, prefix, loopback) = match address.ip() {
        IpAddr::V4(ip) => {
            socket.set_ip_transparent_v4(true)?;
            (libc::AF_INET as u8, 16_u32, 1_u32, ip.octets().to_vec())
        }
        IpAddr::V6(ip) => {
            socket.set_ip_transparent_v6(true)?;
            (libc::AF_INET6 as u8, 24, 16, ip.octets().to_vec())
        }
    };

    add_second_address(address.ip())?;

    // LIST_ELEM, with NAME and DATA
    let expression = |name: &str, values: &[(u16, &[u8])]| {
        let name = [name.as_bytes(), b"\0"].concat();
        attributes(&[(1, &attributes(&[(1, &name), (2, &attributes(values))]))])
    };
    let data = |bytes: &[u8]| attributes(&[(1, bytes)]);
    let compare = |operator: u32, with: &[u8]| {
        // SREG, OP, DATA
        expression("cmp", &[(1, &REGISTER), (2, &operator.to_be_bytes()), (3, &data(with))])
    };
    let (offset, length) = (offset.to_be_bytes(), prefix.to_be_bytes());
    let rule = [
        // DREG, BASE, OFFSET, LEN
        expression("payload", &[(1, &REGISTER), (2, &NETWORK_HEADER), (3, &offset), (4, &length)]),
        compare(NOT_EQUAL, &loopback[..prefix as usize]),
        // DREG, KEY
        expression("meta", &[(1, &REGISTER), (2, &META_L4PROTO)]),
        compare(EQUAL, &[libc::IPPROTO_TCP as u8]),
        // DREG, DATA
        expression("immediate", &[(1, &REGISTER), (2, &data(&address.port().to_be_bytes()))]),
        expression("immediate", &[(1, &SECOND_REGISTER), (2, &data(&loopback))]),
        // FAMILY, REG_ADDR, REG_PORT
        expression(
            "tproxy",
            &[(1, &u32::from(family).to_be_bytes()), (2, &SECOND_REGISTER), (3, &REGISTER)],
        ),
    ];
    // HOOKNUM, PRIORITY
    let hook = attributes(&[(1, &PREROUTING), (2, &[0; 4])]);
    // Two `nfgenmsg`s.
    let (batch, table) = ([0, 0, 0, libc::NFNL_SUBSYS_NFTABLES as u8], [family, 0, 0, 0]);
    let messages = [
        message(libc::NFNL_MSG_BATCH_BEGIN as u16, 0, &batch, &[]),
        // NAME
        message(NEW_TABLE, CREATE, &table, &[(1, NAME)]),
        // TABLE, NAME, HOOK
        message(NEW_CHAIN, CREATE, &table, &[(1, NAME), (3, NAME), (4, &hook)]),
        // TABLE, CHAIN, EXPRESSIONS
        message(NEW_RULE, CREATE | ACK, &table, &[(1, NAME), (2, NAME), (4, &rule.concat())]),
        message(libc::NFNL_MSG_BATCH_END as u16, 0, &batch, &[]),
    ];
    request(Some(netlink::NETFILTER), &messages.concat())
        .map_err(|error| io::Error::other(format!("nftables with nft_tproxy: {error}")))?;

    // An `rtmsg`. With loopback as the source, replies don't match the rule.
    let (main, kind) = (libc::RT_TABLE_MAIN, libc::RTN_LOCAL);
    let route = [family, 0, 0, 0, main, libc::RTPROT_STATIC, libc::RT_SCOPE_HOST, kind, 0, 0, 0, 0];
    let through: [(u16, &[u8]); 2] =
        [(libc::RTA_OIF, &LOOPBACK_INDEX.to_ne_bytes()), (libc::RTA_PREFSRC, &loopback)];
    request(None, &message(libc::RTM_NEWROUTE, CREATE | ACK, &route, &through))
}

/// Under AI_ADDRCONFIG, glibc resolves no name to a family whose only address is 127.0.0.1 or ::1.
fn add_second_address(first: IpAddr) -> io::Result<()> {
    let (family, prefix, second) = match first {
        IpAddr::V4(_) => (libc::AF_INET, 8, vec![127, 0, 0, 2]),
        IpAddr::V6(_) => {
            (libc::AF_INET6, 64, Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 1).octets().to_vec())
        }
    };
    // An `ifaddrmsg`.
    let header = [[family as u8, prefix, 0, libc::RT_SCOPE_HOST], LOOPBACK_INDEX.to_ne_bytes()];
    let values = [(libc::IFA_LOCAL, second.as_slice())];
    request(None, &message(libc::RTM_NEWADDR, CREATE | ACK, header.as_flattened(), &values))
}

/// Each is an `nlattr` and its value, padded to four bytes.
fn attributes(values: &[(u16, &[u8])]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for (kind, value) in values {
        bytes.extend([4 + value.len() as u16, *kind].map(u16::to_ne_bytes).concat());
        bytes.extend(*value);
        bytes.resize(bytes.len().next_multiple_of(4), 0);
    }
    bytes
}

/// An `nlmsghdr`, the family's own header, and attributes.
fn message(kind: u16, flags: i32, header: &[u8], values: &[(u16, &[u8])]) -> Vec<u8> {
    let (flags, values) = ((flags | libc::NLM_F_REQUEST) as u16, attributes(values));
    let length = ((16 + header.len() + values.len()) as u32).to_ne_bytes();
    [&length[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], header, &values].concat()
}

/// The first reply is the first error, or else the one acknowledgement that was asked for.
fn request(protocol: Option<Protocol>, messages: &[u8]) -> io::Result<()> {
    let socket = rustix::net::socket(AddressFamily::NETLINK, SocketType::RAW, protocol)?;
    rustix::net::send(&socket, messages, SendFlags::empty())?;
    // An `nlmsghdr` and a negated errno. The kernel has answered by the time that `send` returns.
    let mut reply = [0_u8; 20];
    rustix::net::recv(&socket, &mut reply, RecvFlags::DONTWAIT)?;
    let [.., a, b, c, d] = reply;
    match i32::from_ne_bytes([a, b, c, d]) {
        0 => Ok(()),
        negated => Err(io::Error::from_raw_os_error(-negated)),
    }
}

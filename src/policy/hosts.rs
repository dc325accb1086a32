//! Network destinations, and the patterns that allow them.
//!
//! Both are parsed into one canonical spelling, so matching is comparison: there is no text
//! that the matcher reads one way and a resolver another.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

const MAX_NAME: usize = 253;
const MAX_LABEL: usize = 63;
const WEB_PORTS: [u16; 2] = [80, 443];

/// Why text is not a host, or not a pattern of hosts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(crate) enum HostError {
    #[error("write a host, not a URL: `example.org` or `example.org:8443`")]
    Url,
    #[error("a host name is labels of letters, digits, `-` and `_`, joined by dots")]
    Name,
    #[error("write an address as `192.0.2.1` or `[2001:db8::1]`")]
    Address,
    #[error("a port is a number from 1 to 65535")]
    Port,
    #[error("`*` stands alone, or before a domain: `*.example.org`")]
    Wildcard,
    #[error("a loopback address needs one port, such as `127.0.0.1:8080`")]
    LoopbackWithoutPort,
    #[error("this address names no single host; for this machine, write `127.0.0.1:PORT`")]
    NotUnicast,
}

/// A lower-case ASCII name without a final dot, or an address.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Host {
    Name(String),
    Address(IpAddr),
}

impl FromStr for Host {
    type Err = HostError;

    fn from_str(text: &str) -> Result<Self, HostError> {
        if let Some(inner) = text.strip_prefix('[').and_then(|t| t.strip_suffix(']')) {
            let address = Ipv6Addr::from_str(inner).map_err(|_| HostError::Address)?;
            return Ok(Self::Address(address.to_canonical()));
        }
        if let Ok(address) = Ipv4Addr::from_str(text) {
            return Ok(Self::Address(address.into()));
        }
        let name = text.strip_suffix('.').unwrap_or(text);
        if name.contains(':') {
            return Err(HostError::Address);
        }
        if name.len() > MAX_NAME || !name.split('.').all(is_label) {
            return Err(HostError::Name);
        }
        let name = name.to_ascii_lowercase();
        // Resolvers read `127.1`, `0x7f.0.0.1` and `2130706433` as addresses.
        if name.rsplit('.').next().is_some_and(is_number) {
            return Err(HostError::Address);
        }
        Ok(Self::Name(name))
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => f.write_str(name),
            Self::Address(IpAddr::V4(address)) => write!(f, "{address}"),
            Self::Address(IpAddr::V6(address)) => write!(f, "[{address}]"),
        }
    }
}

/// Where a connection is asked to go.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Target {
    pub(crate) host: Host,
    pub(crate) port: u16,
}

impl Target {
    /// Reads `host` or `host:port`.
    pub(crate) fn parse(authority: &str, default_port: u16) -> Result<Self, HostError> {
        let (host, port) = split_port(authority)?;
        Ok(Self { host: host.parse()?, port: port.map_or(Ok(default_port), parse_port)? })
    }
}

impl From<SocketAddr> for Target {
    fn from(address: SocketAddr) -> Self {
        Self { host: Host::Address(address.ip().to_canonical()), port: address.port() }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

/// An entry of `network.allow`, or a credential's `host`.
///
/// `example.org` is that name alone, `*.example.org` every name beneath it, and `*` every host.
/// Without `:PORT` or `:*`, a pattern stands for ports 80 and 443.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct HostPattern {
    hosts: Hosts,
    ports: Ports,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Hosts {
    Every,
    Beneath(String),
    One(Host),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Ports {
    Every,
    Web,
    One(u16),
}

impl HostPattern {
    pub(crate) fn matches(&self, target: &Target) -> bool {
        self.hosts.include(&target.host) && self.ports.include(target.port)
    }

    /// Whether this matches `host` on some port.
    pub(crate) fn includes(&self, host: &Host) -> bool {
        self.hosts.include(host)
    }

    pub(crate) fn has_port(&self, port: u16) -> bool {
        self.ports.include(port)
    }

    /// The one host that this spells out.
    pub(crate) fn host(&self) -> Option<&Host> {
        match &self.hosts {
            Hosts::One(host) => Some(host),
            Hosts::Every | Hosts::Beneath(_) => None,
        }
    }

    /// Whether everything that `other` matches, this matches too.
    pub(crate) fn covers(&self, other: &Self) -> bool {
        let hosts = match (&self.hosts, &other.hosts) {
            (ours, Hosts::One(host)) => ours.include(host),
            (Hosts::Beneath(ours), Hosts::Beneath(theirs)) => {
                ours == theirs || is_beneath(theirs, ours)
            }
            (ours, _) => *ours == Hosts::Every,
        };
        let ports = match other.ports {
            Ports::One(port) => self.ports.include(port),
            Ports::Web => matches!(self.ports, Ports::Web | Ports::Every),
            Ports::Every => self.ports == Ports::Every,
        };
        hosts && ports
    }

    /// Whether this spells out `address`. No wildcard opens a private address.
    pub(crate) fn lists(&self, address: SocketAddr) -> bool {
        matches!(self.hosts, Hosts::One(_)) && self.matches(&address.into())
    }

    /// The port on the host's loopback that this opens, if it is such an entry.
    pub(crate) fn loopback(&self) -> Option<SocketAddr> {
        match self.hosts {
            Hosts::One(Host::Address(ip)) if ip.is_loopback() => Some((ip, self.port()?).into()),
            _ => None,
        }
    }

    /// The one port that this spells out.
    pub(crate) fn port(&self) -> Option<u16> {
        match self.ports {
            Ports::One(port) => Some(port),
            Ports::Every | Ports::Web => None,
        }
    }
}

impl Hosts {
    fn include(&self, host: &Host) -> bool {
        match (self, host) {
            (Self::Every, _) => true,
            (Self::One(one), _) => one == host,
            (Self::Beneath(domain), Host::Name(name)) => is_beneath(name, domain),
            (Self::Beneath(_), Host::Address(_)) => false,
        }
    }
}

impl Ports {
    fn include(self, port: u16) -> bool {
        match self {
            Self::Every => true,
            Self::Web => WEB_PORTS.contains(&port),
            Self::One(one) => one == port,
        }
    }
}

impl FromStr for HostPattern {
    type Err = HostError;

    fn from_str(text: &str) -> Result<Self, HostError> {
        let (host, port) = split_port(text)?;
        let ports = match port {
            None => Ports::Web,
            Some("*") => Ports::Every,
            Some(port) => Ports::One(parse_port(port)?),
        };
        let hosts = match host.strip_prefix("*.").map(parse_international) {
            _ if host == "*" => Hosts::Every,
            Some(Ok(Host::Name(domain))) => Hosts::Beneath(domain),
            _ if host.contains('*') => return Err(HostError::Wildcard),
            _ => Hosts::One(parse_international(host)?),
        };
        if let Hosts::One(Host::Address(ip)) = hosts {
            if ip.is_unspecified() || ip.is_multicast() {
                return Err(HostError::NotUnicast);
            }
            if ip.is_loopback() && !matches!(ports, Ports::One(_)) {
                return Err(HostError::LoopbackWithoutPort);
            }
        }
        Ok(Self { hosts, ports })
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.hosts {
            Hosts::Every => f.write_str("*")?,
            Hosts::Beneath(domain) => write!(f, "*.{domain}")?,
            Hosts::One(host) => write!(f, "{host}")?,
        }
        match self.ports {
            Ports::Every => f.write_str(":*"),
            Ports::Web => Ok(()),
            Ports::One(port) => write!(f, ":{port}"),
        }
    }
}

impl TryFrom<String> for HostPattern {
    type Error = HostError;

    fn try_from(text: String) -> Result<Self, HostError> {
        text.parse()
    }
}

impl From<HostPattern> for String {
    fn from(pattern: HostPattern) -> Self {
        pattern.to_string()
    }
}

/// An operator may write `bücher.example`; clients ask for its ASCII form.
fn parse_international(host: &str) -> Result<Host, HostError> {
    if host.is_ascii() {
        return host.parse();
    }
    match url::Host::parse(host) {
        Ok(url::Host::Domain(ascii)) => ascii.parse(),
        _ => Err(HostError::Name),
    }
}

fn split_port(text: &str) -> Result<(&str, Option<&str>), HostError> {
    if text.contains(['/', '@']) {
        return Err(HostError::Url);
    }
    match text.rsplit_once(':') {
        Some((host, _)) if host.contains(':') && !host.starts_with('[') => Err(HostError::Address),
        Some((host, port)) if !text.ends_with(']') => Ok((host, Some(port))),
        _ => Ok((text, None)),
    }
}

fn parse_port(text: &str) -> Result<u16, HostError> {
    let port = text.parse().ok();
    port.filter(|&port| port != 0 && !text.starts_with('+')).ok_or(HostError::Port)
}

fn is_label(label: &str) -> bool {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-' || byte == b'_';
    (1..=MAX_LABEL).contains(&label.len()) && label.bytes().all(plain)
}

fn is_number(label: &str) -> bool {
    match label.strip_prefix("0x") {
        Some(digits) => digits.bytes().all(|byte| byte.is_ascii_hexdigit()),
        None => label.bytes().all(|byte| byte.is_ascii_digit()),
    }
}

fn is_beneath(name: &str, domain: &str) -> bool {
    name.strip_suffix(domain).is_some_and(|front| front.ends_with('.'))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pattern(text: &str) -> HostPattern {
        text.parse().unwrap()
    }

    fn allows(entry: &str, authority: &str) -> bool {
        pattern(entry).matches(&Target::parse(authority, 443).unwrap())
    }

    #[test]
    fn a_look_alike_name_does_not_match() {
        assert!(allows("example.org", "EXAMPLE.org."));
        assert!(allows("*.example.org", "a.b.example.org"));
        assert!(allows("bücher.example", "xn--bcher-kva.example"));
        assert!(!allows("example.org", "a.example.org"));
        for name in ["example.org", "badexample.org", "a.example.org.test"] {
            assert!(!allows("*.example.org", name), "{name}");
        }
    }

    #[test]
    fn a_pattern_without_a_port_means_the_web_ports() {
        assert!(allows("example.org", "example.org:80"));
        assert!(!allows("example.org", "example.org:22"));
        assert!(!allows("example.org:22", "example.org"));
        assert!(allows("example.org:*", "example.org:22"));
    }

    #[test]
    fn a_target_has_one_reading() {
        let ambiguous = "a\0.example.org a..org 127.1 0x7f.0.0.1 2130706433 010.0.0.1 ::1 \
                         a@example.org example.org:+80 example.org:0 é.org [fe80::1%1] %61.org";
        for text in ambiguous.split(' ').chain([""]) {
            assert!(Target::parse(text, 443).is_err(), "{text:?}");
        }
        assert!(allows("127.0.0.1:80", "[::ffff:127.0.0.1]:80"));
    }

    #[test]
    fn a_bad_pattern_names_its_fault() {
        for (text, error) in [
            ("https://example.org", HostError::Url),
            ("*example.org", HostError::Wildcard),
            ("*.192.0.2.1", HostError::Wildcard),
            ("127.0.0.1", HostError::LoopbackWithoutPort),
            ("0.0.0.0:80", HostError::NotUnicast),
            ("example.org:http", HostError::Port),
        ] {
            assert_eq!(text.parse::<HostPattern>(), Err(error), "{text}");
        }
    }

    #[test]
    fn only_a_spelled_address_is_listed() {
        let address = "10.0.0.1:443".parse().unwrap();
        assert!(pattern("10.0.0.1").lists(address));
        assert!(!pattern("10.0.0.1:80").lists(address));
        assert!(!pattern("*").lists(address));
    }

    #[test]
    fn a_pattern_covers_the_narrower_ones() {
        let wide = pattern("*.example.org");
        assert!(wide.covers(&pattern("*.a.example.org:443")));
        assert!(!wide.covers(&pattern("a.example.org:8443")));
        assert!(!pattern("a.example.org").covers(&wide));
    }
}

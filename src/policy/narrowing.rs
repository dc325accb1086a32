//! What a sandbox's creator takes away from its policy's network. It is a further check beside the
//! policy's own, so no entry here can open anything.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::hosts::{Host, HostPattern};

/// With names of the greatest length, they still fit into one message to the proxy.
const MAX_ENTRIES: usize = 128;

#[derive(Debug, thiserror::Error)]
pub(crate) enum NarrowingError {
    #[error(
        "{0:?} is no address, CIDR block or host name, such as `10.0.0.0/8` or `*.example.org`"
    )]
    Entry(String),
    #[error("the lists of allowed and denied hosts may have {MAX_ENTRIES} entries together")]
    TooMany,
}

/// What `allow` matches passes. Of the rest, what `deny` matches is refused, and all of it if there
/// is only `allow`. An entry stands for every port.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Narrowing {
    allow: Vec<Entry>,
    deny: Vec<Entry>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
enum Entry {
    Addresses(IpNet),
    Names(HostPattern),
}

impl Narrowing {
    pub(crate) fn new(allow: &[String], deny: &[String]) -> Result<Self, NarrowingError> {
        if allow.len() + deny.len() > MAX_ENTRIES {
            return Err(NarrowingError::TooMany);
        }
        let parse = |list: &[String]| -> Result<Vec<_>, _> {
            list.iter().cloned().map(Entry::try_from).collect()
        };
        Ok(Self { allow: parse(allow)?, deny: parse(deny)? })
    }

    /// Whether `host` may be reached at `address`. With none, that is whether it may at an address
    /// that stays unknown, as behind another proxy.
    pub(crate) fn permits(&self, host: &Host, address: Option<IpAddr>) -> bool {
        let is_denied = |entry: &Entry| match (entry, address) {
            (Entry::Addresses(_), None) => true,
            _ => entry.matches(host, address),
        };
        self.allow.iter().any(|entry| entry.matches(host, address))
            || !(self.has_only_allow() || self.deny.iter().any(is_denied))
    }

    /// Whether `host` may be looked up. A query can carry data out in the name, so where all else is
    /// denied, a name has to be allowed as a name.
    pub(crate) fn may_look_up(&self, host: &Host) -> bool {
        let matches = |entry: &Entry| entry.matches(host, None);
        self.allow.iter().any(matches) || !(self.has_only_allow() || self.deny.iter().any(matches))
    }

    fn has_only_allow(&self) -> bool {
        self.deny.is_empty() && !self.allow.is_empty()
    }
}

impl Entry {
    fn matches(&self, host: &Host, address: Option<IpAddr>) -> bool {
        let literal = if let Host::Address(ip) = host { Some(*ip) } else { None };
        match self {
            // The SDKs write "all traffic" as 0.0.0.0/0, so it stands for IPv6 too.
            Self::Addresses(block) if block.prefix_len() == 0 => true,
            Self::Addresses(block) => {
                address.or(literal).is_some_and(|ip| block.contains(&ip.to_canonical()))
            }
            Self::Names(pattern) => pattern.includes(host),
        }
    }
}

impl TryFrom<String> for Entry {
    type Error = NarrowingError;

    fn try_from(text: String) -> Result<Self, NarrowingError> {
        let one = text.parse().ok().map(|ip: IpAddr| ip.to_canonical().into());
        let names = || text.parse().ok().filter(|_| !text.contains(':')).map(Self::Names);
        let entry = one.or(text.parse().ok()).map(Self::Addresses).or_else(names);
        entry.ok_or_else(|| NarrowingError::Entry(text.chars().take(80).collect()))
    }
}

impl From<Entry> for String {
    fn from(entry: Entry) -> Self {
        match entry {
            Entry::Addresses(block) => block.to_string(),
            Entry::Names(pattern) => pattern.to_string(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn narrowing(allow: &str, deny: &str) -> Result<Narrowing, NarrowingError> {
        let list = |text: &str| text.split_whitespace().map(String::from).collect::<Vec<_>>();
        Narrowing::new(&list(allow), &list(deny))
    }

    #[test]
    fn allowing_wins_and_alone_denies_the_rest() {
        let host = "a.example.org".parse().unwrap();
        // Whether it is looked up, and reached at 192.0.2.1, 2001:db8::1 and an unknown address.
        for (allow, deny, expected) in [
            ("", "", [true, true, true, true]),
            ("", "0.0.0.0/0", [false; 4]),
            ("*.example.org", "0.0.0.0/0", [true; 4]),
            ("example.org", "", [false; 4]),
            ("", "a.example.org", [false; 4]),
            ("", "192.0.2.0/24", [true, false, true, false]),
            ("192.0.2.1", "192.0.2.0/24", [true, true, true, false]),
            ("192.0.2.1", "0.0.0.0/0", [false, true, false, false]),
        ] {
            let sent = serde_json::to_string(&narrowing(allow, deny).unwrap()).unwrap();
            let it: Narrowing = serde_json::from_str(&sent).unwrap();
            let at = |ip: &str| it.permits(&host, ip.parse().ok());
            let found = [it.may_look_up(&host), at("::ffff:192.0.2.1"), at("2001:db8::1"), at("")];
            assert_eq!(found, expected, "{allow} / {deny}");
        }
    }

    #[test]
    fn a_bad_entry_is_refused() {
        for entry in ["https://example.org", "example.org:80", "10.0.0.0/33", "127.1"] {
            assert!(narrowing(entry, "").is_err(), "{entry}");
        }
        assert!(narrowing(&"a.org ".repeat(MAX_ENTRIES), "").is_ok());
        assert!(narrowing(&"a.org ".repeat(MAX_ENTRIES), "b.org").is_err());
    }
}

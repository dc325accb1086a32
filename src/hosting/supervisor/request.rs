//! All that the gateway can ask of the supervisor: one line of a verb and names.

use std::fmt;
use std::io::{self, BufRead, Read};

use crate::hosting::tenants::TenantName;

/// A verb, three names and their separators.
const LONGEST_LINE: u64 = 16 + 3 * (TenantName::MAX_LEN as u64 + 1);

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Request {
    /// A name alone. A verb starts with `+`, which no name does.
    Link(TenantName),
    Sandbox(SandboxVerb),
}

/// These reach only the tenants that the sandbox API has made.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum SandboxVerb {
    Create { id: TenantName, key: TenantName, template: TenantName },
    Fork { id: TenantName, source: TenantName },
    Snapshot { id: TenantName, source: TenantName },
    Pause(TenantName),
    Resume(TenantName),
    Destroy(TenantName),
    Measure(TenantName),
    Survey,
}

impl fmt::Display for Request {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = match self {
            Self::Link(name) => return name.fmt(out),
            Self::Sandbox(verb) => verb,
        };
        match verb {
            SandboxVerb::Create { id, key, template } => {
                write!(out, "+create {id} {key} {template}")
            }
            SandboxVerb::Fork { id, source } => write!(out, "+fork {id} {source}"),
            SandboxVerb::Snapshot { id, source } => write!(out, "+snapshot {id} {source}"),
            SandboxVerb::Pause(id) => write!(out, "+pause {id}"),
            SandboxVerb::Resume(id) => write!(out, "+resume {id}"),
            SandboxVerb::Destroy(id) => write!(out, "+destroy {id}"),
            SandboxVerb::Measure(id) => write!(out, "+measure {id}"),
            SandboxVerb::Survey => write!(out, "+survey"),
        }
    }
}

impl Request {
    /// Anything but a request ends the supervisor: the gateway sends nothing else unless it is
    /// compromised.
    pub(super) fn next(requests: &mut impl BufRead) -> io::Result<Option<Self>> {
        let mut line = String::new();
        match requests.take(LONGEST_LINE).read_line(&mut line) {
            Ok(0) => return Ok(None),
            Err(error) if error.kind() == io::ErrorKind::ConnectionReset => return Ok(None),
            read => read?,
        };
        let words: Vec<&str> = line.strip_suffix('\n').unwrap_or_default().split(' ').collect();
        let name = |word: &str| word.parse::<TenantName>().map_err(io::Error::other);
        Ok(Some(Self::Sandbox(match words[..] {
            ["+create", id, key, template] => {
                SandboxVerb::Create { id: name(id)?, key: name(key)?, template: name(template)? }
            }
            ["+fork", id, source] => SandboxVerb::Fork { id: name(id)?, source: name(source)? },
            ["+snapshot", id, source] => {
                SandboxVerb::Snapshot { id: name(id)?, source: name(source)? }
            }
            ["+pause", id] => SandboxVerb::Pause(name(id)?),
            ["+resume", id] => SandboxVerb::Resume(name(id)?),
            ["+destroy", id] => SandboxVerb::Destroy(name(id)?),
            ["+measure", id] => SandboxVerb::Measure(name(id)?),
            ["+survey"] => SandboxVerb::Survey,
            [tenant] => return Ok(Some(Self::Link(name(tenant)?))),
            _ => return Err(io::Error::other("the gateway sent no known request")),
        })))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_is_a_verb_and_names_and_nothing_more() {
        let read = |bytes: &[u8]| Request::next(&mut &*bytes).map(|it| it.map(|it| it.to_string()));
        let name = "n".repeat(TenantName::MAX_LEN);
        let longest = format!("+create {name} {name} {name}");
        for good in [
            "team-a",
            "survey",
            &longest,
            "+fork a b",
            "+snapshot a b",
            "+pause a",
            "+resume a",
            "+destroy a",
            "+measure a",
            "+survey",
        ] {
            assert_eq!(read(format!("{good}\n").as_bytes()).unwrap().as_deref(), Some(good));
        }
        assert_eq!(read(b"").unwrap(), None);
        let endless = [b'a'; 1000];
        for bad in [
            &b"../a\n"[..],
            b"a --policy=x\n",
            b"\n",
            b"a",
            b"\xff\n",
            &endless,
            b"+destroy\n",
            b"+destroy ../a\n",
            b"+destroy a b\n",
            b"+create a b /etc\n",
            b"+create a b c d\n",
            b"+run a\n",
            b"+pause  a\n",
        ] {
            assert!(read(bad).is_err(), "{bad:?}");
        }
    }
}

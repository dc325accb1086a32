//! One request, and the file that stores it.

use std::fmt;
use std::io;
use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::change::Change;
use super::disk::{self, Paths, VERSION};
use crate::policy::hosts::Target;

const ID_DIGITS: usize = 10;
/// Of a command, and of the agent's reason.
const LONGEST_TEXT: usize = 1024;

/// Random, so that the agent can't put another change under an id that the user has been shown.
/// Answers and listeners have such ids too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct RequestId(u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Status {
    Waiting,
    Allowed,
    Denied,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RequestKind {
    Change,
    Host,
}

/// What the name of a request's file says: `ID.KIND.DIGEST.STATUS`. A rename answers it, atomically.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Request {
    pub(crate) id: RequestId,
    pub(crate) kind: RequestKind,
    /// Of what is wanted, to tell a repeat.
    pub(super) digest: blake3::Hash,
    pub(crate) status: Status,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Wanted {
    Change(Change),
    Host(#[serde(with = "as_text")] Target),
}

/// What the file holds.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Details {
    version: u32,
    /// Seconds since 1970.
    pub(crate) time: u64,
    pub(super) roots: Paths,
    /// What was running when it arose.
    pub(crate) command: String,
    /// The agent's own words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) reason: Option<String>,
    #[serde(flatten)]
    pub(crate) wanted: Wanted,
}

impl RequestId {
    pub(super) fn random() -> io::Result<Self> {
        Ok(Self(getrandom::u64().map_err(io::Error::other)? >> (64 - 4 * ID_DIGITS)))
    }
}

impl fmt::Display for RequestId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:0ID_DIGITS$x}", self.0)
    }
}

impl FromStr for RequestId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_id = text.len() == ID_DIGITS && text.bytes().all(|it| it.is_ascii_hexdigit());
        let number = u64::from_str_radix(text, 16).ok().filter(|_| is_id);
        number.map(Self).ok_or("expected an id that `playground requests` lists")
    }
}

impl TryFrom<String> for RequestId {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<RequestId> for String {
    fn from(id: RequestId) -> Self {
        id.to_string()
    }
}

impl Status {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Allowed => "allowed",
            Self::Denied => "denied",
        }
    }

    /// The `action` of its record in the audit log.
    pub(crate) fn action(self) -> &'static str {
        match self {
            Self::Waiting => "request",
            Self::Allowed => "request_allowed",
            Self::Denied => "request_denied",
        }
    }
}

impl RequestKind {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Change => "change",
            Self::Host => "host",
        }
    }
}

impl Request {
    pub(super) fn file_name(&self) -> String {
        format!("{}.{}.{}.{}", self.id, self.kind.as_str(), self.digest, self.status.as_str())
    }

    pub(super) fn from_file_name(name: &str) -> Option<Self> {
        let [id, kind, digest, status] = name.split('.').collect::<Vec<_>>()[..] else {
            return None;
        };
        let kinds = [RequestKind::Change, RequestKind::Host];
        let statuses = [Status::Waiting, Status::Allowed, Status::Denied];
        Some(Self {
            id: id.parse().ok()?,
            kind: kinds.into_iter().find(|it| it.as_str() == kind)?,
            digest: digest.parse().ok()?,
            status: statuses.into_iter().find(|it| it.as_str() == status)?,
        })
    }
}

impl Wanted {
    pub(crate) fn kind(&self) -> RequestKind {
        match self {
            Self::Change(_) => RequestKind::Change,
            Self::Host(_) => RequestKind::Host,
        }
    }

    pub(super) fn digest(&self) -> io::Result<blake3::Hash> {
        Ok(blake3::hash(&serde_json::to_vec(self)?))
    }
}

/// The whole path, or the host and port.
impl fmt::Display for Wanted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Change(change) => write!(f, "{}", change.path.display()),
            Self::Host(target) => write!(f, "{target}"),
        }
    }
}

impl Details {
    pub(super) fn new(
        roots: &[PathBuf],
        command: &str,
        reason: Option<&str>,
        wanted: Wanted,
    ) -> Self {
        let (command, reason) = (bounded(command), reason.map(bounded));
        let (time, roots) = (disk::now(), Paths::new(roots));
        Self { version: VERSION, time, roots, command, reason, wanted }
    }

    pub(crate) fn change(&self) -> Option<&Change> {
        match &self.wanted {
            Wanted::Change(change) => Some(change),
            Wanted::Host(_) => None,
        }
    }

    /// The host and port, or the path, which is relative if it lies in the first root.
    pub(crate) fn subject(&self) -> String {
        let within = |change: &Change| {
            Some(change.path.strip_prefix(self.roots().first()?).ok()?.display().to_string())
        };
        self.change().and_then(within).unwrap_or_else(|| self.wanted.to_string())
    }

    pub(crate) fn roots(&self) -> Vec<PathBuf> {
        self.roots.to_vec()
    }
}

pub(super) fn bounded(text: &str) -> String {
    match text.split_at(text.floor_char_boundary(LONGEST_TEXT)) {
        (whole, "") => whole.to_owned(),
        (kept, rest) => format!("{kept}[{} more bytes]", rest.len()),
    }
}

pub(super) mod as_text {
    use serde::{Deserialize, Deserializer, Serializer, de};

    use crate::policy::hosts::Target;

    pub(crate) fn serialize<S: Serializer>(target: &Target, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(target)
    }

    pub(crate) fn deserialize<'d, D: Deserializer<'d>>(from: D) -> Result<Target, D::Error> {
        Target::parse(&String::deserialize(from)?, 443).map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Content, QueueError};
    use super::*;

    #[test]
    fn a_request_of_format_1_opens() {
        let name = format!("3fa94c01b7.change.{}.waiting", "ab".repeat(32));
        assert_eq!(Request::from_file_name(&name).unwrap().file_name(), name);

        let sample = include_str!("samples/change-1.json");
        let details: Details = disk::parse(sample.as_bytes()).unwrap();
        assert_eq!((&*details.subject(), &*details.command), (".mcp.json", "make"));
        let change = details.change().unwrap();
        assert_eq!(change.before, Some(Content::Symlink { target: "old".into() }));
        assert_eq!(change.after, Content::File { bytes: "{}\n".into(), executable: true });

        let host: Details = disk::parse(include_bytes!("samples/host-1.json")).unwrap();
        assert_eq!((&*host.subject(), host.reason.as_deref()), ("example.org:8443", Some("docs")));

        let newer = disk::parse::<Details>(sample.replacen(": 1,", ": 2,", 1).as_bytes());
        assert!(matches!(newer, Err(QueueError::TooNew(2))));
    }
}

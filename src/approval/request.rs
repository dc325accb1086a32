//! One request, and the file that stores it.

use std::fmt;
use std::io;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::QueueError;
use super::change::{Change, as_bytes};

const VERSION: u32 = 1;
const LONGEST_COMMAND: usize = 1024;

/// Random, so that the agent can't put another change under an id that the user has been shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct RequestId(u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Status {
    Waiting,
    Allowed,
    Denied,
}

/// What the name of a request's file says: `ID.DIGEST.STATUS`. A rename answers it, atomically.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Request {
    pub(crate) id: RequestId,
    /// Of the change, to tell a repeat.
    pub(super) digest: blake3::Hash,
    pub(crate) status: Status,
}

/// What the file holds.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Details {
    version: u32,
    /// Seconds since 1970.
    pub(crate) time: u64,
    roots: Vec<RootPath>,
    /// What was running when it arose.
    pub(crate) command: String,
    pub(crate) change: Change,
}

#[derive(Debug, Serialize, Deserialize)]
struct RootPath(#[serde(with = "as_bytes::path")] PathBuf);

impl RequestId {
    pub(super) fn random() -> io::Result<Self> {
        Ok(Self(getrandom::u64().map_err(io::Error::other)? >> 24))
    }
}

impl fmt::Display for RequestId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:010x}", self.0)
    }
}

impl FromStr for RequestId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let number = u64::from_str_radix(text, 16);
        number.map(Self).map_err(|_| "expected an id that `playground requests` lists")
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
}

impl Request {
    pub(super) fn file_name(&self) -> String {
        format!("{}.{}.{}", self.id, self.digest, self.status.as_str())
    }

    pub(super) fn from_file_name(name: &str) -> Option<Self> {
        let (id, rest) = name.split_once('.')?;
        let (digest, status) = rest.split_once('.')?;
        let all = [Status::Waiting, Status::Allowed, Status::Denied];
        let status = all.into_iter().find(|it| it.as_str() == status)?;
        Some(Self { id: id.parse().ok()?, digest: digest.parse().ok()?, status })
    }
}

impl Details {
    pub(super) fn new(roots: &[PathBuf], command: &str, change: Change) -> Self {
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let command = command[..command.floor_char_boundary(LONGEST_COMMAND)].to_owned();
        let roots = roots.iter().cloned().map(RootPath).collect();
        Self { version: VERSION, time, roots, command, change }
    }

    pub(super) fn parse(json: &[u8]) -> Result<Self, QueueError> {
        #[derive(Deserialize)]
        struct Head {
            version: u32,
        }
        match serde_json::from_slice(json).map_err(io::Error::from)? {
            Head { version: VERSION } => Ok(serde_json::from_slice(json).map_err(io::Error::from)?),
            Head { version } => Err(QueueError::TooNew(version)),
        }
    }

    /// The path, relative if it lies in the first root.
    pub(crate) fn subject(&self) -> &Path {
        let path = self.change.path.as_path();
        self.roots.first().and_then(|root| path.strip_prefix(&root.0).ok()).unwrap_or(path)
    }

    pub(super) fn order(&self) -> (u64, &Path) {
        (self.time, &self.change.path)
    }

    pub(super) fn roots(&self) -> Vec<PathBuf> {
        self.roots.iter().map(|root| root.0.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::super::Content;
    use super::*;

    #[test]
    fn a_request_of_format_1_opens() {
        let name = format!("3fa94c01b7.{}.waiting", "ab".repeat(32));
        assert_eq!(Request::from_file_name(&name).unwrap().file_name(), name);

        let sample = include_str!("v1.json");
        let details = Details::parse(sample.as_bytes()).unwrap();
        assert_eq!((details.subject(), &*details.command), (Path::new(".mcp.json"), "make"));
        assert_eq!(details.change.before, Some(Content::Symlink { target: "old".into() }));
        assert_eq!(details.change.after, Content::File { bytes: "{}\n".into(), executable: true });

        let newer = Details::parse(sample.replacen(": 1,", ": 2,", 1).as_bytes());
        assert!(matches!(newer, Err(QueueError::TooNew(2))));
    }
}

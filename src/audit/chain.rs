//! One record as a line, and how lines are chained.
//!
//! ```text
//! {"v":1,"seq":7,"time":"…","pid":42,"event":"call",…,"prev":"HASH","hash":"HASH"}
//! ```
//!
//! `hash` is the BLAKE3 of the line's bytes before `,"hash"`, and `prev` the hash of the line above.

use std::io::Write;
use std::time::SystemTime;

use blake3::Hash;
use serde::{Deserialize, Serialize};

use super::event::bounded;
use super::{Caller, Event};

const VERSION: u64 = 1;
const HASH_KEY: &[u8] = b",\"hash\":\"";
/// The key, 64 digits, and `"}`.
const SEAL_LENGTH: usize = HASH_KEY.len() + 66;

/// Above what the bounds on an event's fields allow, with every byte escaped.
pub(crate) const LONGEST_LINE: usize = 256 * 1024;

/// The last record of a chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Head {
    pub(crate) seq: u64,
    pub(crate) hash: Hash,
}

impl Head {
    pub(crate) const EMPTY: Self = Self { seq: 0, hash: Hash::from_bytes([0; 32]) };
}

/// Whose record it is.
#[derive(Clone, Copy, Default)]
pub(crate) struct Origin<'a> {
    pub(super) tenant: Option<&'a str>,
    pub(super) root: Option<&'a str>,
    pub(super) caller: Option<&'a Caller>,
}

/// A record that has no position in the chain yet. It is made before the log is locked.
pub(crate) struct UnsealedRecord(Vec<u8>);

impl UnsealedRecord {
    pub(crate) fn new(pid: u32, origin: Origin<'_>, event: &Event<'_>) -> Self {
        #[derive(Serialize)]
        struct Fields<'a> {
            time: String,
            pid: u32,
            #[serde(skip_serializing_if = "Option::is_none")]
            tenant: Option<&'a str>,
            #[serde(skip_serializing_if = "Option::is_none")]
            credential: Option<&'a str>,
            #[serde(skip_serializing_if = "Option::is_none")]
            credential_id: Option<&'a str>,
            #[serde(flatten)]
            event: &'a Event<'a>,
            #[serde(skip_serializing_if = "Option::is_none")]
            root: Option<&'a str>,
        }
        let now = SystemTime::now().max(SystemTime::UNIX_EPOCH);
        let (tenant, root) = (origin.tenant.map(bounded), origin.root.map(bounded));
        let (credential, id) = origin.caller.map(|it| (bounded(&it.name), bounded(&it.id))).unzip();
        let fields = Fields {
            time: humantime::format_rfc3339_micros(now).to_string(),
            pid,
            tenant: tenant.as_deref(),
            credential: credential.as_deref(),
            credential_id: id.as_deref(),
            event,
            root: root.as_deref(),
        };
        Self(serde_json::to_vec(&fields).expect("strings and numbers serialise"))
    }

    /// The whole line that follows `previous`, and the new head.
    pub(crate) fn seal(&self, previous: Head) -> (Vec<u8>, Head) {
        let seq = previous.seq.saturating_add(1);
        let mut line = Vec::with_capacity(self.0.len() + 200);
        let _ = write!(line, "{{\"v\":{VERSION},\"seq\":{seq},");
        line.extend_from_slice(&self.0[1..self.0.len() - 1]);
        let _ = write!(line, ",\"prev\":\"{}\"", previous.hash);
        let hash = blake3::hash(&line);
        line.extend_from_slice(HASH_KEY);
        let _ = writeln!(line, "{hash}\"}}");
        (line, Head { seq, hash })
    }
}

/// What is wrong with a line, or with its position in the log.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Fault {
    #[error("it is no longer a record")]
    Malformed,
    #[error("it has version {0}, which needs a newer playground")]
    Version(u64),
    #[error("its contents don't match its hash")]
    Altered,
    #[error("record {found} stands in its place, so records were removed, added or moved")]
    OutOfPlace { found: u64 },
    #[error("it doesn't follow from the record before it, so one of the two was rewritten")]
    Unlinked,
}

/// What a written line says of its position: its number, its hash and the hash before it.
pub(crate) struct SealedRecord {
    pub(crate) head: Head,
    prev: Hash,
}

impl SealedRecord {
    /// Reads a line without its newline, and checks it against its own hash.
    pub(crate) fn parse(line: &[u8]) -> Result<Self, Fault> {
        #[derive(Deserialize)]
        struct Fields<'a> {
            v: u64,
            seq: u64,
            prev: &'a str,
        }
        let fields: Fields<'_> = serde_json::from_slice(line).map_err(|_| Fault::Malformed)?;
        let (body, seal) = line.split_at(line.len().saturating_sub(SEAL_LENGTH));
        let hash = blake3::hash(body);
        if seal != [HASH_KEY, hash.to_hex().as_bytes(), b"\"}"].concat() {
            return Err(Fault::Altered);
        }
        if fields.v != VERSION {
            return Err(Fault::Version(fields.v));
        }
        let seq = fields.seq;
        Ok(Self {
            head: Head { seq, hash },
            prev: Hash::from_hex(fields.prev).map_err(|_| Fault::Malformed)?,
        })
    }

    /// Checks that this is record `seq`, and that it follows `previous` if that is still kept.
    pub(crate) fn check(&self, seq: u64, previous: Option<Head>) -> Result<Head, Fault> {
        let found = self.head.seq;
        if found != seq {
            Err(Fault::OutOfPlace { found })
        } else if previous.is_some_and(|previous| previous.hash != self.prev) {
            Err(Fault::Unlinked)
        } else {
            Ok(self.head)
        }
    }
}

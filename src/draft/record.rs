//! `draft.json`: what a draft lies over, and since when.

use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use cap_std::fs::Dir;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::root::{escape, unescape};

const VERSION: u32 = 1;
const FILE: &str = "draft.json";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Record {
    version: u32,
    pub(super) created: SystemTime,
    /// It only grows, as when a root that was missing is back.
    pub(super) layers: Vec<Layer>,
}

/// A real folder that a draft lies over.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Layer {
    /// Canonical.
    #[serde(serialize_with = "escaped", deserialize_with = "unescaped")]
    pub(crate) path: PathBuf,
    pub(crate) kind: LayerKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum LayerKind {
    /// A root that lies in no other.
    Root,
    /// The repository of a root that is a linked worktree.
    Repository,
}

impl Layer {
    /// The name of its folder in `layers`.
    pub(super) fn key(&self) -> String {
        blake3::hash(self.path.as_os_str().as_encoded_bytes()).to_hex()[..32].to_owned()
    }
}

impl Record {
    pub(super) fn new() -> Self {
        Self { version: VERSION, created: SystemTime::now(), layers: Vec::new() }
    }

    pub(super) fn read(draft: &Dir) -> io::Result<Option<Self>> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let bytes = match draft.read(FILE) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => read?,
        };
        if serde_json::from_slice::<Versioned>(&bytes)?.version != VERSION {
            return Err(io::Error::other("a later release of playground wrote it"));
        }
        Ok(Some(serde_json::from_slice(&bytes)?))
    }

    /// The caller holds the draft's lock.
    pub(super) fn write(&self, draft: &Dir) -> io::Result<()> {
        const STAGED: &str = "draft.new";
        let mut file = draft.create(STAGED)?;
        file.write_all(&serde_json::to_vec_pretty(self)?)?;
        file.sync_all()?;
        draft.rename(STAGED, draft, FILE)?;
        draft.open(".")?.sync_all()
    }
}

fn escaped<S: Serializer>(path: &Path, out: S) -> Result<S::Ok, S::Error> {
    out.serialize_str(&escape(path))
}

fn unescaped<'de, D: Deserializer<'de>>(from: D) -> Result<PathBuf, D::Error> {
    Ok(unescape(&String::deserialize(from)?).into_owned().into())
}

//! Which policy has which HOME, for one list of roots: `homes/HASH.json`.

use std::io::{self, ErrorKind, Write};

use cap_std::fs::Dir;
use serde::{Deserialize, Serialize};

use crate::policy::Identity;

const VERSION: u32 = 1;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct HomeRecord {
    version: u32,
    pub(super) roots: Vec<String>,
    /// Oldest first.
    pub(super) homes: Vec<HomeEntry>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct HomeEntry {
    /// The name of its folder, which never changes: a running server has its path.
    pub(super) id: String,
    /// The shipped names and the files whose last start had this HOME.
    pub(super) policies: Vec<String>,
    pub(super) settings: Identity,
    /// The day of the last start.
    pub(super) used: String,
    /// The policy that kept this HOME when it was edited to grant less. Its wider runs may have
    /// left a secret here, so no other policy gets it, however equal their settings are.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) narrowed_by: Option<String>,
}

impl HomeRecord {
    pub(super) fn new(roots: Vec<String>) -> Self {
        Self { version: VERSION, roots, homes: Vec::new() }
    }

    pub(super) fn read(homes: &Dir, name: &str) -> io::Result<Option<Self>> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let bytes = match homes.read(name) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => read?,
        };
        // It isn't flushed, so a power cut can leave a new file empty.
        if bytes.is_empty() {
            return Ok(None);
        }
        if serde_json::from_slice::<Versioned>(&bytes)?.version != VERSION {
            return Err(io::Error::other("a later release of playground wrote it"));
        }
        Ok(Some(serde_json::from_slice(&bytes)?))
    }

    /// The caller holds the lock on `homes`.
    pub(super) fn write(&self, homes: &Dir, name: &str) -> io::Result<()> {
        const STAGED: &str = "record.new";
        let mut file = homes.create(STAGED)?;
        file.write_all(&serde_json::to_vec_pretty(self)?)?;
        // A first record says no more than its HOME's own name does.
        if homes.exists(name) {
            file.sync_all()?;
        }
        homes.rename(STAGED, homes, name)
    }

    pub(super) fn position(&self, id: &str) -> Option<usize> {
        self.homes.iter().position(|home| home.id == id)
    }
}

/// As much of an id as people are shown.
pub(crate) fn short(id: &str) -> &str {
    id.get(..12).unwrap_or(id)
}

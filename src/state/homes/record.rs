//! Which policy has which HOME, for one list of roots: `homes/HASH.json`.

use std::io::{self, ErrorKind, Write};
use std::path::Path;

use cap_std::fs::Dir;
use serde::{Deserialize, Serialize};

use crate::policy::Identity;

const VERSION: u32 = 1;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Record {
    version: u32,
    pub(super) roots: Vec<String>,
    /// Oldest first.
    pub(super) homes: Vec<Entry>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Entry {
    /// The name of its folder, which never changes: a running server has its path.
    pub(super) id: String,
    /// The shipped names and the files whose last start had this HOME.
    pub(super) policies: Vec<String>,
    pub(super) settings: Identity,
    /// The day of the last start.
    pub(super) used: String,
}

impl Record {
    pub(super) fn new(roots: Vec<String>) -> Self {
        Self { version: VERSION, roots, homes: Vec::new() }
    }

    pub(super) fn read(homes: &Dir, name: &str) -> io::Result<Option<Self>> {
        #[derive(Deserialize)]
        struct Head {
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
        if serde_json::from_slice::<Head>(&bytes)?.version != VERSION {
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

/// Whether a stored root, or a policy's file, has surely gone. A shipped name never has, and a
/// path that wasn't UTF-8 can't be looked for.
pub(super) fn has_gone(stored: &str) -> bool {
    let path = Path::new(stored);
    path.is_absolute()
        && !stored.contains(char::REPLACEMENT_CHARACTER)
        && path.try_exists().is_ok_and(|exists| !exists)
}

//! The list of checkpoints: the one file of the store that changes, and always as a whole.

use std::io::{self, Write};
use std::path::PathBuf;

use cap_std::fs::{Dir, OpenOptions};
use serde::{Deserialize, Serialize};

use super::disk::{create_private, sync_folder};
use super::tree::Tree;
use crate::checkpoint::{CheckpointError, Number};

/// Covers the packs and the trees too.
const VERSION: u64 = 1;
const NAME: &str = "catalog.json";
const UNFINISHED: &str = "catalog.new";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct CheckpointRecord {
    pub(crate) number: Number,
    /// Seconds since 1970.
    pub(crate) created: u64,
    /// The microseconds after that second, which the first release didn't store.
    #[serde(default)]
    pub(crate) created_micros: u32,
    pub(crate) label: Option<String>,
    /// Taken on the way to something else: a command, a deletion or a restore.
    pub(crate) automatic: bool,
    /// The one absolute path that it covers, if it doesn't cover the whole of the roots.
    #[serde(with = "any_path")]
    pub(crate) scope: Option<PathBuf>,
    /// Of a checkpoint of several paths: each of them, absolute and escaped. A folder stands for
    /// itself alone. `scope` is then the last.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) exactly: Vec<String>,
    /// Of a deletion that left something. Restoring it must not take away what was left.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) only_missing: bool,
    pub(crate) files: u64,
    pub(crate) bytes: u64,
    /// One for each root.
    pub(crate) trees: Vec<Tree>,
}

impl CheckpointRecord {
    /// Since 1970.
    pub(crate) fn micros(&self) -> u64 {
        self.created.saturating_mul(1_000_000).saturating_add(self.created_micros.into())
    }
}

/// A restore that has begun to change the root, and has not ended.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Unfinished {
    pub(crate) checkpoint: Number,
    /// The state before its first attempt.
    pub(crate) undo: Number,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Catalog {
    version: u64,
    /// Oldest first.
    pub(crate) checkpoints: Vec<CheckpointRecord>,
    pub(crate) unfinished: Option<Unfinished>,
    /// The highest number that was in use when a checkpoint was last removed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    highest: Option<Number>,
    /// Damage was seen, so the next scan must read every file rather than trust what is stored.
    pub(crate) suspect: bool,
    /// The size of the packs when this was written, and after the last sweep.
    pub(super) size: u64,
    pub(super) swept_size: u64,
}

impl Catalog {
    pub(crate) fn load(dir: &Dir) -> Result<Self, CheckpointError> {
        #[derive(Deserialize)]
        struct CatalogVersion {
            version: u64,
        }

        let bytes = match dir.read(NAME) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return Ok(Self { version: VERSION, ..Self::default() });
            }
            bytes => bytes?,
        };
        match serde_json::from_slice(&bytes).map_err(CheckpointError::Catalog)? {
            CatalogVersion { version: VERSION } => {
                serde_json::from_slice(&bytes).map_err(CheckpointError::Catalog)
            }
            CatalogVersion { version } => Err(CheckpointError::Version(version)),
        }
    }

    pub(super) fn save(&self, dir: &Dir) -> io::Result<()> {
        let mut file = create_private(dir, UNFINISHED)?;
        file.write_all(&serde_json::to_vec(self)?)?;
        file.sync_data()?;
        dir.rename(UNFINISHED, dir, NAME)?;
        sync_folder(dir)
    }

    /// The last resort on a disk with no block to spare: one write over the old, longer catalog.
    pub(super) fn overwrite(&self, dir: &Dir, full: io::Error) -> io::Result<()> {
        let mut bytes = serde_json::to_vec(self)?;
        let room = dir.metadata(NAME).map_or(0, |it| it.len() as usize);
        if bytes.len() > room {
            return Err(full);
        }
        bytes.resize(room, b' ');
        let mut file = dir.open_with(NAME, OpenOptions::new().write(true))?;
        file.write_all(&bytes)?;
        file.sync_data()
    }

    pub(super) fn remove(&mut self, numbers: &[Number]) {
        if !numbers.is_empty() {
            self.highest = Some(Number(self.next_number().0 - 1));
        }
        self.checkpoints.retain(|it| !numbers.contains(&it.number));
        self.unfinished
            .take_if(|it| numbers.contains(&it.checkpoint) || numbers.contains(&it.undo));
    }

    pub(crate) fn next_number(&self) -> Number {
        let used = self.checkpoints.last().map(|it| it.number).into_iter().chain(self.highest);
        Number(used.map(|it| it.0).max().unwrap_or(0).saturating_add(1))
    }

    pub(crate) fn get(&self, number: Number) -> Option<&CheckpointRecord> {
        self.checkpoints.iter().find(|it| it.number == number)
    }

    /// The checkpoint with this id, or else the newest with this label.
    pub(crate) fn find(&self, name: &str) -> Option<&CheckpointRecord> {
        let newest_first = || self.checkpoints.iter().rev();
        newest_first()
            .find(|it| it.number.to_string() == name)
            .or_else(|| newest_first().find(|it| it.label.as_deref() == Some(name)))
    }

    /// The checkpoint whose stamps may stand in for reading files.
    pub(crate) fn baseline(&self) -> Option<&CheckpointRecord> {
        let newest_whole = self.checkpoints.iter().rfind(|it| it.scope.is_none());
        newest_whole.filter(|_| !self.suspect)
    }
}

/// JSON strings can't hold a name that isn't UTF-8, so a path is stored as an array of bytes.
mod any_path {
    use std::ffi::OsString;
    use std::os::unix::ffi::{OsStrExt, OsStringExt};
    use std::path::PathBuf;

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub(super) fn serialize<S: Serializer>(
        path: &Option<PathBuf>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        path.as_ref().map(|it| it.as_os_str().as_bytes()).serialize(to)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(
        from: D,
    ) -> Result<Option<PathBuf>, D::Error> {
        Ok(Option::deserialize(from)?.map(|bytes| OsString::from_vec(bytes).into()))
    }
}

//! How an API key's sandboxes are run. The supervisor trusts it, and the gateway can't write it.

use std::io::Write;

use serde::{Deserialize, Serialize};

use super::database::{ApiKey, Database};
use super::error::HostingError;
use super::hosting_dir::HostingDir;
use super::name::TenantName;
use super::record::{BackendKind, read, versioned};
use super::state_path::{DirLock, StatePath};

const KEYS: &str = "keys";

#[derive(Serialize, Deserialize)]
pub(crate) struct KeyRecord {
    pub(crate) backend: BackendKind,
    /// A shipped policy's name, or an absolute path.
    pub(crate) policy: String,
}

impl HostingDir {
    pub(crate) fn key_record(&self, key: &TenantName) -> Result<Option<KeyRecord>, HostingError> {
        read(&self.key_file(key))
    }

    /// The policy of each key that the database knows.
    pub(crate) fn key_policies(&self, store: &Database) -> Result<Vec<String>, HostingError> {
        let policy = |key: &ApiKey| self.key_record(&key.name).transpose().map(|it| Ok(it?.policy));
        store.keys()?.iter().filter_map(policy).collect()
    }

    pub(crate) fn write_key_record(
        &self,
        key: &TenantName,
        record: &KeyRecord,
        _: &DirLock,
    ) -> Result<(), HostingError> {
        self.path.join(KEYS).create_dir()?;
        self.key_file(key).replace(|file| file.write_all(versioned(record).as_bytes()))
    }

    /// Says whether there was one.
    pub(crate) fn remove_key_record(&self, key: &TenantName) -> Result<bool, HostingError> {
        self.key_file(key).remove_file()
    }

    fn key_file(&self, key: &TenantName) -> StatePath {
        self.path.join(KEYS).join(format!("{key}.json"))
    }
}

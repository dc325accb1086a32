//! The database: its settings, its migrations and its transactions.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, Transaction, TransactionBehavior};

use crate::hosting::ambient;
use crate::hosting::tenants::name::TenantName;

/// Each entry takes the format up one version. A released entry is never edited.
const MIGRATIONS: &[&str] = &[
    include_str!("migrations/1.sql"),
    include_str!("migrations/2.sql"),
    include_str!("migrations/3.sql"),
    include_str!("migrations/4.sql"),
];

/// How long a write waits for another process's transaction.
const BUSY_WAIT: Duration = Duration::from_secs(20);

#[derive(Debug, thiserror::Error)]
pub(crate) enum DatabaseError {
    #[error("the tenant database failed: {0}")]
    Database(rusqlite::Error),
    #[error(
        "the tenant database has format {0}, and this playground reads up to {known}; \
         upgrade playground, or restore a back-up",
        known = MIGRATIONS.len()
    )]
    TooNew(u32),
    #[error("the system gave no random bytes: {0}")]
    Random(getrandom::Error),
    #[error("tenant `{0}` exists already; `playground user token reset {0}` gives it a new token")]
    Exists(TenantName),
    #[error("there is no tenant `{0}`; `playground user list` shows those that exist")]
    Unknown(TenantName),
    #[error("`{0}` is a sandbox, which has no tokens or invites: its API key leads to it")]
    Sandbox(TenantName),
    #[error("tenant `{0}` has no credential {1:?}; `playground user token list {0}` shows them")]
    UnknownCredential(TenantName, String),
    #[error("several credentials have the label {0:?}; revoke one by its id: {1:?}")]
    AmbiguousLabel(String, Vec<String>),
}

impl From<rusqlite::Error> for DatabaseError {
    fn from(error: rusqlite::Error) -> Self {
        Self::Database(error)
    }
}

/// A handle on the database. Nothing is cached, so another process's commit counts at once.
#[derive(Clone)]
pub(crate) struct Database {
    /// Apart from the writer, so that authentication never waits for a disk flush.
    reader: Arc<Mutex<Connection>>,
    writer: Arc<Mutex<Connection>>,
}

impl Database {
    /// Takes two connections to one database, and brings it to the current format.
    ///
    /// Both then hold every file that they need, so a process may go on to give up its file access.
    pub(crate) fn new(reader: Connection, mut writer: Connection) -> Result<Self, DatabaseError> {
        configure(&writer)?;
        writer.pragma_update(None, "journal_mode", "WAL")?;
        migrate(&mut writer, MIGRATIONS)?;
        configure(&reader)?;
        reader.pragma_update(None, "query_only", true)?;
        version(&reader)?;
        Ok(Self { reader: Arc::new(Mutex::new(reader)), writer: Arc::new(Mutex::new(writer)) })
    }

    pub(in crate::hosting) fn read<T>(
        &self,
        query: impl FnOnce(&Connection) -> Result<T, DatabaseError>,
    ) -> Result<T, DatabaseError> {
        query(&self.reader.lock())
    }

    /// Writes the database, as it is at one moment, to the empty file at `path`. The copy has no
    /// sandboxes, and no trace of their variables.
    pub(in crate::hosting) fn copy_to(&self, path: &Path) -> Result<(), DatabaseError> {
        let bytes = path.as_os_str().as_encoded_bytes();
        self.writer.lock().execute("VACUUM INTO CAST(? AS TEXT)", [bytes])?;
        let copy = ambient::open_database(path)?;
        configure(&copy)?;
        Ok(copy.execute_batch(
            "PRAGMA journal_mode = MEMORY;
             DELETE FROM tenants WHERE id IN (SELECT tenant FROM sandboxes);
             VACUUM;",
        )?)
    }

    /// Runs `change` in one transaction: on disk when this returns `Ok`, else undone.
    pub(in crate::hosting) fn write<T>(
        &self,
        change: impl FnOnce(&Transaction) -> Result<T, DatabaseError>,
    ) -> Result<T, DatabaseError> {
        self.commit("FULL", change)
    }

    /// As [`Self::write`], without the wait for the disk. It survives any kill. A power cut may
    /// undo it, whole.
    pub(super) fn write_unsynced<T>(
        &self,
        change: impl FnOnce(&Transaction) -> Result<T, DatabaseError>,
    ) -> Result<T, DatabaseError> {
        self.commit("NORMAL", change)
    }

    fn commit<T>(
        &self,
        synchronous: &str,
        change: impl FnOnce(&Transaction) -> Result<T, DatabaseError>,
    ) -> Result<T, DatabaseError> {
        let mut writer = self.writer.lock();
        writer.pragma_update(None, "synchronous", synchronous)?;
        let transaction = writer.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let result = change(&transaction)?;
        transaction.commit()?;
        Ok(result)
    }
}

fn configure(connection: &Connection) -> rusqlite::Result<()> {
    connection.busy_timeout(BUSY_WAIT)?;
    // The operator's commands read a file that the gateway can write: run no code from its schema.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DEFENSIVE, true)?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER, false)?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_VIEW, false)?;
    connection.execute_batch(
        "PRAGMA trusted_schema = OFF;
         PRAGMA foreign_keys = ON;
         PRAGMA synchronous = FULL;
         PRAGMA temp_store = MEMORY;",
    )
}

fn version(connection: &Connection) -> rusqlite::Result<u32> {
    connection.pragma_query_value(None, "user_version", |row| row.get(0))
}

/// Applies the steps that the database lacks, all or none.
pub(crate) fn migrate(connection: &mut Connection, steps: &[&str]) -> Result<(), DatabaseError> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let found = version(&transaction)?;
    let missing = steps.get(found as usize..).ok_or(DatabaseError::TooNew(found))?;
    for (step, reached) in missing.iter().zip(found + 1..) {
        transaction.execute_batch(step)?;
        transaction.pragma_update(None, "user_version", reached)?;
    }
    Ok(transaction.commit()?)
}

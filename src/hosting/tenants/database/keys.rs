//! The keys of the sandbox API.

use rusqlite::{OptionalExtension, Row, params};

use super::secret::{SecretHash, TenantSecret};
use super::store::{Database, DatabaseError};
use super::time::now;
use crate::hosting::tenants::name::TenantName;

const COLUMNS: &str = "id, name, created, max_sandboxes";

#[derive(Clone, Debug)]
pub(crate) struct ApiKey {
    /// Unlike a name, it is never given out again.
    pub(crate) id: i64,
    pub(crate) name: TenantName,
    pub(crate) created: i64,
    /// It may have as many snapshots besides.
    pub(crate) max_sandboxes: u32,
}

fn from_row(row: &Row) -> rusqlite::Result<ApiKey> {
    Ok(ApiKey {
        id: row.get(0)?,
        name: row.get(1)?,
        created: row.get(2)?,
        max_sandboxes: row.get(3)?,
    })
}

impl Database {
    pub(crate) fn add_key(
        &self,
        name: &TenantName,
        max_sandboxes: u32,
    ) -> Result<TenantSecret, DatabaseError> {
        let key = TenantSecret::mint_hex("e2b_")?;
        self.write(|transaction| {
            transaction.execute(
                "INSERT INTO api_keys (name, hash, created, max_sandboxes) VALUES (?, ?, ?, ?)",
                params![name, key.hash(), now(), max_sandboxes],
            )?;
            Ok(key)
        })
    }

    pub(crate) fn authenticate_key(&self, key: &str) -> Result<Option<ApiKey>, DatabaseError> {
        let query = format!("SELECT {COLUMNS} FROM api_keys WHERE hash = ?");
        self.read(|it| Ok(it.query_row(&query, [SecretHash::of(key)], from_row).optional()?))
    }

    /// Every key, by name.
    pub(crate) fn keys(&self) -> Result<Vec<ApiKey>, DatabaseError> {
        self.read(|connection| {
            let mut query =
                connection.prepare(&format!("SELECT {COLUMNS} FROM api_keys ORDER BY name"))?;
            Ok(query.query_map([], from_row)?.collect::<Result<_, _>>()?)
        })
    }

    /// Removes the key with the rows of its sandboxes, and says whether it was there.
    pub(crate) fn remove_key(&self, name: &TenantName) -> Result<bool, DatabaseError> {
        self.write(|transaction| {
            transaction.execute(
                "DELETE FROM tenants WHERE id IN
                 (SELECT tenant FROM sandboxes JOIN api_keys ON api_keys.id = key WHERE name = ?)",
                [name],
            )?;
            Ok(transaction.execute("DELETE FROM api_keys WHERE name = ?", [name])? > 0)
        })
    }
}

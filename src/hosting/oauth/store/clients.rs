//! Dynamically registered clients.

use rusqlite::{OptionalExtension, params};

use crate::hosting::tenants::TenantSecret;
use crate::hosting::tenants::database::{Database, DatabaseError, SecretHash};

/// Anybody may register, so beyond this many the oldest that hold no grant are dropped.
pub(super) const UNUSED_CLIENTS_KEPT: u32 = 1000;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct OAuthClient {
    pub(crate) id: String,
    /// Whatever the client calls itself.
    pub(crate) name: String,
    /// None has white space in it.
    pub(crate) redirect_uris: Vec<String>,
}

impl Database {
    pub(crate) fn register_client(
        &self,
        client: &OAuthClient,
        secret: Option<&TenantSecret>,
        now: i64,
    ) -> Result<(), DatabaseError> {
        self.write(|transaction| {
            transaction.execute(
                "INSERT INTO oauth_clients (id, name, redirect_uris, secret_hash, created)
                 VALUES (?, ?, ?, ?, ?)",
                params![
                    client.id,
                    client.name,
                    client.redirect_uris.join(" "),
                    secret.map(TenantSecret::hash),
                    now
                ],
            )?;
            transaction.execute(
                "DELETE FROM oauth_clients WHERE rowid IN (
                     SELECT rowid FROM oauth_clients
                     WHERE id NOT IN (SELECT client FROM oauth_grants WHERE expires > ?)
                     ORDER BY rowid DESC LIMIT -1 OFFSET ?)",
                params![now, UNUSED_CLIENTS_KEPT],
            )?;
            Ok(())
        })
    }

    pub(crate) fn client(&self, id: &str) -> Result<Option<OAuthClient>, DatabaseError> {
        self.read(|connection| {
            let query = "SELECT name, redirect_uris FROM oauth_clients WHERE id = ?";
            let found = connection.query_row(query, [id], |row| {
                let redirect_uris = row.get::<_, String>(1)?.split(' ').map(String::from).collect();
                Ok(OAuthClient { id: id.to_owned(), name: row.get(0)?, redirect_uris })
            });
            Ok(found.optional()?)
        })
    }

    /// Whether the client is registered with this secret, or with none if none is given.
    pub(crate) fn knows_client(
        &self,
        id: &str,
        secret: Option<&str>,
    ) -> Result<bool, DatabaseError> {
        self.read(|connection| {
            let query = "SELECT 1 FROM oauth_clients WHERE id = ? AND secret_hash IS ?";
            Ok(connection.prepare_cached(query)?.exists(params![id, secret.map(SecretHash::of)])?)
        })
    }
}

//! Bearer tokens and invites, and the list of all that lets a client in as a tenant.

use rusqlite::{OptionalExtension, Transaction, params};

use super::secret::{SecretHash, TenantSecret};
use super::store::{Database, DatabaseError};
use super::tenants::{Tenant, issue_token};
use super::time::now;
use crate::hosting::tenants::name::TenantName;

/// A token, invite or OAuth grant, described without its secret.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct TenantCredential {
    pub(crate) tenant: TenantName,
    pub(crate) kind: CredentialKind,
    pub(crate) created: i64,
    pub(crate) expires: Option<i64>,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum CredentialKind {
    Token,
    Invite,
    /// `client` is whatever the client called itself.
    Grant {
        client: String,
    },
}

impl Database {
    /// The tenant whose bearer token this is.
    pub(crate) fn authenticate(&self, token: &str) -> Result<Option<Tenant>, DatabaseError> {
        let hash = SecretHash::of(token);
        self.read(|connection| {
            let mut query = connection.prepare_cached(
                "SELECT tenants.* FROM tokens JOIN tenants ON tenants.id = tenant WHERE hash = ?",
            )?;
            Ok(query.query_row([hash], Tenant::from_row).optional()?)
        })
    }

    /// What a person types into the consent page, to connect a client as this tenant.
    pub(crate) fn invite(
        &self,
        name: &TenantName,
        expires: i64,
    ) -> Result<TenantSecret, DatabaseError> {
        let invite = TenantSecret::mint("pgi_")?;
        self.write(|transaction| {
            transaction.execute(
                "INSERT INTO invites (hash, tenant, created, expires) VALUES (?, ?, ?, ?)",
                params![invite.hash(), Tenant::by_name(transaction, name)?.id, now(), expires],
            )?;
            Ok(invite)
        })
    }

    /// Revokes the tenant's token, invites and OAuth grants, and gives a new token.
    pub(crate) fn reset_token(&self, name: &TenantName) -> Result<TenantSecret, DatabaseError> {
        self.write(|transaction| {
            let id = Tenant::by_name(transaction, name)?.id;
            transaction.execute("DELETE FROM tokens WHERE tenant = ?", [id])?;
            transaction.execute("DELETE FROM invites WHERE tenant = ?", [id])?;
            transaction.execute("DELETE FROM oauth_grants WHERE tenant = ?", [id])?;
            issue_token(transaction, id)
        })
    }

    /// What is valid at `now`, for one tenant or for all.
    pub(crate) fn credentials(
        &self,
        name: Option<&TenantName>,
        now: i64,
    ) -> Result<Vec<TenantCredential>, DatabaseError> {
        self.read(|connection| {
            if let Some(name) = name {
                Tenant::by_name(connection, name)?;
            }
            let mut query = connection.prepare(
                "SELECT name, client, valid.created, expires FROM (
                     SELECT tenant, NULL AS client, created, NULL AS expires FROM tokens
                     UNION ALL SELECT tenant, NULL, created, expires FROM invites WHERE expires > ?2
                     UNION ALL SELECT tenant, client_name, created, expires FROM oauth_grants
                         WHERE family_hash IS NOT NULL AND expires > ?2
                 ) AS valid JOIN tenants ON tenants.id = tenant
                 WHERE ?1 IS NULL OR name = ?1
                 ORDER BY name, expires",
            )?;
            let rows = query.query_map(params![name, now], |row| {
                let expires = row.get(3)?;
                let kind = match (row.get(1)?, expires) {
                    (Some(client), _) => CredentialKind::Grant { client },
                    (None, Some(_)) => CredentialKind::Invite,
                    (None, None) => CredentialKind::Token,
                };
                Ok(TenantCredential { tenant: row.get(0)?, kind, created: row.get(2)?, expires })
            })?;
            Ok(rows.collect::<Result<_, _>>()?)
        })
    }

    /// Deletes what had expired at `now`, and counts it.
    pub(crate) fn prune(&self, now: i64) -> Result<usize, DatabaseError> {
        self.write(|transaction| {
            Ok(transaction.execute("DELETE FROM invites WHERE expires <= ?", [now])?
                + transaction.execute("DELETE FROM oauth_access WHERE expires <= ?", [now])?
                + transaction.execute("DELETE FROM oauth_grants WHERE expires <= ?", [now])?)
        })
    }
}

/// Spends an invite. It is spent only if the caller's transaction commits.
pub(crate) fn redeem_invite(
    transaction: &Transaction,
    invite: &str,
    now: i64,
) -> Result<Option<Tenant>, DatabaseError> {
    let id = transaction
        .query_row(
            "DELETE FROM invites WHERE hash = ? AND expires > ? RETURNING tenant",
            params![SecretHash::of(invite.trim()), now],
            |row| row.get(0),
        )
        .optional()?;
    Ok(id.map(|id| Tenant::by_id(transaction, id)).transpose()?)
}

//! Invites: what a person types into the consent page to connect a client as a tenant.

use rusqlite::{OptionalExtension, Transaction, params};

use super::{Secret, SecretHash, Store, StoreError, Tenant, TenantName, now};

impl Store {
    pub(crate) fn invite(&self, name: &TenantName, expires: i64) -> Result<Secret, StoreError> {
        let invite = Secret::mint("pgi_")?;
        self.write(|transaction| {
            transaction.execute(
                "INSERT INTO invites (hash, tenant, created, expires) VALUES (?, ?, ?, ?)",
                params![invite.hash(), Tenant::by_name(transaction, name)?.id, now(), expires],
            )?;
            Ok(invite)
        })
    }
}

/// Spends an invite. It is spent only if the caller's transaction commits.
pub(super) fn redeem(
    transaction: &Transaction,
    invite: &str,
    now: i64,
) -> Result<Option<Tenant>, StoreError> {
    let id = transaction
        .query_row(
            "DELETE FROM invites WHERE hash = ? AND expires > ? RETURNING tenant",
            params![SecretHash::of(invite.trim()), now],
            |row| row.get(0),
        )
        .optional()?;
    Ok(id.map(|id| Tenant::by_id(transaction, id)).transpose()?)
}

//! Adding, finding and removing tenants.

use rusqlite::types::{Assign, FromSql, FromSqlResult, ToSql, ValueRef};
use rusqlite::{Connection, OptionalExtension, Row, Transaction, params};

use super::credential::Credential;
use super::secret::TenantSecret;
use super::store::{Database, DatabaseError};
use super::time::now;
use crate::hosting::tenants::name::TenantName;

/// Stands for one tenant for ever: unlike a name, it is never given out again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct TenantId(i64);

impl ToSql for TenantId {
    fn to_sql(&self, parameter: Assign) -> rusqlite::Result<()> {
        self.0.to_sql(parameter)
    }
}

impl FromSql for TenantId {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        value.as_i64().map(Self)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Tenant {
    pub(crate) id: TenantId,
    pub(crate) name: TenantName,
    pub(crate) created: i64,
    /// Its credentials are refused.
    pub(crate) suspended: bool,
    /// How often the operator has stopped it.
    pub(crate) stops: i64,
    pub(crate) calls: i64,
    pub(crate) last_used: Option<i64>,
}

impl Tenant {
    /// Reads a row that starts with `tenants.*`.
    pub(crate) fn from_row(row: &Row) -> rusqlite::Result<Self> {
        Ok(Self {
            id: row.get(0)?,
            name: row.get(1)?,
            created: row.get(2)?,
            suspended: row.get(3)?,
            stops: row.get(4)?,
            calls: row.get(5)?,
            last_used: row.get(6)?,
        })
    }

    pub(super) fn by_name(
        connection: &Connection,
        name: &TenantName,
    ) -> Result<Self, DatabaseError> {
        find(connection, name)?.ok_or_else(|| DatabaseError::Unknown(name.clone()))
    }

    /// A sandbox gets no credentials, since they would get past its client's settings.
    pub(super) fn for_credential(
        connection: &Connection,
        name: &TenantName,
    ) -> Result<Self, DatabaseError> {
        let tenant = Self::by_name(connection, name)?;
        if connection.prepare("SELECT * FROM sandboxes WHERE tenant = ?")?.exists([tenant.id])? {
            return Err(DatabaseError::Sandbox(tenant.name));
        }
        Ok(tenant)
    }
}

fn find(connection: &Connection, name: &TenantName) -> Result<Option<Tenant>, DatabaseError> {
    let query = "SELECT * FROM tenants WHERE name = ?";
    Ok(connection.query_row(query, [name], Tenant::from_row).optional()?)
}

impl Database {
    /// Adds a tenant, and gives its token.
    pub(crate) fn add_tenant(&self, name: &TenantName) -> Result<TenantSecret, DatabaseError> {
        self.write(|transaction| {
            if find(transaction, name)?.is_some() {
                return Err(DatabaseError::Exists(name.clone()));
            }
            let id = transaction.query_row(
                "INSERT INTO tenants (name, created) VALUES (?, ?) RETURNING id",
                params![name, now()],
                |row| row.get(0),
            )?;
            issue_token(transaction, id, None, &Credential::first()?)
        })
    }

    pub(crate) fn tenant(&self, name: &TenantName) -> Result<Option<Tenant>, DatabaseError> {
        self.read(|connection| find(connection, name))
    }

    /// Every tenant but the sandboxes, by name.
    pub(crate) fn tenants(&self) -> Result<Vec<Tenant>, DatabaseError> {
        self.read(|connection| {
            let mut query = connection.prepare("SELECT * FROM tenants WHERE id NOT IN (SELECT tenant FROM sandboxes) ORDER BY name")?;
            Ok(query.query_map([], Tenant::from_row)?.collect::<Result<_, _>>()?)
        })
    }

    /// Does nothing to a tenant that isn't there.
    pub(crate) fn set_suspended(&self, name: &TenantName, is: bool) -> Result<(), DatabaseError> {
        let update = "UPDATE tenants SET suspended = ? WHERE name = ?";
        self.write(|transaction| Ok(transaction.execute(update, params![is, name]).map(drop)?))
    }

    pub(crate) fn count_stop(&self, name: &TenantName) -> Result<(), DatabaseError> {
        let update = "UPDATE tenants SET stops = stops + 1 WHERE name = ?";
        self.write(|transaction| Ok(transaction.execute(update, [name]).map(drop)?))
    }

    /// Removes a tenant, if it is there, with every secret that stood for it.
    pub(crate) fn remove_tenant(&self, name: &TenantName) -> Result<(), DatabaseError> {
        self.write(|transaction| {
            transaction.execute("DELETE FROM tenants WHERE name = ?", [name])?;
            Ok(())
        })
    }
}

pub(super) fn issue_token(
    transaction: &Transaction,
    tenant: TenantId,
    expires: Option<i64>,
    Credential { id, label, read_only, own_shell }: &Credential,
) -> Result<TenantSecret, DatabaseError> {
    let token = TenantSecret::mint("pg_")?;
    let (plain, limited) = (token.hash(), token.hash().of_limited_token());
    let hash: &dyn ToSql = if *read_only || expires.is_some() { &limited } else { &plain };
    transaction.execute(
        "INSERT INTO tokens (hash, tenant, created, expires, credential, label, read_only, own_shell)
         VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        params![hash, tenant, now(), expires, id, label, read_only, own_shell],
    )?;
    Ok(token)
}

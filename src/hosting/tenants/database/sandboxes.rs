//! Adding, finding and changing sandboxes.

use rusqlite::{Connection, OptionalExtension, Params, params};
use serde_json::json;

use super::keys::ApiKey;
use super::sandbox::{Sandbox, SandboxSettings, SandboxState};
use super::store::{Database, DatabaseError};
use super::time::now_ms;
use crate::hosting::tenants::name::TenantName;

/// Rows that are read at once. Every request's authentication waits meanwhile.
const BATCH: usize = 128;

pub(crate) struct NewSandbox<'a> {
    pub(crate) key: &'a ApiKey,
    pub(crate) is_snapshot: bool,
    pub(crate) template: &'a str,
    pub(crate) source: Option<&'a TenantName>,
    /// The client's idempotency key.
    pub(crate) request: Option<&'a str>,
    pub(crate) settings: &'a SandboxSettings,
}

pub(crate) enum NoRoom {
    ForKey,
    OnHost,
}

/// How many of a key's sandboxes or snapshots are in one state.
pub(crate) struct SandboxCount {
    pub(crate) key: TenantName,
    /// `running`, `paused` or `snapshot`.
    pub(crate) kind: String,
    pub(crate) count: u32,
}

fn one(
    connection: &Connection,
    condition: &str,
    values: impl Params,
) -> Result<Option<Sandbox>, DatabaseError> {
    let query = format!("{} WHERE {condition}", Sandbox::SELECT);
    Ok(connection.query_row(&query, values, Sandbox::from_row).optional()?)
}

fn is_host_full(connection: &Connection, capacity: u32) -> rusqlite::Result<bool> {
    let query = "SELECT count(*) >= ? FROM sandboxes
                 WHERE NOT is_snapshot AND state IN ('starting', 'running')";
    connection.query_row(query, [capacity], |row| row.get(0))
}

impl Database {
    /// Adds a sandbox that is `Starting` until `deadline`, if there is room for it.
    pub(crate) fn reserve_sandbox(
        &self,
        new: &NewSandbox,
        deadline: i64,
        capacity: u32,
    ) -> Result<Result<Sandbox, NoRoom>, DatabaseError> {
        let NewSandbox { key, is_snapshot, template, source, request, settings } = new;
        let id = TenantName::for_sandbox().map_err(DatabaseError::Random)?;
        let mut seed = [0; 32];
        getrandom::fill(&mut seed).map_err(DatabaseError::Random)?;
        self.write_unsynced(|transaction| {
            let held: u32 = transaction.query_row(
                "SELECT count(*) FROM sandboxes WHERE key = ? AND is_snapshot = ? AND state != 'ending'",
                params![key.id, is_snapshot],
                |row| row.get(0),
            )?;
            if held >= key.max_sandboxes {
                return Ok(Err(NoRoom::ForKey));
            }
            if !is_snapshot && is_host_full(transaction, capacity)? {
                return Ok(Err(NoRoom::OnHost));
            }
            let (now, settings) = (now_ms(), json!(settings).to_string());
            let insert = "INSERT INTO tenants (name, created) VALUES (?, ?)";
            transaction.execute(insert, params![id, now / 1000])?;
            transaction.execute(
                "INSERT INTO sandboxes (tenant, key, is_snapshot, state, started, deadline,
                                        template, source, request, seed, size, settings)
                 VALUES (last_insert_rowid(), ?, ?, 'starting', ?, ?, ?, ?, ?, ?, '{}', ?)",
                params![key.id, is_snapshot, now, deadline, template, source, request, &seed[..], settings],
            )?;
            one(transaction, "tenants.name = ?", [&id])?.map(Ok).ok_or(DatabaseError::Unknown(id))
        })
    }

    /// Stores `changed` if the sandbox is still in the state `from`, and says whether it was.
    ///
    /// Only what concerns a paused one is flushed to disk: a power cut ends the others' work anyway.
    pub(crate) fn update_sandbox(
        &self,
        changed: &Sandbox,
        from: SandboxState,
    ) -> Result<bool, DatabaseError> {
        let Sandbox { tenant, key_id, state, started, deadline, alias, size, settings, .. } =
            changed;
        let update = |transaction: &rusqlite::Transaction| {
            let (size, settings) = (json!(size).to_string(), json!(settings).to_string());
            let rows = transaction.execute(
                "UPDATE sandboxes
                 SET state = ?, started = ?, deadline = ?, alias = ?, size = ?, settings = ?
                 WHERE tenant = ? AND state = ?",
                params![
                    state.as_str(),
                    started,
                    deadline,
                    alias,
                    size,
                    settings,
                    tenant.id,
                    from.as_str()
                ],
            )?;
            if rows > 0 && alias.is_some() {
                transaction.execute(
                    "UPDATE sandboxes SET alias = NULL WHERE key = ? AND alias = ? AND tenant != ?",
                    params![key_id, alias, tenant.id],
                )?;
            }
            Ok(rows > 0)
        };
        if [from, *state].contains(&SandboxState::Paused) {
            self.write(update)
        } else {
            self.write_unsynced(update)
        }
    }

    /// From here on no client sees it, whatever its state. It is due again at `retry`.
    pub(crate) fn condemn_sandbox(&self, id: &TenantName, retry: i64) -> Result<(), DatabaseError> {
        let update = "UPDATE sandboxes SET state = 'ending', deadline = ?
                      WHERE tenant = (SELECT id FROM tenants WHERE name = ?)";
        self.write_unsynced(|it| Ok(it.execute(update, params![retry, id]).map(drop)?))
    }

    /// Makes all that an earlier gateway left half done due at once.
    pub(crate) fn condemn_unfinished(&self) -> Result<(), DatabaseError> {
        let update = "UPDATE sandboxes SET state = 'ending', deadline = 0
                      WHERE state IN ('starting', 'ending')";
        self.write_unsynced(|it| Ok(it.execute(update, []).map(drop)?))
    }

    pub(crate) fn remove_sandbox(&self, id: &TenantName) -> Result<(), DatabaseError> {
        let delete = "DELETE FROM tenants
                      WHERE name = ? AND EXISTS (SELECT * FROM sandboxes WHERE tenant = tenants.id)";
        self.write_unsynced(|it| Ok(it.execute(delete, [id]).map(drop)?))
    }

    /// In any state, and of any key.
    pub(crate) fn sandbox(&self, id: &str) -> Result<Option<Sandbox>, DatabaseError> {
        self.read(|it| one(it, "tenants.name = ?", [id]))
    }

    /// By its id, or else by its name.
    pub(crate) fn snapshot(
        &self,
        key: &ApiKey,
        name: &str,
    ) -> Result<Option<Sandbox>, DatabaseError> {
        let condition = "key = ?1 AND is_snapshot = 1 AND state = 'paused'
                         AND (tenants.name = ?2 OR alias = ?2) ORDER BY tenants.name = ?2 DESC";
        self.read(|it| one(it, condition, params![key.id, name]))
    }

    /// What earlier requests with this idempotency key have made.
    pub(crate) fn made_by(
        &self,
        key: &ApiKey,
        request: &str,
    ) -> Result<Vec<Sandbox>, DatabaseError> {
        self.some(
            "key = ? AND request = ? AND state != 'ending' ORDER BY tenant",
            params![key.id, request],
        )
    }

    /// Shows `visit` the key's sandboxes or snapshots in the order of their making, or its reverse,
    /// until it returns false. `after` is the last that an earlier call has shown.
    pub(crate) fn page_through(
        &self,
        key: &ApiKey,
        snapshots: bool,
        oldest_first: bool,
        after: Option<i64>,
        mut visit: impl FnMut(Sandbox) -> bool,
    ) -> Result<(), DatabaseError> {
        let (beyond, order) = if oldest_first { (">", "ASC") } else { ("<", "DESC") };
        let condition =
            format!("+key = ? AND is_snapshot = ? AND tenant {beyond} ? ORDER BY tenant {order}");
        let mut last = after.unwrap_or(if oldest_first { i64::MIN } else { i64::MAX });
        loop {
            let batch = self.some(&condition, params![key.id, snapshots, last])?;
            let Some(end) = batch.last().map(|it| it.serial) else { return Ok(()) };
            if !batch.into_iter().all(&mut visit) {
                return Ok(());
            }
            last = end;
        }
    }

    /// Every sandbox and snapshot, oldest first, as `keep` reduces it.
    pub(crate) fn sandboxes<T>(
        &self,
        keep: impl Fn(Sandbox) -> T,
    ) -> Result<Vec<T>, DatabaseError> {
        let (mut found, mut last) = (Vec::new(), i64::MIN);
        loop {
            let batch = self.some("tenant > ? ORDER BY tenant", [last])?;
            let Some(end) = batch.last().map(|it| it.serial) else { return Ok(found) };
            found.extend(batch.into_iter().map(&keep));
            last = end;
        }
    }

    /// Those whose deadline has passed, earliest first. What the operator has suspended is kept.
    pub(crate) fn due_sandboxes(&self, most: u32) -> Result<Vec<TenantName>, DatabaseError> {
        self.read(|connection| {
            let mut query = connection.prepare(
                "SELECT name FROM sandboxes JOIN tenants ON tenants.id = tenant
                 WHERE deadline <= ? AND (NOT suspended OR state = 'ending') ORDER BY deadline LIMIT ?",
            )?;
            let due = query.query_map(params![now_ms(), most], |row| row.get(0))?;
            Ok(due.collect::<Result<_, _>>()?)
        })
    }

    pub(crate) fn is_host_full(&self, capacity: u32) -> Result<bool, DatabaseError> {
        self.read(|connection| Ok(is_host_full(connection, capacity)?))
    }

    pub(crate) fn sandbox_counts(&self) -> Result<Vec<SandboxCount>, DatabaseError> {
        self.read(|connection| {
            let mut query = connection.prepare(
                "SELECT name, iif(is_snapshot, 'snapshot', state), count(*)
                 FROM sandboxes JOIN api_keys ON api_keys.id = key
                 WHERE state IN ('running', 'paused') GROUP BY 1, 2",
            )?;
            let counts = query.query_map([], |row| {
                Ok(SandboxCount { key: row.get(0)?, kind: row.get(1)?, count: row.get(2)? })
            })?;
            Ok(counts.collect::<Result<_, _>>()?)
        })
    }

    /// The first [`BATCH`] that match.
    fn some(&self, condition: &str, values: impl Params) -> Result<Vec<Sandbox>, DatabaseError> {
        let query = format!("{} WHERE {condition} LIMIT {BATCH}", Sandbox::SELECT);
        self.read(|connection| {
            let mut query = connection.prepare(&query)?;
            Ok(query.query_map(values, Sandbox::from_row)?.collect::<Result<_, _>>()?)
        })
    }
}

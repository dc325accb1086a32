//! Counts of calls, and when each tenant and credential was last used.

use std::collections::HashMap;

use rusqlite::params;

use super::store::{Database, DatabaseError};
use super::tenants::TenantId;

/// What each credential has done since the last write, by its tenant and its id.
pub(crate) type Uses = HashMap<(TenantId, String), Use>;

#[derive(Clone, Copy, Default)]
pub(crate) struct Use {
    pub(crate) calls: i64,
    pub(crate) last: i64,
}

impl Database {
    pub(crate) fn record_uses(&self, uses: &Uses) -> Result<(), DatabaseError> {
        self.write(|transaction| {
            for ((tenant, credential), Use { calls, last }) in uses {
                transaction.execute(
                    "UPDATE tenants SET calls = calls + ?, last_used = max(ifnull(last_used, 0), ?)
                     WHERE id = ?",
                    params![calls, last, tenant],
                )?;
                for table in ["tokens", "oauth_grants"] {
                    let update = format!("UPDATE {table} SET last_used = ? WHERE credential = ?");
                    transaction.execute(&update, params![last, credential])?;
                }
            }
            Ok(())
        })
    }
}

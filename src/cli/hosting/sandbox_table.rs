//! The sandboxes' part of `playground user list`.

use std::io::Write;

use serde_json::{Value, json};

use super::tables;
use crate::hosting::tenants::{Detail, Tenants, timestamp};

/// Unless it is `alone`, it follows the tenants' table, and is left out if it is empty.
pub(super) fn print(
    tenants: &Tenants,
    detail: Detail,
    alone: bool,
    as_json: bool,
) -> anyhow::Result<()> {
    let mut rows = tenants.store.sandboxes(|it| {
        let row = json!({
            "sandbox": it.id(),
            "key": it.key,
            "state": if it.is_snapshot { "snapshot" } else { it.state.as_str() },
            "suspended": it.tenant.suspended,
            "template": it.template,
            "started": timestamp(it.started / 1000),
            "ends": it.deadline.map(|deadline| timestamp(deadline / 1000)),
            "metadata": it.settings.metadata,
        });
        (it.tenant.name, row)
    })?;
    let mut columns = vec!["sandbox", "key", "state", "template", "started", "ends"];
    if detail >= Detail::Usage {
        columns.extend(["disk_bytes", "memory_bytes", "cpu_seconds"]);
        for (id, row) in &mut rows {
            // It may have ended since.
            let usage = tenants.status(id, detail).ok().and_then(|it| it.found.usage);
            row["disk_bytes"] = json!(usage.map(|it| it.disk_bytes));
            row["memory_bytes"] = json!(usage.and_then(|it| it.memory_bytes));
            row["cpu_seconds"] = json!(usage.and_then(|it| it.cpu_seconds));
        }
    }
    let rows: Vec<Value> = rows.into_iter().map(|(_, row)| row).collect();
    if !alone {
        if rows.is_empty() {
            return Ok(());
        }
        writeln!(std::io::stdout())?;
    }
    Ok(tables::print(&columns, rows, as_json)?)
}

//! The two listings of `playground user`.

use std::io::{self, Write};

use serde_json::{Value, json};

use crate::hosting::tenants::{TenantCredential, TenantStatus, timestamp};

const LONGEST_CELL: usize = 200;

pub(super) fn tenants(tenants: &[TenantStatus], with_usage: bool, as_json: bool) -> io::Result<()> {
    let columns: &[&str] = match with_usage {
        false => &["name", "status", "backend", "uid", "created", "policy", "stale", "cause"],
        true => &[
            "name",
            "status",
            "disk_bytes",
            "checkpoint_bytes",
            "memory_bytes",
            "cpu_seconds",
            "calls",
            "last_used",
        ],
    };
    print(columns, tenants.iter().map(|it| tenant(it, with_usage)).collect(), as_json)
}

pub(super) fn tenant(status: &TenantStatus, with_usage: bool) -> Value {
    let TenantStatus { tenant, record, status, reason, cause, outdated, found, .. } = status;
    let (record, usage) = (record.as_ref(), found.usage);
    let mut row = json!({
        "name": tenant.name,
        "status": status,
        "backend": record.map(|record| record.backend),
        "uid": record.and_then(|record| record.uid),
        "created": timestamp(tenant.created),
        "policy": record.and_then(|record| record.policy.as_deref()),
        "reason": reason,
        "cause": cause,
        "stale": (!found.is_opaque).then_some(!outdated.is_empty()),
        "outdated": outdated,
        "calls": tenant.calls,
        "last_used": tenant.last_used.map(timestamp),
    });
    if with_usage {
        row["disk_bytes"] = json!(usage.map(|it| it.disk_bytes));
        row["checkpoint_bytes"] = json!(usage.map(|it| it.checkpoint_bytes));
        row["memory_bytes"] = json!(usage.and_then(|it| it.memory_bytes));
        row["cpu_seconds"] = json!(usage.and_then(|it| it.cpu_seconds));
    }
    row
}

pub(super) fn credentials(credentials: &[TenantCredential], as_json: bool) -> io::Result<()> {
    let columns =
        ["tenant", "kind", "created", "expires", "client", "id", "label", "read_only", "last_used"];
    let row = |it: &TenantCredential| {
        json!({
            "tenant": it.tenant,
            "kind": it.kind,
            "created": timestamp(it.created),
            "expires": it.expires.map(timestamp),
            "client": it.client,
            "id": it.credential.id,
            "label": it.credential.label,
            "read_only": it.credential.read_only,
            "last_used": it.last_used.map(timestamp),
        })
    };
    print(&columns, credentials.iter().map(row).collect(), as_json)
}

pub(super) fn print(columns: &[&str], rows: Vec<Value>, as_json: bool) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    if as_json {
        return writeln!(stdout, "{:#}", Value::from(rows));
    }
    let heading = |key: &&str| key.trim_end_matches("_bytes").to_uppercase();
    let mut lines: Vec<Vec<String>> = vec![columns.iter().map(heading).collect()];
    let short = |row, key| cell(row, key).chars().take(LONGEST_CELL).collect();
    lines.extend(rows.iter().map(|row| columns.iter().map(|key| short(row, key)).collect()));
    let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max();
    let widths: Vec<usize> = (0..columns.len()).filter_map(width).collect();
    for line in lines {
        let padded = line.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}  "));
        writeln!(stdout, "{}", padded.collect::<String>().trim_end())?;
    }
    Ok(())
}

/// A field of `row`, for a person.
pub(super) fn cell(row: &Value, key: &str) -> String {
    match &row[key] {
        Value::Null => "-".to_owned(),
        Value::Bool(is) => if *is { "yes" } else { "no" }.to_owned(),
        Value::String(text) => printable(text),
        Value::Number(number) if key.ends_with("_bytes") => bytes(number.as_u64().unwrap_or(0)),
        other => printable(&other.to_string()),
    }
}

/// A client, a worker or a remote host chose the text, so it may hold a terminal's control codes.
pub(super) fn printable(text: &str) -> String {
    let shown = |it: char| match it {
        '\'' | '"' | '\\' => it.to_string(),
        _ => it.escape_debug().to_string(),
    };
    text.chars().map(shown).collect()
}

pub(super) fn bytes(count: u64) -> String {
    let units = [(40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")];
    match units.into_iter().find(|(bits, _)| count >> bits > 0) {
        Some((bits, unit)) => format!("{:.1}{unit}", count as f64 / (1_u64 << bits) as f64),
        None => format!("{count}B"),
    }
}

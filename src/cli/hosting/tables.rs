//! The two listings of `playground user`.

use std::io::{self, Write};

use serde_json::Value;

use crate::hosting::tenants::{CredentialKind, TenantCredential, TenantStatus, timestamp};

pub(super) fn tenants(tenants: &[TenantStatus], as_json: bool) -> io::Result<()> {
    let rows = tenants.iter().map(|TenantStatus { tenant, record, live }| {
        let record = record.as_ref();
        [
            tenant.name.as_str().into(),
            live.map_or("unreachable", |live| if live { "live" } else { "down" }).into(),
            serde_json::json!(record.map(|record| record.backend)),
            record.and_then(|record| record.uid).into(),
            timestamp(tenant.created).into(),
            record.and_then(|record| record.policy.as_deref()).into(),
        ]
    });
    print(["name", "status", "backend", "uid", "created", "policy"], rows.collect(), as_json)
}

pub(super) fn credentials(credentials: &[TenantCredential], as_json: bool) -> io::Result<()> {
    let rows = credentials.iter().map(|credential| {
        let (kind, client) = match &credential.kind {
            CredentialKind::Token => ("token", None),
            CredentialKind::Invite => ("invite", None),
            CredentialKind::Grant { client } => ("oauth", Some(client.as_str())),
        };
        [
            credential.tenant.as_str().into(),
            kind.into(),
            timestamp(credential.created).into(),
            credential.expires.map(timestamp).into(),
            client.into(),
        ]
    });
    print(["tenant", "kind", "created", "expires", "client"], rows.collect(), as_json)
}

fn print<const N: usize>(keys: [&str; N], rows: Vec<[Value; N]>, as_json: bool) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    if as_json {
        let objects = rows.into_iter().map(|row| Value::from_iter(keys.into_iter().zip(row)));
        return writeln!(stdout, "{:#}", Value::from_iter(objects));
    }
    let mut lines = vec![keys.map(str::to_uppercase)];
    lines.extend(rows.into_iter().map(|row| row.map(cell)));
    let widths: [usize; N] =
        std::array::from_fn(|column| lines.iter().map(|line| line[column].len()).fold(0, Ord::max));
    for line in lines {
        let padded = line.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
        writeln!(stdout, "{}", padded.collect::<String>().trim_end())?;
    }
    Ok(())
}

/// A client names itself, so its name may hold a terminal's control codes.
fn cell(value: Value) -> String {
    match value {
        Value::Null => "-".to_owned(),
        Value::String(text) => text.escape_debug().take(200).collect(),
        other => other.to_string(),
    }
}

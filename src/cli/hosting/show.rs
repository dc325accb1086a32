//! `playground user show` and `playground user logs`.

use std::io::{self, Write};
use std::time::Duration;

use serde_json::json;

use super::tables::{self, cell, printable};
use crate::cli::common::say;
use crate::hosting::tenants::{BackendKind, Detail, LogPosition, TenantName, Tenants, now};

const LOOK_HERE: Duration = Duration::from_millis(200);
/// Each look at a remote log is a new connection.
const LOOK_ELSEWHERE: Duration = Duration::from_secs(2);
/// More than two logs have. A remote host could otherwise go on for ever.
const MOST_PARTS: usize = 32;

pub(super) fn show(tenants: &Tenants, name: &TenantName, as_json: bool) -> anyhow::Result<()> {
    let status = tenants.status(name, Detail::Sessions)?;
    let (mut report, mut out) = (tables::tenant(&status, true), io::stdout().lock());
    report["effective_policy"] = json!(status.policy);
    report["credentials"] = json!(tenants.store.credentials(Some(name), now())?.len());
    report["sessions"] = json!(status.found.sessions);
    if as_json {
        return Ok(writeln!(out, "{report:#}")?);
    }
    let field = |key| cell(&report, key);
    let whose = if report["policy"].is_null() { " (the gateway's)" } else { "" };
    let stale = if status.outdated.is_empty() {
        String::new()
    } else {
        format!(" ({})", status.outdated.join(", "))
    };
    for (heading, text) in [
        ("Tenant", field("name")),
        ("Status", format!("{}: {}", field("status"), field("cause"))),
        ("Backend", field("backend")),
        ("Uid", field("uid")),
        ("Created", field("created")),
        ("Policy", field("effective_policy") + whose),
        ("Stale", field("stale") + &stale),
        ("Credentials", field("credentials")),
        ("Calls", field("calls")),
        ("Last use", field("last_used")),
        (
            "Disk",
            format!("{}, of which checkpoints {}", field("disk_bytes"), field("checkpoint_bytes")),
        ),
        ("Memory", field("memory_bytes")),
        ("CPU seconds", field("cpu_seconds")),
        ("Sessions", status.found.sessions.as_ref().map_or("-".into(), |it| it.len().to_string())),
    ] {
        writeln!(out, "{heading:13}{text}")?;
    }
    for session in status.found.sessions.iter().flatten() {
        let [id, name, credential] = ["session", "name", "credential"].map(|it| cell(session, it));
        writeln!(out, "  {id}  {name}  opened by {credential}")?;
        for job in session["jobs"].as_array().into_iter().flatten() {
            writeln!(out, "    {}  {}", cell(job, "job"), cell(job, "command"))?;
        }
    }
    if report["backend"] == "kubernetes" {
        say("A pod is not asked for its usage, its sessions or what it was started with.");
    }
    Ok(())
}

pub(super) fn logs(
    tenants: &Tenants,
    name: &TenantName,
    follows: bool,
    as_json: bool,
) -> anyhow::Result<()> {
    let status = tenants.status(name, Detail::State)?;
    // These can keep it from ever writing a line.
    if matches!(status.reason, "bad_policy" | "start_failed") {
        say(format_args!("playground: {}", printable(&status.cause)));
    }
    let is_here = status.record.is_some_and(|record| record.backend == BackendKind::Local);
    let (mut from, mut out) = (LogPosition::default(), io::stdout().lock());
    for _ in (0..).take_while(|parts| follows || *parts < MOST_PARTS) {
        let part = tenants.read_log(name, from)?;
        for line in part.text.lines() {
            match as_json {
                true => writeln!(out, "{}", json!({ "name": name, "line": line }))?,
                false => writeln!(out, "{}", printable(&line.replace('\t', "    ")))?,
            }
        }
        from = part.next;
        match (part.text.is_empty(), follows) {
            (true, false) => break,
            (true, true) => std::thread::sleep(if is_here { LOOK_HERE } else { LOOK_ELSEWHERE }),
            (false, _) => {}
        }
    }
    Ok(())
}

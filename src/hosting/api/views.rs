//! Sandboxes and snapshots, as the SDKs read them.

use std::time::{Duration, UNIX_EPOCH};

use serde_json::{Value, json};

use crate::hosting::tenants::database::{Sandbox, SandboxNetwork, SandboxState};

/// The SDKs choose by this which calls to make to a sandbox, and which to refuse themselves.
const ENVD_VERSION: &str = "0.6.4";

/// The answer to a create or a connect: all that it takes to use the sandbox.
pub(super) fn handle(sandbox: &Sandbox, domain: &str) -> Value {
    let mut view = common(sandbox);
    // Without it, `get_host` would name a host of the SDKs' own cloud.
    view["domain"] = json!(domain);
    view["envdAccessToken"] = json!(sandbox.access_token());
    view["trafficAccessToken"] = json!(sandbox.traffic_token());
    view
}

pub(super) fn listed(sandbox: &Sandbox) -> Value {
    let (mut view, is_paused) = (common(sandbox), sandbox.state == SandboxState::Paused);
    let deadline = sandbox.deadline.map(time);
    view["state"] = json!(sandbox.state.as_str());
    view["startedAt"] = json!(time(sandbox.started));
    view["endAt"] = json!(deadline.clone().unwrap_or_else(|| time(sandbox.started)));
    view["expiresAt"] = json!(deadline.filter(|_| is_paused));
    view["pausedRetentionSeconds"] = json!(sandbox.settings.paused_retention);
    view["diskSizeMB"] = json!(sandbox.size.disk_bytes >> 20);
    view["metadata"] = json!(sandbox.settings.metadata);
    view
}

pub(super) fn detail(sandbox: &Sandbox) -> Value {
    let (mut view, settings) = (listed(sandbox), &sandbox.settings);
    let SandboxNetwork { allow_out, deny_out, allow_public_traffic, .. } = &settings.network;
    view["envdAccessToken"] = json!(sandbox.access_token());
    view["allowInternetAccess"] = json!(settings.network.allow_internet_access);
    view["network"] = json!({
        "allowOut": allow_out,
        "denyOut": deny_out,
        "allowPublicTraffic": allow_public_traffic.unwrap_or(true),
    });
    if let Some(host) = &settings.network.mask_request_host {
        view["network"]["maskRequestHost"] = json!(host);
    }
    view["lifecycle"] = json!({
        "onTimeout": if settings.auto_pause { "pause" } else { "kill" },
        "autoResume": settings.auto_resume,
    });
    if sandbox.state == SandboxState::Paused {
        view["pauseMode"] = json!("filesystem");
    }
    view
}

pub(super) fn snapshot(snapshot: &Sandbox) -> Value {
    json!({ "snapshotID": snapshot.id(), "names": snapshot.alias.as_slice() })
}

/// Milliseconds since the Unix epoch, in RFC 3339.
pub(super) fn time(milliseconds: i64) -> String {
    const END_OF_YEAR_9999: i64 = 253_402_300_799_000;
    let since_epoch = Duration::from_millis(milliseconds.clamp(0, END_OF_YEAR_9999).unsigned_abs());
    humantime::format_rfc3339_millis(UNIX_EPOCH + since_epoch).to_string()
}

fn common(sandbox: &Sandbox) -> Value {
    json!({
        "sandboxID": sandbox.id(),
        "templateID": sandbox.template,
        "alias": sandbox.template,
        "clientID": "playground",
        "envdVersion": ENVD_VERSION,
        "cpuCount": sandbox.size.cpus,
        "memoryMB": sandbox.size.memory_bytes >> 20,
    })
}

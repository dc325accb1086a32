//! A sandbox's own metrics. It is measured when a client asks, so an idle one costs nothing.

use serde_json::{Value, json};
use url::form_urlencoded;

use super::error::invalid;
use super::samples::Sample;
use super::state::SandboxApi;
use super::views;
use crate::hosting::http::HttpRefusal;
use crate::hosting::supervisor::{SandboxVerb, VerbReply};
use crate::hosting::tenants::Usage;
use crate::hosting::tenants::database::{Sandbox, SandboxState, now_ms};

const KEPT: usize = 60;
/// Milliseconds between samples, at least. Measuring walks all of a sandbox's files.
const INTERVAL: i64 = 1000;

impl SandboxApi {
    /// The samples between the query's `start` and `end`, which are Unix times.
    pub(super) fn metrics(&self, sandbox: &Sandbox, query: &str) -> Result<Value, HttpRefusal> {
        let bound = |wanted: &str, otherwise: i64| {
            let found = form_urlencoded::parse(query.as_bytes()).find(|(name, _)| name == wanted);
            let refusal = |_| invalid(format!("`{wanted}` must be a Unix time in seconds."));
            found.map_or(Ok(otherwise), |(_, value)| value.parse().map_err(refusal))
        };
        let range = bound("start", 0)?..=bound("end", i64::MAX)?;
        let mut samples = self.samples.of(sandbox.id());
        let last = samples.back().copied();
        if sandbox.state == SandboxState::Running
            && last.is_none_or(|it| now_ms() - it.time >= INTERVAL)
            && let VerbReply::Measured(usage) =
                self.ask(SandboxVerb::Measure(sandbox.id().clone()))?
        {
            let (time, cpu) = (now_ms(), |usage: Usage| usage.cpu_seconds.unwrap_or(0.0));
            let (since, used) = last.map_or((sandbox.started, 0.0), |it| (it.time, cpu(it.usage)));
            let available =
                (time - since).max(1) as f64 / 1000.0 * f64::from(sandbox.size.cpus.max(1));
            let cpu_percent = (100.0 * (cpu(usage) - used) / available).clamp(0.0, 100.0);
            samples.drain(..samples.len().saturating_sub(KEPT - 1));
            samples.push_back(Sample { time, usage, cpu_percent });
            self.samples.set(sandbox.id(), samples.clone());
        }
        let view = |Sample { time, usage, cpu_percent }| {
            json!({
                "timestamp": views::time(time),
                "timestampUnix": time / 1000,
                "cpuCount": sandbox.size.cpus,
                "cpuUsedPct": cpu_percent,
                "memUsed": usage.memory_bytes.unwrap_or(0),
                "memTotal": sandbox.size.memory_bytes,
                "memCache": 0,
                "diskUsed": usage.disk_bytes,
                "diskTotal": sandbox.size.disk_bytes,
            })
        };
        Ok(samples.into_iter().filter(|it| range.contains(&(it.time / 1000))).map(view).collect())
    }
}

//! The sandbox API's part of the Prometheus metrics. No label names a sandbox, as those come and go.

use std::fmt::Write;

use super::figures::BUCKETS;
use super::state::SandboxApi;

impl SandboxApi {
    pub(crate) fn exposition(&self) -> String {
        let (counts, mut text) = (self.figures.counts(), String::new());
        let mut family = |name: &str, kind: &str, help: &str, samples: Vec<String>| {
            let _ =
                writeln!(text, "# HELP playground_{name} {help}\n# TYPE playground_{name} {kind}");
            text.extend(samples.iter().map(|sample| format!("playground_{name}{sample}\n")));
        };
        let keys = self.store.keys().unwrap_or_default();
        let held = self.store.sandbox_counts().unwrap_or_default();
        let mut samples = Vec::new();
        for key in keys.iter().map(|key| &key.name) {
            for state in ["running", "paused", "snapshot"] {
                let found = held.iter().find(|it| it.key == *key && it.kind == state);
                let count = found.map_or(0, |it| it.count);
                samples.push(format!("{{key=\"{key}\",state=\"{state}\"}} {count}"));
            }
        }
        family("sandboxes", "gauge", "Sandboxes and snapshots.", samples);
        let quotas = keys.iter().map(|it| format!("{{key=\"{}\"}} {}", it.name, it.max_sandboxes));
        family("sandbox_quota", "gauge", "Sandboxes that a key may have.", quotas.collect());
        let capacity = vec![format!(" {}", self.limits.sandboxes)];
        family("sandbox_capacity", "gauge", "Sandboxes that may run on this host.", capacity);
        let events = counts.events.iter().map(|(event, n)| format!("{{event=\"{event}\"}} {n}"));
        family("sandbox_events_total", "counter", "What happened to sandboxes.", events.collect());

        let buckets = BUCKETS.iter().zip(counts.starts_within);
        let buckets = buckets.map(|(bound, n)| format!("_bucket{{le=\"{bound}\"}} {n}"));
        let totals = [
            format!("_bucket{{le=\"+Inf\"}} {}", counts.starts),
            format!("_sum {}", counts.start_seconds),
            format!("_count {}", counts.starts),
        ];
        let help = "Time to make a sandbox, a fork or a snapshot.";
        family("sandbox_create_seconds", "histogram", help, buckets.chain(totals).collect());
        text
    }
}

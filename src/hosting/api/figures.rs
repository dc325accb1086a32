//! The sandbox API's part of the Prometheus metrics. No label names a sandbox, as those come and go.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::Duration;

use parking_lot::Mutex;

use super::state::SandboxApi;

const BUCKETS: [f64; 8] = [0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0, 30.0];

#[derive(Default)]
pub(super) struct Figures(Mutex<Counts>);

#[derive(Clone, Default)]
struct Counts {
    events: BTreeMap<&'static str, u64>,
    starts: u64,
    starts_within: [u64; BUCKETS.len()],
    start_seconds: f64,
}

impl Figures {
    pub(super) fn count(&self, event: &'static str) {
        *self.0.lock().events.entry(event).or_default() += 1;
    }

    pub(super) fn time_start(&self, took: Duration) {
        let (mut counts, seconds) = (self.0.lock(), took.as_secs_f64());
        counts.starts += 1;
        counts.start_seconds += seconds;
        for (within, bound) in counts.starts_within.iter_mut().zip(BUCKETS) {
            *within += u64::from(seconds <= bound);
        }
    }
}

impl SandboxApi {
    pub(crate) fn exposition(&self) -> String {
        let (counts, mut text) = (self.figures.0.lock().clone(), String::new());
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

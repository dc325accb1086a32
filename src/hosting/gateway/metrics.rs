//! Figures in Prometheus's text format. No label holds text from a client.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::time::Duration;

use http::StatusCode;
use parking_lot::Mutex;

const BUCKETS: [f64; 8] = [0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0];

#[derive(Default)]
pub(super) struct Metrics(Mutex<Counts>);

#[derive(Default, Clone)]
struct Counts {
    responses: BTreeMap<u16, u64>,
    refusals: BTreeMap<&'static str, u64>,
    link_failures: u64,
    calls: u64,
    calls_within: [u64; BUCKETS.len()],
    call_seconds: f64,
}

impl Metrics {
    pub(super) fn count_response(&self, status: StatusCode, refusal: Option<&'static str>) {
        let mut counts = self.0.lock();
        *counts.responses.entry(status.as_u16()).or_default() += 1;
        if let Some(reason) = refusal {
            *counts.refusals.entry(reason).or_default() += 1;
        }
    }

    pub(super) fn count_link_failure(&self) {
        self.0.lock().link_failures += 1;
    }

    pub(super) fn time_call(&self, took: Duration) {
        let (mut counts, seconds) = (self.0.lock(), took.as_secs_f64());
        counts.calls += 1;
        counts.call_seconds += seconds;
        for (within, bound) in counts.calls_within.iter_mut().zip(BUCKETS) {
            *within += u64::from(seconds <= bound);
        }
    }
}

/// The counters, with the gauges' present values.
pub(super) struct Exposition<'a> {
    pub(super) metrics: &'a Metrics,
    pub(super) connections: usize,
    pub(super) requests: usize,
    pub(super) links: usize,
}

impl Display for Exposition<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counts = self.metrics.0.lock().clone();
        let mut family = |name: &str, kind: &str, help: &str, samples: Vec<String>| {
            writeln!(out, "# HELP playground_{name} {help}\n# TYPE playground_{name} {kind}")?;
            samples.iter().try_for_each(|sample| writeln!(out, "playground_{name}{sample}"))
        };
        let one = |value: &dyn Display| vec![format!(" {value}")];

        let responses = counts.responses.iter().map(|(code, n)| format!("{{code=\"{code}\"}} {n}"));
        family("responses_total", "counter", "HTTP responses.", responses.collect())?;
        let refusals = counts.refusals.iter().map(|(why, n)| format!("{{reason=\"{why}\"}} {n}"));
        family("refusals_total", "counter", "Requests turned away.", refusals.collect())?;
        let help = "Times that a tenant's server could not be started or reached.";
        family("link_failures_total", "counter", help, one(&counts.link_failures))?;
        family("connections", "gauge", "Open connections.", one(&self.connections))?;
        family("requests", "gauge", "Requests under way.", one(&self.requests))?;
        family("links", "gauge", "Tenants with an open link.", one(&self.links))?;

        let buckets = BUCKETS.iter().zip(counts.calls_within);
        let buckets = buckets.map(|(bound, n)| format!("_bucket{{le=\"{bound}\"}} {n}"));
        let totals = [
            format!("_bucket{{le=\"+Inf\"}} {}", counts.calls),
            format!("_sum {}", counts.call_seconds),
            format!("_count {}", counts.calls),
        ];
        let help = "Time that tenants' servers took to answer.";
        family("call_seconds", "histogram", help, buckets.chain(totals).collect())
    }
}

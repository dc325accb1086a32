//! Counts of what has happened to sandboxes.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;

pub(super) const BUCKETS: [f64; 8] = [0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0, 30.0];

#[derive(Default)]
pub(super) struct Figures(Mutex<Counts>);

#[derive(Clone, Default)]
pub(super) struct Counts {
    pub(super) events: BTreeMap<&'static str, u64>,
    pub(super) starts: u64,
    pub(super) starts_within: [u64; BUCKETS.len()],
    pub(super) start_seconds: f64,
}

impl Figures {
    pub(super) fn counts(&self) -> Counts {
        self.0.lock().clone()
    }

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

//! Each tenant's usage, for the metrics. The supervisor measures what the gateway can't see.

use std::collections::HashMap;
use std::fmt::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::hosting::supervisor::Supervisor;
use crate::hosting::tenants::database::Tenant;
use crate::hosting::tenants::{TenantName, Usage};

/// A scrape waits this long for new figures, and then gets the last ones.
const WAIT: Duration = Duration::from_secs(3);
/// After a round of measuring, the next waits this many times as long as that took.
const REST_PER_COST: u32 = 10;

type Figure = fn(&Tenant, Option<&Usage>) -> Option<f64>;

#[rustfmt::skip]
const FAMILIES: [(&str, &str, &str, Figure); 7] = [
    ("calls_total", "counter", "Tool calls.", |it, _| Some(it.calls as f64)),
    ("last_used_seconds", "gauge", "Unix time of its last request.", |it, _| Some(it.last_used? as f64)),
    ("suspended", "gauge", "1 if it is suspended.", |it, _| Some(u8::from(it.suspended).into())),
    ("disk_bytes", "gauge", "Disk space, with its checkpoints.", |_, it| Some(it?.disk_bytes as f64)),
    ("checkpoint_bytes", "gauge", "Disk space of its checkpoints.", |_, it| Some(it?.checkpoint_bytes as f64)),
    ("memory_bytes", "gauge", "Resident memory of its processes.", |_, it| Some(it?.memory_bytes? as f64)),
    ("cpu_seconds", "gauge", "Processor time of the processes that run now.", |_, it| it?.cpu_seconds),
];

pub(super) struct TenantMetrics {
    measured: Mutex<HashMap<TenantName, Usage>>,
    rest_until: Mutex<Instant>,
    turn: Arc<Semaphore>,
}

impl TenantMetrics {
    pub(super) fn new() -> Arc<Self> {
        let (rest_until, turn) = (Mutex::new(Instant::now()), Arc::new(Semaphore::new(1)));
        Arc::new(Self { measured: Mutex::default(), rest_until, turn })
    }

    pub(super) async fn exposition(
        self: &Arc<Self>,
        tenants: &[Tenant],
        supervisor: &Arc<Supervisor>,
    ) -> String {
        if Instant::now() >= *self.rest_until.lock()
            && let Ok(turn) = Arc::clone(&self.turn).try_acquire_owned()
        {
            let names: Vec<_> = tenants.iter().map(|it| it.name.clone()).collect();
            let (metrics, supervisor) = (Arc::clone(self), Arc::clone(supervisor));
            let round = tokio::task::spawn_blocking(move || {
                metrics.measure(&names, &supervisor);
                drop(turn);
            });
            let _ = tokio::time::timeout(WAIT, round).await;
        }
        let (measured, mut text) = (self.measured.lock(), String::new());
        for (family, kind, help, figure) in FAMILIES {
            let family = format!("playground_tenant_{family}");
            let _ = writeln!(text, "# HELP {family} {help}\n# TYPE {family} {kind}");
            for tenant in tenants {
                if let Some(value) = figure(tenant, measured.get(&tenant.name)) {
                    let _ = writeln!(text, "{family}{{tenant=\"{}\"}} {value}", tenant.name);
                }
            }
        }
        text
    }

    fn measure(&self, names: &[TenantName], supervisor: &Supervisor) {
        let start = Instant::now();
        let usage = |name: &TenantName| Some((name.clone(), supervisor.usage(name)?));
        let measured = names.iter().filter_map(usage).collect();
        *self.measured.lock() = measured;
        *self.rest_until.lock() = Instant::now() + start.elapsed() * REST_PER_COST;
    }
}

//! How long a worker that keeps ending waits before it is restarted.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::worker::WorkerExit;
use crate::hosting::tenants::TenantName;

const FIRST_DELAY: Duration = Duration::from_millis(250);
const LONGEST_DELAY: Duration = Duration::from_secs(30);
/// A worker that lived this long starts again from `FIRST_DELAY`.
const HEALTHY_AFTER: Duration = Duration::from_secs(30);
/// A call waits out a delay as short as this, and is refused during a longer one.
const WORTH_WAITING: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
struct Backoff {
    since: Instant,
    length: Duration,
    crashes: u32,
}

/// At most one entry for each tenant that has run a worker.
#[derive(Default)]
pub(super) struct Backoffs(Mutex<HashMap<TenantName, Backoff>>);

impl Backoffs {
    pub(super) fn on_exit(&self, name: &TenantName, exit: WorkerExit) {
        let crashes = self.crashes(name, exit);
        let mut delays = self.0.lock();
        let last = delays.get(name).map(|delay| delay.length);
        match next_delay(last, exit) {
            Some(length) => {
                delays.insert(name.clone(), Backoff { since: Instant::now(), length, crashes })
            }
            None => delays.remove(name),
        };
    }

    /// How many crashes in a row `exit` makes.
    pub(super) fn crashes(&self, name: &TenantName, exit: WorkerExit) -> u32 {
        match (exit, self.0.lock().get(name)) {
            (WorkerExit::LinkClosed, _) => 0,
            (WorkerExit::ByItself { lived }, Some(last)) if lived < HEALTHY_AFTER => {
                last.crashes.saturating_add(1)
            }
            (WorkerExit::ByItself { .. }, _) => 1,
        }
    }

    /// Returns when the worker may start, or at once with the time that is left.
    pub(super) fn wait(&self, name: &TenantName) -> Result<(), Duration> {
        let delay = self.0.lock().get(name).copied();
        let left = delay.map_or(Duration::ZERO, |r| r.length.saturating_sub(r.since.elapsed()));
        if left > WORTH_WAITING {
            return Err(left);
        }
        std::thread::sleep(left);
        Ok(())
    }
}

fn next_delay(last: Option<Duration>, exit: WorkerExit) -> Option<Duration> {
    match (exit, last) {
        (WorkerExit::LinkClosed, _) => None,
        (WorkerExit::ByItself { lived }, Some(last)) if lived < HEALTHY_AFTER => {
            Some(LONGEST_DELAY.min(last * 2))
        }
        (WorkerExit::ByItself { .. }, _) => Some(FIRST_DELAY),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_up_to_a_bound_and_a_healthy_run_resets_them() {
        let crash = WorkerExit::ByItself { lived: Duration::ZERO };
        let delays =
            std::iter::successors(next_delay(None, crash), |&r| next_delay(Some(r), crash));
        let millis: Vec<_> = delays.take(9).map(|delay| delay.as_millis()).collect();
        assert_eq!(millis, [250, 500, 1000, 2000, 4000, 8000, 16_000, 30_000, 30_000]);

        let late_crash = WorkerExit::ByItself { lived: HEALTHY_AFTER };
        assert_eq!(next_delay(Some(LONGEST_DELAY), late_crash), Some(FIRST_DELAY));
        assert_eq!(next_delay(Some(LONGEST_DELAY), WorkerExit::LinkClosed), None);
    }
}

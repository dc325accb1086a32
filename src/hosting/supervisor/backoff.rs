//! How long a worker that keeps ending must rest.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::worker::Ending;
use crate::hosting::backends::lock;
use crate::hosting::database::TenantName;

const FIRST_REST: Duration = Duration::from_millis(250);
const LONGEST_REST: Duration = Duration::from_secs(30);
/// A worker that lived this long starts again from `FIRST_REST`.
const HEALTHY_AFTER: Duration = Duration::from_secs(30);
/// A call waits out a rest as short as this, and is refused during a longer one.
const WORTH_WAITING: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
struct Rest {
    since: Instant,
    length: Duration,
}

/// At most one entry for each tenant that has run a worker.
#[derive(Default)]
pub(super) struct Backoffs(Mutex<HashMap<TenantName, Rest>>);

impl Backoffs {
    pub(super) fn note(&self, name: &TenantName, ending: Ending) {
        let mut rests = lock(&self.0);
        let last = rests.get(name).map(|rest| rest.length);
        match next_rest(last, ending) {
            Some(length) => rests.insert(name.clone(), Rest { since: Instant::now(), length }),
            None => rests.remove(name),
        };
    }

    /// Returns when the worker may start, or at once with the time that is left.
    pub(super) fn wait(&self, name: &TenantName) -> Result<(), Duration> {
        let rest = lock(&self.0).get(name).copied();
        let left = rest.map_or(Duration::ZERO, |r| r.length.saturating_sub(r.since.elapsed()));
        if left > WORTH_WAITING {
            return Err(left);
        }
        std::thread::sleep(left);
        Ok(())
    }
}

fn next_rest(last: Option<Duration>, ending: Ending) -> Option<Duration> {
    match (ending, last) {
        (Ending::Dismissed, _) => None,
        (Ending::ByItself { lived }, Some(last)) if lived < HEALTHY_AFTER => {
            Some(LONGEST_REST.min(last * 2))
        }
        (Ending::ByItself { .. }, _) => Some(FIRST_REST),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rests_double_up_to_a_bound_and_a_healthy_run_resets_them() {
        let crash = Ending::ByItself { lived: Duration::ZERO };
        let rests = std::iter::successors(next_rest(None, crash), |&r| next_rest(Some(r), crash));
        let millis: Vec<_> = rests.take(9).map(|rest| rest.as_millis()).collect();
        assert_eq!(millis, [250, 500, 1000, 2000, 4000, 8000, 16_000, 30_000, 30_000]);

        let late_crash = Ending::ByItself { lived: HEALTHY_AFTER };
        assert_eq!(next_rest(Some(LONGEST_REST), late_crash), Some(FIRST_REST));
        assert_eq!(next_rest(Some(LONGEST_REST), Ending::Dismissed), None);
    }
}

//! How much of the gateway one key's requests may take.
//!
//! A key stands for many sandboxes, so it gets half of the overall limits, not a tenant's share.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::hosting::http::{HttpRefusal, Pace, RequestLimits, TokenBucket};
use crate::hosting::tenants::database::ApiKey;

/// Threads that work for one key, and for all. The rest of their requests wait. The runtime has
/// 512 for blocking work, which tenants' calls need too.
const THREADS_OF_A_KEY: usize = 32;
const THREADS: usize = 256;
/// The same for connecting to sandboxes, so that visitors and slow copies don't delay each other.
const LINKS_OF_A_KEY: usize = 32;
const LINKS: usize = 128;

pub(crate) struct Admission {
    limits: RequestLimits,
    requests: Arc<Semaphore>,
    threads: Arc<Semaphore>,
    links: Arc<Semaphore>,
    keys: Mutex<HashMap<i64, Arc<Share>>>,
}

struct Share {
    rate: TokenBucket,
    pace: Pace,
    requests: Arc<Semaphore>,
    threads: Arc<Semaphore>,
    links: Arc<Semaphore>,
}

impl Admission {
    pub(super) fn new(limits: RequestLimits) -> Self {
        Self {
            limits,
            requests: Arc::new(Semaphore::new(limits.concurrency.overall as usize)),
            threads: Arc::new(Semaphore::new(THREADS)),
            links: Arc::new(Semaphore::new(LINKS)),
            keys: Mutex::default(),
        }
    }

    /// The right to have one request served.
    pub(super) fn admit(&self, key: &ApiKey) -> Result<[OwnedSemaphorePermit; 2], HttpRefusal> {
        self.check_rate(key.id)?;
        Ok([self.permit(key.id)?, take(&self.requests, "concurrency")?])
    }

    pub(crate) fn check_rate(&self, key: i64) -> Result<(), HttpRefusal> {
        let refusal = || HttpRefusal::busy("key_rate", "This key sends too many requests.");
        self.share(key).rate.take().then_some(()).ok_or_else(refusal)
    }

    /// Each sandbox has a pace too, but a key's may all send their bursts at once.
    pub(crate) async fn pace(&self, key: i64) {
        self.share(key).pace.wait().await;
    }

    /// One of the key's own requests under way.
    pub(crate) fn permit(&self, key: i64) -> Result<OwnedSemaphorePermit, HttpRefusal> {
        take(&self.share(key).requests, "key_concurrency")
    }

    /// Runs `work` on a thread, and to its end even if the client hangs up.
    pub(super) async fn run<T: Send + 'static>(
        &self,
        key: i64,
        work: impl FnOnce() -> Result<T, HttpRefusal> + Send + 'static,
    ) -> Result<T, HttpRefusal> {
        run_within(&self.share(key).threads, &self.threads, work).await
    }

    /// As `run`, for connecting to one of the key's sandboxes.
    pub(super) async fn link<T: Send + 'static>(
        &self,
        key: i64,
        work: impl FnOnce() -> Result<T, HttpRefusal> + Send + 'static,
    ) -> Result<T, HttpRefusal> {
        run_within(&self.share(key).links, &self.links, work).await
    }

    pub(super) fn keep_only(&self, keys: &[ApiKey]) {
        self.keys.lock().retain(|id, _| keys.iter().any(|key| key.id == *id));
    }

    fn share(&self, key: i64) -> Arc<Share> {
        let RequestLimits { rate, concurrency, .. } = self.limits;
        Arc::clone(self.keys.lock().entry(key).or_insert_with(|| {
            Arc::new(Share {
                rate: TokenBucket::for_rate(rate.overall / 2),
                pace: Pace::for_rate(rate.overall / 2),
                requests: Arc::new(Semaphore::new(concurrency.overall as usize / 2)),
                threads: Arc::new(Semaphore::new(THREADS_OF_A_KEY)),
                links: Arc::new(Semaphore::new(LINKS_OF_A_KEY)),
            })
        }))
    }
}

fn take(
    permits: &Arc<Semaphore>,
    reason: &'static str,
) -> Result<OwnedSemaphorePermit, HttpRefusal> {
    let refusal = |_| HttpRefusal::busy(reason, "Too many requests are under way.");
    Arc::clone(permits).try_acquire_owned().map_err(refusal)
}

/// The thread holds the permits, so that hanging up frees none.
async fn run_within<T: Send + 'static>(
    own: &Arc<Semaphore>,
    shared: &Arc<Semaphore>,
    work: impl FnOnce() -> Result<T, HttpRefusal> + Send + 'static,
) -> Result<T, HttpRefusal> {
    let own = Arc::clone(own).acquire_owned().await;
    let permits = (own, Arc::clone(shared).acquire_owned().await);
    let work = tokio::task::spawn_blocking(move || {
        let _permits = permits;
        work()
    });
    work.await.map_err(HttpRefusal::unavailable)?
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::hosting::http::SplitLimit;

    #[tokio::test]
    async fn one_keys_burst_delays_and_refuses_only_that_key() {
        let limit = SplitLimit { tenant: 1, overall: 2 };
        let (rate, concurrency, connections) = (limit, limit, limit);
        let limits = RequestLimits { body_bytes: 1, rate, concurrency, connections, sandboxes: 1 };
        let admission = Admission::new(limits);
        let starts = |key| admission.pace(key).now_or_never().is_some();
        let passes = |key| admission.check_rate(key).is_ok();

        assert!(starts(1) && passes(1));
        assert!((0..1000).any(|_| !starts(1)) && (0..1000).any(|_| !passes(1)));
        assert!(starts(2) && passes(2));
    }
}

//! Fork and join for a recursion: a list is split whenever a core is idle.

use std::num::NonZero;
use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};
use std::thread;

/// Each working thread holds a descriptor for every folder above it.
const MAX_THREADS: usize = 6;
/// Starting a thread costs about as much as this many `stat` calls, several times over.
const WORTH_A_THREAD: usize = 128;

pub(super) struct ForkJoin {
    idle: AtomicIsize,
}

impl ForkJoin {
    pub(super) fn new() -> Self {
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        Self { idle: AtomicIsize::new(cores.min(MAX_THREADS).cast_signed() - 1) }
    }

    /// The results of `work`, in order. `weight` guesses an item's cost, in `stat` calls.
    pub(super) fn filter_map<T: Sync, R: Send, E: Send>(
        &self,
        items: &[T],
        weight: fn(&T) -> usize,
        work: &(impl Fn(&T) -> Result<Option<R>, E> + Sync),
    ) -> Result<Vec<R>, E> {
        let mut results = Vec::with_capacity(items.len());
        let mut left: usize = items.iter().map(weight).sum();
        for (done, item) in items.iter().enumerate() {
            let rest = &items[done..];
            if rest.len() > 1 && left >= WORTH_A_THREAD && self.reserve_core() {
                let (first, second) = rest.split_at(rest.len() / 2);
                let (first, second) =
                    self.join(|items| self.filter_map(items, weight, work), first, second);
                results.extend(first?.into_iter().chain(second?));
                break;
            }
            left -= weight(item);
            results.extend(work(item)?);
        }
        Ok(results)
    }

    fn reserve_core(&self) -> bool {
        self.idle.fetch_update(Relaxed, Relaxed, |idle| (idle > 0).then_some(idle - 1)).is_ok()
    }

    fn join<A: Copy + Send, R: Send>(
        &self,
        work: impl Fn(A) -> R + Sync,
        first: A,
        second: A,
    ) -> (R, R) {
        let work = &work;
        thread::scope(|scope| {
            let helper = thread::Builder::new().spawn_scoped(scope, move || {
                let result = work(second);
                self.idle.fetch_add(1, Relaxed);
                result
            });
            let first = work(first);
            // A thread that can't be had only makes the scan slower.
            let Ok(helper) = helper else {
                return (first, work(second));
            };
            self.idle.fetch_add(1, Relaxed);
            let second = helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            self.idle.fetch_sub(1, Relaxed);
            (first, second)
        })
    }
}

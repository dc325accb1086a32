//! One bound on the output that all of a provider's jobs keep together.
//!
//! It is held in the provider's memory, which `limits.memory` doesn't cover.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::output::{Output, OutputStream};
use crate::policy::Limits;
use crate::sandbox::trim_heap;

const MOST_FULL_OUTPUTS: u64 = 8;
const PARTS_OF_MEMORY: u64 = 4;
/// An ended job is cut down to this before a running one loses anything.
const SMALL: usize = 128 << 10;
/// Less than this isn't worth a pass over the heap.
const WORTH_RETURNING: usize = 1 << 20;

pub(super) struct OutputPool {
    bound: usize,
    bound_of_one: usize,
    cost: AtomicUsize,
    /// By jobs that have gone since memory was last returned.
    freed: AtomicUsize,
    /// Oldest first.
    members: Mutex<Vec<Weak<PooledOutput>>>,
}

pub(super) struct PooledOutput {
    pool: Arc<OutputPool>,
    output: Mutex<Output>,
    has_ended: AtomicBool,
}

impl OutputPool {
    pub(super) fn new(limits: &Limits) -> Arc<Self> {
        let most = limits.job_output.saturating_mul(MOST_FULL_OUTPUTS);
        Arc::new(Self {
            bound: (limits.memory / PARTS_OF_MEMORY).clamp(limits.job_output, most) as usize,
            bound_of_one: limits.job_output as usize,
            cost: AtomicUsize::new(0),
            freed: AtomicUsize::new(0),
            members: Mutex::default(),
        })
    }

    pub(super) fn add(self: &Arc<Self>) -> Arc<PooledOutput> {
        let member = Arc::new(PooledOutput {
            pool: Arc::clone(self),
            output: Mutex::new(Output::new(self.bound_of_one)),
            has_ended: AtomicBool::new(false),
        });
        let mut members = self.members.lock();
        members.retain(|it| it.strong_count() > 0);
        members.push(Arc::downgrade(&member));
        member
    }

    /// Halves the oldest large output of an ended job, or else the largest, until all fit.
    fn make_room(&self) {
        while self.cost.load(Relaxed) > self.bound {
            let members: Vec<_> = self.members.lock().iter().filter_map(Weak::upgrade).collect();
            let cost = |member: &PooledOutput| member.read(Output::cost);
            let ended = members.iter().find(|it| it.has_ended.load(Relaxed) && cost(it) > SMALL);
            let Some(member) = ended.or_else(|| members.iter().max_by_key(|it| cost(it))) else {
                return;
            };
            let before = cost(member);
            member.change(|output| output.trim(before / 2));
            if cost(member) == before {
                return;
            }
        }
    }
}

impl PooledOutput {
    pub(super) fn read<T>(&self, read: impl FnOnce(&Output) -> T) -> T {
        read(&self.output.lock())
    }

    pub(super) fn push(&self, source: OutputStream, text: &str) {
        self.change(|output| output.push(source, text));
        self.pool.make_room();
    }

    pub(super) fn mark_ended(&self) {
        self.has_ended.store(true, Relaxed);
    }

    fn change(&self, change: impl FnOnce(&mut Output)) {
        let mut output = self.output.lock();
        self.pool.cost.fetch_sub(output.cost(), Relaxed);
        change(&mut output);
        self.pool.cost.fetch_add(output.cost(), Relaxed);
    }
}

impl Drop for PooledOutput {
    fn drop(&mut self) {
        let cost = self.read(Output::cost);
        self.change(|output| *output = Output::new(0));
        if self.pool.freed.fetch_add(cost, Relaxed) + cost >= WORTH_RETURNING {
            self.pool.freed.store(0, Relaxed);
            trim_heap();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_output_makes_room_for_new_and_keeps_its_start_and_end() {
        let limits = Limits { memory: 16 << 20, job_output: 2 << 20, ..Limits::default() };
        let pool = OutputPool::new(&limits);
        let mut outputs = Vec::new();
        for _ in 0..10 {
            let output = pool.add();
            for text in ["first", &"x".repeat(1 << 20), "last"] {
                output.push(OutputStream::Stdout, text);
                assert!(pool.cost.load(Relaxed) <= 4 << 20);
            }
            assert_eq!(output.read(|it| it.summary(0, 100)).dropped, 0);
            output.mark_ended();
            outputs.push(output);
        }
        let oldest = outputs[0].read(|it| it.summary(0, 100));
        assert!(oldest.dropped > 0);
        assert!(oldest.stdout.starts_with("first") && oldest.stdout.ends_with("last"));
        drop(outputs);
        assert_eq!(pool.cost.load(Relaxed), 0);
    }
}

//! The work that a walk's threads share.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

/// A stack of jobs that produce more jobs. Taking the newest keeps a walk deep and so the stack short.
pub(super) struct Queue<J> {
    state: Mutex<State<J>>,
    changed: Condvar,
    stopped: AtomicBool,
}

struct State<J> {
    jobs: Vec<J>,
    busy: usize,
    waiting: usize,
}

/// A job in progress. While one exists, idle threads wait for what it may produce.
pub(super) struct Turn<'a, J>(&'a Queue<J>);

impl<J> Queue<J> {
    pub(super) fn new(first: J) -> Self {
        Self {
            state: Mutex::new(State { jobs: vec![first], busy: 0, waiting: 0 }),
            changed: Condvar::new(),
            stopped: AtomicBool::new(false),
        }
    }

    pub(super) fn push(&self, job: J) {
        let mut state = self.lock();
        state.jobs.push(job);
        if state.waiting > 0 {
            self.changed.notify_one();
        }
    }

    /// The next job, or `None` once all are done or the queue is stopped.
    pub(super) fn take(&self) -> Option<(J, Turn<'_, J>)> {
        let mut state = self.lock();
        while !self.is_stopped() {
            if let Some(job) = state.jobs.pop() {
                state.busy += 1;
                return Some((job, Turn(self)));
            }
            if state.busy == 0 {
                break;
            }
            state.waiting += 1;
            let woken = self.changed.wait(state);
            state = woken.unwrap_or_else(PoisonError::into_inner);
            state.waiting -= 1;
        }
        None
    }

    pub(super) fn stop(&self) {
        self.stopped.store(true, Ordering::Relaxed);
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.stopped.load(Ordering::Relaxed)
    }

    fn lock(&self) -> MutexGuard<'_, State<J>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<J> Drop for Turn<'_, J> {
    fn drop(&mut self) {
        let mut state = self.0.lock();
        state.busy -= 1;
        if state.busy == 0 && state.waiting > 0 {
            self.0.changed.notify_all();
        }
    }
}

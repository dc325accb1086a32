//! Lets one thread at a time work on a sandbox, or on a repeated request.

use std::collections::HashSet;

use parking_lot::{Condvar, Mutex};

#[derive(Default)]
pub(super) struct Turns {
    taken: Mutex<HashSet<String>>,
    freed: Condvar,
}

pub(super) struct Turn<'a> {
    all: &'a Turns,
    name: String,
}

impl Turns {
    /// The wait is as long as the holder's work, all of which has time limits.
    pub(super) fn wait_for(&self, name: &str) -> Turn<'_> {
        let mut taken = self.taken.lock();
        self.freed.wait_while(&mut taken, |taken| taken.contains(name));
        taken.insert(name.to_owned());
        Turn { all: self, name: name.to_owned() }
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.all.taken.lock().remove(&self.name);
        self.all.freed.notify_all();
    }
}

//! The latest measurements of each sandbox.

use std::collections::{HashMap, HashSet, VecDeque};

use parking_lot::Mutex;

use crate::hosting::tenants::{TenantName, Usage};

#[derive(Default)]
pub(super) struct Samples(Mutex<HashMap<TenantName, VecDeque<Sample>>>);

#[derive(Clone, Copy)]
pub(super) struct Sample {
    pub(super) time: i64,
    pub(super) usage: Usage,
    /// Of its share, since the sample before or its start.
    pub(super) cpu_percent: f64,
}

impl Samples {
    pub(super) fn forget(&self, id: &TenantName) {
        self.0.lock().remove(id);
    }

    pub(super) fn keep_only(&self, ids: HashSet<&TenantName>) {
        self.0.lock().retain(|id, _| ids.contains(id));
    }

    pub(super) fn set(&self, id: &TenantName, samples: VecDeque<Sample>) {
        self.0.lock().insert(id.clone(), samples);
    }

    pub(super) fn of(&self, id: &TenantName) -> VecDeque<Sample> {
        self.0.lock().get(id).cloned().unwrap_or_default()
    }
}

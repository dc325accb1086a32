//! Counts calls, and notes each credential's last use, without a write for each call.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::hosting::tenants::database::{Database, Identity, Uses, now};

/// The least time between two writes.
const PAUSE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct UseCounter {
    /// At most one entry for each valid credential.
    unwritten: Mutex<Uses>,
    changed: Notify,
}

impl UseCounter {
    pub(super) fn note(&self, Identity { tenant, credential }: &Identity, is_tool_call: bool) {
        let mut unwritten = self.unwritten.lock();
        let entry = unwritten.entry((tenant.id, credential.id.clone())).or_default();
        (entry.calls, entry.last) = (entry.calls + i64::from(is_tool_call), now());
        self.changed.notify_one();
    }

    pub(super) async fn keep_writing(&self, store: &Database) -> ! {
        loop {
            self.changed.notified().await;
            self.write(store).await;
            tokio::time::sleep(PAUSE).await;
        }
    }

    pub(super) async fn write(&self, store: &Database) {
        let (uses, store) = (std::mem::take(&mut *self.unwritten.lock()), store.clone());
        if !uses.is_empty()
            && let Ok(Err(error)) =
                tokio::task::spawn_blocking(move || store.record_uses(&uses)).await
        {
            tracing::warn!("some calls were not counted: {error}");
        }
    }
}

//! The table of open connections. When it is full, room is made by closing one that isn't working,
//! so that nobody can keep others out by holding connections open.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use tokio_util::sync::CancellationToken;

use super::limits::Shares;
use super::lock;
use super::refusal::Refusal;
use crate::hosting::database::TenantId;

pub(super) struct Connections {
    limit: Shares,
    serial: AtomicU64,
    table: Mutex<HashMap<u64, Entry>>,
}

struct Entry {
    /// The last tenant to use it: a reverse proxy lends one connection to many.
    owner: Option<TenantId>,
    used: Instant,
    calls: u32,
    evicted: CancellationToken,
}

/// Travels with each request of its connection.
#[derive(Clone)]
pub(super) struct Connection {
    pub(super) peer: SocketAddr,
    pub(super) evicted: CancellationToken,
    serial: u64,
    all: Arc<Connections>,
}

/// Shields a connection from eviction while one of its requests is served.
pub(super) struct Working(Connection);

impl Connections {
    pub(super) fn new(limit: Shares) -> Arc<Self> {
        Arc::new(Self { limit, serial: AtomicU64::new(0), table: Mutex::default() })
    }

    pub(super) fn count(&self) -> usize {
        lock(&self.table).len()
    }

    /// When every other connection is working, the new one is evicted from the start.
    pub(super) fn open(self: &Arc<Self>, peer: SocketAddr) -> Connection {
        let (serial, evicted) =
            (self.serial.fetch_add(1, Ordering::Relaxed), CancellationToken::new());
        let mut table = lock(&self.table);
        if table.len() < self.limit.overall as usize || evict(&mut table, |_| true) {
            let evicted = evicted.clone();
            table.insert(serial, Entry { owner: None, used: Instant::now(), calls: 0, evicted });
        } else {
            evicted.cancel();
        }
        Connection { peer, evicted, serial, all: Arc::clone(self) }
    }
}

impl Connection {
    /// Counts it as the tenant's, and as working. Refused if the tenant's whole share is working.
    pub(super) fn claim(&self, tenant: TenantId) -> Result<Working, Refusal> {
        let (mut table, share) = (lock(&self.all.table), self.all.limit.tenant);
        let owned = |entry: &Entry| entry.owner == Some(tenant);
        let Some(entry) = table.get(&self.serial) else {
            return Err(Refusal::busy("connections", "Too many connections are open."));
        };
        if !owned(entry)
            && table.values().filter(|it| owned(it)).count() >= share as usize
            && !evict(&mut table, owned)
        {
            let message = format!("More than {share} connections.");
            return Err(Refusal::busy("tenant_connections", message));
        }
        table
            .entry(self.serial)
            .and_modify(|it| (it.owner, it.calls) = (Some(tenant), it.calls + 1));
        Ok(Working(self.clone()))
    }

    pub(super) fn work(&self) -> Working {
        lock(&self.all.table).entry(self.serial).and_modify(|it| it.calls += 1);
        Working(self.clone())
    }

    pub(super) fn forget(&self) {
        lock(&self.all.table).remove(&self.serial);
    }
}

impl Drop for Working {
    fn drop(&mut self) {
        let mut table = lock(&self.0.all.table);
        table
            .entry(self.0.serial)
            .and_modify(|it| (it.calls, it.used) = (it.calls - 1, Instant::now()));
    }
}

/// Those that never showed a token go first, then the one that has been unused longest.
fn evict(table: &mut HashMap<u64, Entry>, among: impl Fn(&Entry) -> bool) -> bool {
    let candidates = table.iter().filter(|(_, entry)| entry.calls == 0 && among(entry));
    let victim = candidates.min_by_key(|(_, entry)| (entry.owner.is_some(), entry.used));
    let victim = victim.map(|(serial, _)| *serial).and_then(|serial| table.remove(&serial));
    victim.inspect(|entry| entry.evicted.cancel()).is_some()
}

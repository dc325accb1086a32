//! The table of open connections. When it is full, room is made by closing an idle one,
//! so that nobody can keep others out by holding connections open.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::limits::SplitLimit;
use super::refusal::HttpRefusal;
use crate::hosting::tenants::database::TenantId;

pub(crate) struct ConnectionTable {
    limit: SplitLimit,
    serial: AtomicU64,
    table: Mutex<HashMap<u64, ConnectionEntry>>,
}

struct ConnectionEntry {
    /// The last tenant to use it: a reverse proxy shares one connection among many.
    owner: Option<TenantId>,
    used: Instant,
    calls: u32,
    /// Those of its calls that are to a sandbox's port.
    visits: u32,
    evicted: CancellationToken,
}

/// Attached to each request of its connection, as an extension.
#[derive(Clone)]
pub(crate) struct ClientConnection {
    pub(crate) peer: SocketAddr,
    pub(crate) evicted: CancellationToken,
    serial: u64,
    all: Arc<ConnectionTable>,
}

/// Shields a connection from eviction while one of its requests is served.
pub(crate) struct ActiveRequest {
    connection: ClientConnection,
    is_visit: bool,
}

impl ConnectionTable {
    pub(crate) fn new(limit: SplitLimit) -> Arc<Self> {
        Arc::new(Self { limit, serial: AtomicU64::new(0), table: Mutex::default() })
    }

    pub(crate) fn count(&self) -> usize {
        self.table.lock().len()
    }

    /// When every other connection is busy, the new one is evicted from the start.
    pub(crate) fn open(self: &Arc<Self>, peer: SocketAddr) -> ClientConnection {
        let (serial, evicted) =
            (self.serial.fetch_add(1, Ordering::Relaxed), CancellationToken::new());
        let mut table = self.table.lock();
        if table.len() < self.limit.overall as usize || evict(&mut table, |_| true) {
            let evicted = evicted.clone();
            table.insert(
                serial,
                ConnectionEntry { owner: None, used: Instant::now(), calls: 0, visits: 0, evicted },
            );
        } else {
            evicted.cancel();
        }
        ClientConnection { peer, evicted, serial, all: Arc::clone(self) }
    }
}

impl ClientConnection {
    /// Counts it as the tenant's, and as busy. Refused if the tenant's whole share is busy.
    pub(crate) fn claim(&self, tenant: TenantId) -> Result<ActiveRequest, HttpRefusal> {
        self.claim_as(tenant, false)
    }

    /// Visitors need no credential and can stay busy for good, so they get half of each limit.
    pub(crate) fn claim_for_visitor(&self, tenant: TenantId) -> Result<ActiveRequest, HttpRefusal> {
        self.claim_as(tenant, true)
    }

    fn claim_as(&self, tenant: TenantId, is_visit: bool) -> Result<ActiveRequest, HttpRefusal> {
        let (mut table, share) = (self.all.table.lock(), self.all.limit.tenant);
        let owned = |entry: &ConnectionEntry| entry.owner == Some(tenant);
        let Some(entry) = table.get(&self.serial) else {
            return Err(HttpRefusal::busy("connections", "Too many connections are open."));
        };
        let visitors = || table.iter().filter(|(id, it)| **id != self.serial && it.visits > 0);
        let half = |limit: u32| (limit as usize / 2).max(1);
        if is_visit
            && (visitors().count() >= half(self.all.limit.overall)
                || visitors().filter(|(_, it)| owned(it)).count() >= half(share))
        {
            return Err(HttpRefusal::busy("port_connections", "Too many visitors are connected."));
        }
        if !owned(entry)
            && table.values().filter(|it| owned(it)).count() >= share as usize
            && !evict(&mut table, owned)
        {
            let message = format!("More than {share} connections.");
            return Err(HttpRefusal::busy("tenant_connections", message));
        }
        table.entry(self.serial).and_modify(|it| {
            (it.owner, it.calls) = (Some(tenant), it.calls + 1);
            it.visits += u32::from(is_visit);
        });
        Ok(ActiveRequest { connection: self.clone(), is_visit })
    }

    pub(crate) fn begin_request(&self) -> ActiveRequest {
        self.all.table.lock().entry(self.serial).and_modify(|it| it.calls += 1);
        ActiveRequest { connection: self.clone(), is_visit: false }
    }

    pub(crate) fn forget(&self) {
        self.all.table.lock().remove(&self.serial);
    }
}

impl ActiveRequest {
    /// A connection that has switched protocols counts until this, as the listener has let it go.
    pub(crate) fn end_upgraded(&self) {
        self.connection.forget();
    }
}

impl Drop for ActiveRequest {
    fn drop(&mut self) {
        let mut table = self.connection.all.table.lock();
        table.entry(self.connection.serial).and_modify(|it| {
            (it.calls, it.used) = (it.calls - 1, Instant::now());
            it.visits -= u32::from(self.is_visit);
        });
    }
}

/// Those that never showed a token go first, then the one that has been unused longest.
fn evict(
    table: &mut HashMap<u64, ConnectionEntry>,
    among: impl Fn(&ConnectionEntry) -> bool,
) -> bool {
    let candidates = table.iter().filter(|(_, entry)| entry.calls == 0 && among(entry));
    let victim = candidates.min_by_key(|(_, entry)| (entry.owner.is_some(), entry.used));
    let victim = victim.map(|(serial, _)| *serial).and_then(|serial| table.remove(&serial));
    victim.inspect(|entry| entry.evicted.cancel()).is_some()
}

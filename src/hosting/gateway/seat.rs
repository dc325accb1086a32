//! What the gateway holds for each tenant that has called lately: its allowances and its link.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::Gateway;
use super::limits::{Bucket, Limits};
use super::link::{Link, OpenError};
use super::lock;
use super::refusal::Refusal;
use super::session::Sessions;
use crate::hosting::database::{Tenant, TenantId};

const SEAT_KEPT: Duration = Duration::from_secs(3600);
/// How many urgent requests a tenant may have under way beyond all limits.
const RESERVE: usize = 8;
const SWEEP_EVERY: Duration = Duration::from_secs(1);

pub(super) struct Seats {
    limits: Limits,
    overall: Allowance,
    table: Mutex<HashMap<TenantId, Arc<Seat>>>,
}

pub(super) struct Seat {
    pub(super) tenant: Tenant,
    pub(super) sessions: Sessions,
    /// Of refusals in the audit log, so that a flood can't rotate other records away.
    pub(super) records: Bucket,
    allowance: Allowance,
    reserve: Arc<Semaphore>,
    link: tokio::sync::Mutex<Option<Arc<Link>>>,
    used: Mutex<Instant>,
}

struct Allowance {
    rate: Bucket,
    slots: Arc<Semaphore>,
}

/// The right to have one request served.
pub(super) struct Slot {
    seat: Arc<Seat>,
    _permits: (OwnedSemaphorePermit, Option<OwnedSemaphorePermit>),
}

impl Allowance {
    fn new(rate: u32, concurrency: u32) -> Self {
        Self { rate: Bucket::for_rate(rate), slots: Arc::new(Semaphore::new(concurrency as usize)) }
    }

    fn permit(&self) -> Option<OwnedSemaphorePermit> {
        Arc::clone(&self.slots).try_acquire_owned().ok()
    }
}

impl Seats {
    pub(super) fn new(limits: Limits) -> Self {
        let overall = Allowance::new(limits.rate.overall, limits.concurrency.overall);
        Self { limits, overall, table: Mutex::default() }
    }

    pub(super) fn of(&self, tenant: Tenant) -> Arc<Seat> {
        let mut table = lock(&self.table);
        Arc::clone(table.entry(tenant.id).or_insert_with(|| {
            Arc::new(Seat {
                sessions: Sessions::new(tenant.id),
                tenant,
                records: super::front::records_allowance(),
                allowance: Allowance::new(self.limits.rate.tenant, self.limits.concurrency.tenant),
                reserve: Arc::new(Semaphore::new(RESERVE)),
                link: tokio::sync::Mutex::default(),
                used: Mutex::new(Instant::now()),
            })
        }))
    }

    /// The tenant's own limit comes first here and below: what it refuses costs the others nothing.
    pub(super) fn charge(&self, seat: &Seat) -> Result<(), Refusal> {
        if !seat.allowance.rate.take() {
            let message = format!("More than {} requests a second.", self.limits.rate.tenant);
            return Err(Refusal::busy("tenant_rate", message));
        }
        let refusal = || Refusal::busy("rate", "The server gets too many requests.");
        self.overall.rate.take().then_some(()).ok_or_else(refusal)
    }

    pub(super) fn slot(&self, seat: &Arc<Seat>) -> Result<Slot, Refusal> {
        let own = seat.allowance.permit().ok_or_else(|| {
            let message = format!("More than {} requests at once.", self.limits.concurrency.tenant);
            Refusal::busy("tenant_concurrency", message)
        })?;
        let refusal =
            || Refusal::busy("concurrency", "The server has too many requests under way.");
        let shared = self.overall.permit().ok_or_else(refusal)?;
        Ok(Slot { seat: Arc::clone(seat), _permits: (own, Some(shared)) })
    }

    pub(super) fn requests_under_way(&self) -> usize {
        self.limits.concurrency.overall as usize - self.overall.slots.available_permits()
    }

    pub(super) fn open_links(&self) -> usize {
        let is_open = |link: &Option<Arc<Link>>| link.as_ref().is_some_and(|it| it.is_open());
        let table = lock(&self.table);
        table.values().filter(|seat| seat.link.try_lock().is_ok_and(|it| is_open(&it))).count()
    }

    /// Closes unused links, which lets their providers go idle, and forgets absent tenants.
    pub(super) async fn sweep(&self) -> ! {
        loop {
            tokio::time::sleep(SWEEP_EVERY).await;
            lock(&self.table).retain(|_, seat| {
                // Each request holds its seat, and none can take one while the table is locked.
                let Some(seat) = Arc::get_mut(seat) else { return true };
                let (unused, link) = (lock(&seat.used).elapsed(), seat.link.get_mut());
                link.take_if(|link| !link.is_open() || unused >= link.linger);
                link.is_some() || unused < SEAT_KEPT
            });
        }
    }
}

impl Seat {
    /// For an urgent request that got no ordinary slot.
    pub(super) fn reserved_slot(self: &Arc<Self>) -> Option<Slot> {
        let permit = Arc::clone(&self.reserve).try_acquire_owned().ok()?;
        Some(Slot { seat: Arc::clone(self), _permits: (permit, None) })
    }

    /// The tenant's one link. Calls that arrive while it is being opened wait for it.
    pub(super) async fn link(&self, gateway: &Gateway) -> Result<Arc<Link>, OpenError> {
        let mut kept = self.link.lock().await;
        if let Some(link) = kept.as_ref().filter(|link| link.is_open()) {
            return Ok(Arc::clone(link));
        }
        let link = Link::open(&gateway.supervisor, &self.tenant.name).await?;
        // The supervisor goes by name, and the name may have passed to a new tenant meanwhile.
        if gateway.store.tenant(&self.tenant.name)?.as_ref() != Some(&self.tenant) {
            return Err(OpenError::Destroyed);
        }
        Ok(Arc::clone(kept.insert(Arc::new(link))))
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        *lock(&self.seat.used) = Instant::now();
    }
}

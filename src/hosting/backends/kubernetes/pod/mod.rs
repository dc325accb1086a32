//! `playground hosted pod`: the pod's own command, and what sshd is to the `ssh` backend.
//!
//! The pod is a host with one `local` tenant. This process holds the link's key, which the provider
//! and its sessions can't reach, and ends when the tenant is idle. That is the scaling to zero: it
//! needs no gateway, and only here is it known whether a job still runs.

mod answer;

use std::collections::VecDeque;
use std::io;
use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, interval, sleep};
use tokio_util::sync::CancellationToken;

use super::error::KubernetesError;
use super::keys::{PORT, PodAcceptor};
use super::objects::POD_CONTROLLER_ID;
use crate::hosting::ambient;
use crate::hosting::tenants::{HostingDir, HostingError, TenantDir, TenantName};
use crate::state::State;

/// A gateway that gave up on a slow start finds the pod when its client tries again.
const FIRST_WAIT: Duration = Duration::from_secs(120);
/// Bridges the links that make up one operation, and a worker's first restarts.
const LINGER: Duration = Duration::from_secs(10);
const LOOK_EVERY: Duration = Duration::from_secs(1);
const MAX_HANDSHAKES: usize = 64;
const MAX_LINKS: usize = 64;

pub(crate) async fn serve(
    state: &State,
    tenant: &TenantName,
    keys: &Path,
    address: IpAddr,
    stop: &CancellationToken,
) -> Result<(), HostingError> {
    let dir = TenantDir::new(&HostingDir::open(state.path(), Some(POD_CONTROLLER_ID))?, tenant);
    let acceptor = PodAcceptor::new(|entry| ambient::read_secret(&keys.join(entry)))
        .map_err(KubernetesError::Keys)?;
    let listener = TcpListener::bind((address, PORT)).await.map_err(KubernetesError::Link)?;
    let mut links = JoinSet::new();
    accept_until_idle(listener, &acceptor, &mut links, state, &dir, stop).await?;
    // This lets the provider finish its writes, which the end of the container would not.
    let ended = tokio::task::spawn_blocking(move || dir.end_processes()).await;
    ended.map_err(io::Error::from).map_err(KubernetesError::Link)?
}

/// Only a caller that has authenticated keeps the pod up.
async fn accept_until_idle(
    listener: TcpListener,
    acceptor: &PodAcceptor,
    links: &mut JoinSet<io::Result<()>>,
    state: &State,
    dir: &TenantDir,
    stop: &CancellationToken,
) -> Result<(), HostingError> {
    let (mut handshakes, mut unauthenticated) = (JoinSet::new(), VecDeque::new());
    let (mut earliest_end, mut looks) = (Instant::now() + FIRST_WAIT, interval(LOOK_EVERY));
    loop {
        let has_room = links.len() < MAX_LINKS;
        tokio::select! {
            accepted = listener.accept(), if has_room => match accepted {
                Ok((stream, _)) => {
                    make_room(&mut unauthenticated);
                    unauthenticated.push_back(handshakes.spawn(acceptor.clone().accept(stream)));
                }
                // Most likely out of descriptors, which is no reason to end the jobs.
                Err(_) => sleep(LOOK_EVERY).await,
            },
            Some(handshake) = handshakes.join_next(), if has_room => match handshake {
                Ok(Ok(link)) => drop(links.spawn(answer::answer(link, state.path().to_owned()))),
                Ok(Err(error)) => tracing::debug!("turned a caller away: {error}"),
                Err(_) => tracing::debug!("turned a silent caller away to make room"),
            },
            Some(ended) = links.join_next() => {
                tracing::debug!("a link has ended: {ended:?}");
                earliest_end = Instant::now() + LINGER;
            }
            _ = looks.tick() => {
                if links.is_empty() && Instant::now() >= earliest_end && !dir.has_processes()? {
                    return Ok(());
                }
            }
            () = stop.cancelled() => return Ok(()),
        }
    }
}

/// Ends the oldest handshake if need be, so that callers who stay silent keep no other out.
fn make_room(unauthenticated: &mut VecDeque<AbortHandle>) {
    unauthenticated.retain(|handshake| !handshake.is_finished());
    if unauthenticated.len() >= MAX_HANDSHAKES {
        unauthenticated.pop_front().inspect(AbortHandle::abort);
    }
}

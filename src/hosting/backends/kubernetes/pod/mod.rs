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

use super::keys::Door;
use super::objects::PORT;
use super::{KubernetesError, SITE};
use crate::hosting::backends::{BackendError, remote};
use crate::hosting::database::TenantName;
use crate::hosting::tenants::{Folder, read_key};
use crate::state::State;

/// A gateway that gave up on a slow start finds the pod when its client tries again.
const FIRST_WAIT: Duration = Duration::from_secs(120);
/// Bridges the links that make up one operation, and a worker's first restarts.
const LINGER: Duration = Duration::from_secs(10);
const LOOK_EVERY: Duration = Duration::from_secs(1);
const MOST_HANDSHAKES: usize = 64;
const MOST_LINKS: usize = 64;

pub(crate) async fn serve(
    state: &State,
    tenant: &TenantName,
    keys: &Path,
    address: IpAddr,
    stop: &CancellationToken,
) -> Result<(), BackendError> {
    let folder = remote::far_hosting(state, SITE)?.folder(tenant);
    let door = Door::new(|entry| read_key(&keys.join(entry))).map_err(KubernetesError::Keys)?;
    let listener = TcpListener::bind((address, PORT)).await.map_err(KubernetesError::Link)?;
    let mut links = JoinSet::new();
    admit_until_idle(listener, &door, &mut links, state, &folder, stop).await?;
    // This lets the provider finish its writes, which the end of the container would not.
    let ended = tokio::task::spawn_blocking(move || folder.end_processes()).await;
    Ok(ended.map_err(io::Error::from).map_err(KubernetesError::Link)??)
}

/// Only a caller that has proved itself keeps the pod up.
async fn admit_until_idle(
    listener: TcpListener,
    door: &Door,
    links: &mut JoinSet<io::Result<()>>,
    state: &State,
    folder: &Folder,
    stop: &CancellationToken,
) -> Result<(), BackendError> {
    let (mut handshakes, mut unproved) = (JoinSet::new(), VecDeque::new());
    let (mut earliest_end, mut looks) = (Instant::now() + FIRST_WAIT, interval(LOOK_EVERY));
    loop {
        let has_room = links.len() < MOST_LINKS;
        tokio::select! {
            accepted = listener.accept(), if has_room => match accepted {
                Ok((stream, _)) => {
                    make_room(&mut unproved);
                    unproved.push_back(handshakes.spawn(door.clone().admit(stream)));
                }
                // Most likely out of descriptors, which is no reason to end the jobs.
                Err(_) => sleep(LOOK_EVERY).await,
            },
            Some(shaken) = handshakes.join_next(), if has_room => match shaken {
                Ok(Ok(link)) => drop(links.spawn(answer::answer(link, state.path().to_owned()))),
                Ok(Err(error)) => tracing::debug!("turned a caller away: {error}"),
                Err(_) => tracing::debug!("turned a silent caller away to make room"),
            },
            Some(ended) = links.join_next() => {
                tracing::debug!("a link has ended: {ended:?}");
                earliest_end = Instant::now() + LINGER;
            }
            _ = looks.tick() => {
                if links.is_empty() && Instant::now() >= earliest_end && !folder.has_processes()? {
                    return Ok(());
                }
            }
            () = stop.cancelled() => return Ok(()),
        }
    }
}

/// Ends the oldest handshake if need be, so that callers who stay silent keep no other out.
fn make_room(unproved: &mut VecDeque<AbortHandle>) {
    unproved.retain(|handshake| !handshake.is_finished());
    if unproved.len() >= MOST_HANDSHAKES {
        unproved.pop_front().inspect(AbortHandle::abort);
    }
}

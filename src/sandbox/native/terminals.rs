//! Pseudo-terminals for jobs.
//!
//! A session with no /dev/pts of its own can't be let into the host's, where the user's terminals
//! are. It asks a process outside for a new pair instead.

use std::io;
use std::os::fd::OwnedFd;

use rustix::pty::{OpenptFlags, openpt, unlockpt};

use crate::sandbox::channel;
use crate::sandbox::system::terminal_peer;

/// The master and the slave, from `supplier` if there is one.
pub(super) fn open(supplier: Option<&OwnedFd>) -> io::Result<[OwnedFd; 2]> {
    let Some(supplier) = supplier else { return open_here() };
    channel::send(supplier, &(), &[] as &[OwnedFd])?;
    let ((), pair) = channel::receive(supplier)?;
    pair.try_into().map_err(|_| io::Error::other("no terminal is free"))
}

/// The master and the slave, from this process's own /dev/pts.
pub(crate) fn open_here() -> io::Result<[OwnedFd; 2]> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = openpt(flags)?;
    unlockpt(&master)?;
    let slave = terminal_peer(&master, flags)?;
    Ok([master, slave])
}

/// Answers requests until the other side has gone.
#[cfg(target_os = "linux")]
pub(crate) fn supply(requests: &OwnedFd) {
    while channel::receive::<()>(requests).is_ok() {
        let pair = open_here().map(Vec::from).unwrap_or_default();
        let _ = channel::send(requests, &(), &pair);
    }
}

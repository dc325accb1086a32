//! Pseudo-terminals for jobs.
//!
//! A session with no /dev/pts of its own can't be let into the host's, where the user's terminals
//! are. It asks a process outside for a new pair instead.

use std::io;
use std::os::fd::OwnedFd;

use rustix::pty::{OpenptFlags, openpt, unlockpt};

use crate::sandbox::channel;

/// The master and the slave, from `supplier` if there is one.
pub(crate) fn open(supplier: Option<&OwnedFd>) -> io::Result<[OwnedFd; 2]> {
    let Some(supplier) = supplier else { return open_here() };
    channel::send(supplier, &(), &[] as &[OwnedFd])?;
    let ((), pair) = channel::receive(supplier)?;
    pair.try_into().map_err(|_| io::Error::other("no terminal is free"))
}

/// The master and the slave, from this process's own /dev/pts.
#[cfg_attr(
    target_os = "freebsd",
    expect(
        clippy::disallowed_methods,
        reason = "only Linux opens a terminal's slave from its master"
    )
)]
pub(crate) fn open_here() -> io::Result<[OwnedFd; 2]> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = openpt(flags)?;
    unlockpt(&master)?;
    #[cfg(target_os = "linux")]
    let slave = rustix::pty::ioctl_tiocgptpeer(&master, flags)?;
    #[cfg(target_os = "freebsd")]
    let slave = {
        use rustix::fs::{Mode, OFlags};
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        rustix::fs::open(rustix::pty::ptsname(&master, Vec::new())?, flags, Mode::empty())?
    };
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

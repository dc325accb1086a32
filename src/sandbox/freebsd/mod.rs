//! FreeBSD: nullfs for the view, jails and rctl for sessions, Capsicum for the provider.
//!
//! Mounts, jails and rctl rules are the whole host's here, and outlive their maker. So each is
//! named after the process that made it, and `sweep` removes those whose maker has gone.

pub(super) mod cover;
pub(super) mod flags;
pub(crate) mod hosting;
pub(crate) mod identity;
mod mounts;
mod own_process;
mod plan;
pub(super) mod processes;
mod session;
mod site;
mod stage;
mod sweep;
pub(super) mod sys;
mod view;
mod watcher;

use std::io;
use std::os::fd::OwnedFd;
use std::process::Command;

use rustix::fs::{Mode, OFlags};
use rustix::pty::{OpenptFlags, ptsname};

pub(super) use super::native::launcher;
pub(crate) use own_process::confine_self;
pub(super) use site::Site;
pub(super) use stage::Stage;
pub(super) use watcher::Watcher;

/// The parts of the system that a session sees. Not /usr as a whole, which may hold the homes.
#[rustfmt::skip]
pub(crate) const PROGRAMS: &[&str] = &[
    "/bin", "/sbin", "/lib", "/libexec", "/usr/bin", "/usr/sbin", "/usr/lib", "/usr/lib32",
    "/usr/libdata", "/usr/libexec", "/usr/include", "/usr/share", "/usr/local",
    // The dynamic linker finds the packages' libraries through this.
    "/var/run/ld-elf.so.hints", "/etc/termcap",
];

pub(crate) fn landlock_abi() -> Option<Result<u32, super::SandboxError>> {
    None
}

pub(super) fn terminal_peer(master: &OwnedFd, _: OpenptFlags) -> rustix::io::Result<OwnedFd> {
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    rustix::fs::open(ptsname(master, Vec::new())?, flags, Mode::empty())
}

/// Runs one of the base system's tools. Only its status is read, and its complaint passed on.
fn run(command: &mut Command) -> io::Result<()> {
    let output = command.output()?;
    match output.status.success() {
        true => Ok(()),
        false => Err(io::Error::other(String::from_utf8_lossy(&output.stderr).trim())),
    }
}

//! The part of running sessions that is the same on Linux and FreeBSD.
//!
//! From the system's module it takes a `Site`, a `Stage`, a `Watcher`, `cover`, `processes` and
//! `terminal_peer`.

pub(super) mod door;
pub(super) mod guard;
pub(super) mod init;
mod keeper;
pub(crate) mod launcher;
pub(super) mod processes;
pub(super) mod rlimit;
pub(super) mod terminals;

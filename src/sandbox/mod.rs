//! The outer layer: what the kernel enforces.
//!
//! The files here are plain data and plumbing. Each system has a module with the same few
//! functions, chosen at compile time.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]
#![cfg_attr(
    not(any(target_os = "linux", target_os = "freebsd")),
    expect(dead_code, reason = "no session starts, so its side of all this is idle")
)]

pub(crate) mod attributes;
pub(crate) mod channel;
mod egress;
mod error;
pub(crate) mod heap;
mod launcher;
pub(crate) mod lease;
mod link;
#[cfg(any(target_os = "linux", target_os = "freebsd"))]
mod native;
mod plan;
pub(crate) mod planner;
mod posix;
mod protocol;
pub(crate) mod proxy;
#[cfg(test)]
pub(crate) mod race_rig;
pub(crate) mod rename;
mod role;
mod sandbox;
pub(crate) mod spelling;
mod tripwire;
#[cfg(not(target_os = "freebsd"))]
pub(crate) mod volume;

#[cfg(target_os = "linux")]
pub(crate) mod linux;
#[cfg(target_os = "linux")]
pub(crate) use linux as system;

#[cfg(target_os = "freebsd")]
pub(crate) mod freebsd;
#[cfg(target_os = "freebsd")]
pub(crate) use freebsd::{self as system, hosting::volume};
#[cfg(all(test, not(target_os = "freebsd")))]
#[path = "freebsd/plan/mod.rs"]
mod freebsd_plan;

#[cfg(not(any(target_os = "linux", target_os = "freebsd")))]
pub(crate) mod unsupported;
#[cfg(not(any(target_os = "linux", target_os = "freebsd")))]
pub(crate) use unsupported as system;

pub(crate) use system::hosting;

pub(crate) use egress::Egress;
pub(crate) use error::{Fix, SandboxError, Step};
pub(crate) use launcher::{Launcher, LauncherProcess};
pub(crate) use link::polled_socket;
#[cfg(feature = "kubernetes")]
pub(crate) use native::terminals::open_here as open_terminal;
pub(crate) use plan::{Access, Grant, HOME, Plan, User};
pub(crate) use posix::{fork, leave_the_client};
pub(crate) use protocol::{
    Finding, INTERRUPT, Launch, LimitHits, Moment, Program, Report, Stream, Surroundings,
    control_file,
};
pub(crate) use role::Role;
pub(crate) use sandbox::{CommandFiles, Process, Sandbox};
pub(crate) use system::confine_self;

/// Whether a shell can start on this system at all. A host may still refuse one, with the fix.
pub(crate) const HAS_SANDBOX: bool = cfg!(any(target_os = "linux", target_os = "freebsd"));

/// For the host's git, which reads a repository that the agent can write. Only Linux confines it.
pub(crate) const CONFINE_GIT: crate::git::ambient::Confine = cfg_select! {
    target_os = "linux" => |git| system::confine_to_reading(git).map_err(std::io::Error::other),
    _ => |_| Ok(()),
};

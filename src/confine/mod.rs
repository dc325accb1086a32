//! The outer layer: what the kernel enforces.
//!
//! The files here are plain data and plumbing. Each system has a module with the same few
//! functions, chosen at compile time.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

pub(crate) mod channel;
mod egress;
mod error;
mod launcher;
mod link;
#[cfg(any(target_os = "linux", target_os = "freebsd"))]
mod native;
mod plan;
mod posix;
mod protocol;
#[cfg(test)]
pub(crate) mod race_rig;
pub(crate) mod rename;
mod role;
mod sandbox;

#[cfg(target_os = "linux")]
pub(crate) mod linux;
#[cfg(target_os = "linux")]
pub(crate) use linux as system;
pub(crate) use system::hosting;

pub(crate) use egress::Egress;
pub(crate) use error::{ConfineError, Fix, Step};
pub(crate) use launcher::{Launcher, LauncherProcess};
pub(crate) use link::polled_socket;
pub(crate) use plan::{Access, Grant, HOME, Plan, User};
pub(crate) use posix::{fork, leave_the_client};
pub(crate) use protocol::{
    Finding, INTERRUPT, Launch, LimitHits, Moment, Program, Report, Stream, Surroundings,
    control_file,
};
pub(crate) use role::Role;
pub(crate) use sandbox::{CommandFiles, Process, Sandbox};
pub(crate) use system::confine_self;

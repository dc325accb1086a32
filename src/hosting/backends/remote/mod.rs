//! Tenants on a remote host, where each is a `local` tenant of the playground installed there.
//!
//! A backend supplies a [`Transport`] to `playground hosted remote` on that host, and `client` does
//! the rest. The controller, which is the machine with the gateway, keeps the tokens and the
//! policy. The remote host keeps the files, and the pile until the tenant is destroyed.

mod client;
mod deadline;
mod server;
mod transport;
mod wire;

pub(super) use client::{
    attach, connect, destroy, end_shells, inspect, provision, read_log, resume, stop, suspend,
    tidy, worker,
};
pub(crate) use server::answer;
pub(super) use transport::Transport;

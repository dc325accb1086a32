//! The proxy that is a session's only way to the network.
//!
//! A connection passes three checks, in this order: its host is in `network.allow`; the
//! [`Guard`] finds that the host's address is public or listed; and, if a [`Secret`] goes with
//! it, the origin proves its name over TLS. Nothing here opens a file or knows of namespaces:
//! it works on the listeners that it is handed.
#![forbid(unsafe_code)]

mod address;
mod authority;
mod client;
mod credentials;
pub(crate) mod environment;
mod exchange;
mod fetch;
mod forward;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod fuzz;
mod guard;
mod network;
mod proxy;
mod publish;
mod refusal;
mod report;
#[cfg(any(test, feature = "fuzzing"))]
mod stand_in;
#[cfg(test)]
mod tests;
mod upstream;

pub(crate) use authority::Authority;
pub(crate) use client::Trust;
#[cfg(feature = "kubernetes")]
pub(crate) use client::cryptography;
pub(crate) use credentials::Secret;
pub(crate) use fetch::Fetcher;
pub(crate) use guard::{Guard, explain};
pub(crate) use network::System;
pub(crate) use proxy::{Proxy, Purpose};
pub(crate) use publish::{Inside, Publisher};
pub(crate) use report::Reporter;

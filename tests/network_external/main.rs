//! Real clients use the network with no set-up. Needs curl, git, cargo, pip, npm and a JDK, and
//! for the resolver's test root, `unshare` and `ip`.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, clippy::unwrap_used)]

#[path = "../network/origin.rs"]
mod origin;
mod programs;
mod resolver;
#[path = "../support/mod.rs"]
mod support;

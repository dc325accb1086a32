//! Real clients use the network with no set-up. Needs curl, git, cargo, pip, npm and a JDK, and
//! for the resolver's tests root, `unshare`, `ip`, Node and OpenSSH.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, clippy::unwrap_used)]

mod origin;

mod network_external {
    pub mod programs;
    pub mod resolver;
}
mod support;

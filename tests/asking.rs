//! Requests and their answers, through the built binary. Every server is one that a test starts on
//! loopback, and a named host is reached through a stand-in for the host's own proxy.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, clippy::unwrap_used)]

mod asking {
    pub mod dialogs;
    pub mod drafts;
    pub mod files;
    pub mod hosts;
    pub mod lasting;
    pub mod run;
    #[cfg(feature = "hosting")]
    pub mod tenants;
    pub mod user;
}
mod origin;
mod pty;
mod support;

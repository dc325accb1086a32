//! A running gateway with its tenants, and blocking clients for it.
#![allow(dead_code, unused_imports, reason = "each suite uses a part")]

mod application;
mod caller;
mod hosting;
mod http;
mod sandboxes;
mod system;

pub use application::{Application, REDIRECT, Tokens, VERIFIER};
pub use caller::{Caller, NEW, OLD};
pub use hosting::{Gateway, Hosting, PUBLIC_URL};
pub use http::{Connection, Message, Request};
pub use sandboxes::Key;

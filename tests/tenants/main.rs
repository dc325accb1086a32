//! Hosting below HTTP, as an operator and a tenant meet it.
//!
//! Every backend must pass all but `local` and `formats`. `PLAYGROUND_TEST_BACKEND` chooses which.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, clippy::unwrap_used)]

#[path = "../gateway/harness/mod.rs"]
mod harness;
#[path = "../support/mod.rs"]
mod support;

mod commands;
mod formats;
mod lifetime;
mod local;
mod operator;
mod piles;
mod sandbox;
mod workers;

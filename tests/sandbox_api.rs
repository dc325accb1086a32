//! The sandbox API over plain HTTP, as its clients and its operator meet it.
#![cfg(target_os = "linux")]
#![allow(clippy::disallowed_methods, clippy::disallowed_types, clippy::unwrap_used)]

mod harness;
mod support;

mod sandbox_api {
    pub mod commands;
    pub mod copies;
    pub mod files;
    pub mod guest;
    pub mod host;
    pub mod keys;
    pub mod kills;
    pub mod lifecycle;
    pub mod operator;
    pub mod ports;
    pub mod requests;
    pub mod supervisor;
}

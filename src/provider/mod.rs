//! The MCP server of one playground.
#![forbid(unsafe_code)]

mod arguments;
mod call;
mod checkpoint_tools;
mod clients;
mod connection;
mod file_tools;
mod frames;
mod hosted;
pub(crate) mod jsonrpc;
#[cfg(test)]
mod layers;
mod misspelling;
mod reply;
mod server;
pub(crate) mod setup;
mod shell_tools;
mod start;
pub(crate) mod stdio;
mod tool;
mod turns;

pub(crate) use connection::HangUp;
#[cfg(feature = "fuzzing")]
pub(crate) use file_tools::direct::Direct;
pub(crate) use server::Provider;
pub(crate) use start::Running;

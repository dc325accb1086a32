//! A capability-based sandbox for AI agents.

mod audit;
mod backend;
mod checkpoint;
mod cli;
mod confine;
mod demo;
mod egress;
mod files;
mod gateway;
mod host;
mod policy;
mod provider;
mod root;
mod shell;
mod tenant;

#[doc(hidden)]
pub use cli::main;

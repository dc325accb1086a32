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

pub use host::roots::RootError;
pub use root::{Context, PathError, Root};

#[doc(hidden)]
pub use cli::main;

//! A capability-based sandbox for AI agents.

mod audit;
mod backend;
mod checkpoint;
mod cli;
mod confine;
mod demo;
mod egress;
mod files;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;
mod gateway;
mod host;
mod policy;
mod provider;
mod root;
mod shell;
mod tenant;

pub use host::roots::RootError;
pub use policy::{Policy, PolicyError};
pub use root::{Context, PathError, Root};

#[doc(hidden)]
pub use cli::main;

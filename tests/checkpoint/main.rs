//! Checkpoints, through the built binary.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;

mod command;
mod contention;
mod damage;
mod diff;
mod faults;
mod format;
mod moves;
mod operator;
mod policy;
mod property;
mod restore;
mod retention;
mod tools;
mod tree;

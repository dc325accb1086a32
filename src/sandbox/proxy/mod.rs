//! The process in which the egress proxy runs.

mod process;
mod service;

pub(crate) use process::{confine_to_dialling, start};

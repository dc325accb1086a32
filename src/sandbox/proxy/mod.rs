//! The process in which the egress proxy runs.

mod process;
mod publish;
mod service;

pub(crate) use process::{confine_to_dialling, start};
pub(crate) use publish::taken_ports;

pub(crate) use super::egress::TakenPort;

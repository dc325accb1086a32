//! The policy, as plain data: one resolved value that governs file tools, shell and network.
#![forbid(unsafe_code)]

pub(crate) mod ambient;
mod coherence;
mod device;
mod error;
mod first_release;
pub(crate) mod hosts;
mod identity;
mod keys;
pub(crate) mod narrowing;
mod pattern;
pub(crate) mod request_rule;
mod resolve;
mod rules;
mod setting;
mod shipped;
mod show;
mod source;
mod tables;
#[cfg(test)]
mod tests;
mod typos;
pub(crate) mod url_path;
mod variables;

pub(crate) use device::DevicePattern;
pub(crate) use error::Location;
pub use error::PolicyError;
use error::Problem;
pub(crate) use identity::Identity;
pub(crate) use pattern::Patterns;
pub(crate) use rules::{Rule, RuleKind, Rules};
pub(crate) use setting::parse_size;
pub(crate) use shipped::SHIPPED;
use source::Source;
pub use tables::Policy;
pub(crate) use tables::{Checkpoints, Credential, DeviceGrant, Isolation, Limits, Network, Worker};
pub(crate) use typos::{Typo, Typos};
